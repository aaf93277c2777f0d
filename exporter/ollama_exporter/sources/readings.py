"""What the sources return."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ollama_exporter.sizing import Model
from ollama_exporter.sources.gpu import Gpu

MAX_LINE = 64 * 1024


class Installed(NamedTuple):
    name: str
    digest: str
    size: int | None
    remote: bool


class Listed(NamedTuple):
    """A model in /api/ps."""

    name: str
    digest: str
    family: str
    quantization: str
    size: int | None
    vram: int | None
    context: int | None
    expires: float | None


class Card(NamedTuple):
    """What is kept of /api/show."""

    weights: str | None
    model: Model
    num_ctx: int | None
    num_batch: int | None
    draft_tokens: int | None


class ApiReading(NamedTuple):
    version: str | None
    installed: tuple[Installed, ...]
    loaded: tuple[Listed, ...]
    cards: Mapping[str, Card]  # by digest
    searched: bool  # every installed model has been asked about


class ServerProcess(NamedTuple):
    pid: int
    uid: int
    started: float
    resident: int
    cgroup: str  # in the hierarchy that has the memory controller
    contained: bool  # in a network namespace other than ours
    environment: Mapping[str, str] | None  # Ollama's own variables, where they may be read


class RunnerProcess(NamedTuple):
    pid: int
    command: tuple[str, ...]
    abandoned: bool  # its server is gone
    age: float  # seconds
    resident: int
    anonymous: int
    swap: int
    major_faults: int
    cpu_seconds: float


class ProcessReading(NamedTuple):
    server: ServerProcess | None
    runners: tuple[RunnerProcess, ...]


class MemoryReading(NamedTuple):
    limit: int
    available: int
    limited_by_cgroup: bool
    stalled_seconds: float | None
    swap_used: int
    swap_total: int


class SourceState(NamedTuple):
    source: str
    problem: str | None = None
    seconds: float | None = None


class Observation(NamedTuple):
    """One poll. A reading is None when its source failed or does not apply."""

    time: float
    began: float  # on the monotonic clock
    api: ApiReading | None = None
    processes: ProcessReading | None = None
    memory: MemoryReading | None = None
    gpus: tuple[Gpu, ...] | None = None
    states: tuple[SourceState, ...] = ()


class Origin(Enum):
    OLLAMA = auto()
    SYSTEM = auto()  # the kernel, systemd, systemd-oomd or earlyoom


Entry = tuple[str, Origin, float]  # message, writer, time


class LogBatch(NamedTuple):
    """Files give whole lines of text. The journal and the kernel give entries."""

    live: bool  # else written before the source was opened
    text: str = ""
    entries: Sequence[Entry] = ()
    access_lines: Sequence[str] = ()  # journal entries that need no other field
    too_long: int = 0
    dated: bool = False  # old and new lines are mixed, and only their timestamps tell them apart
    uid: int | None = None  # Ollama's user, where the log records it
