"""What the sources return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.model import Model


class Installed(NamedTuple):
    """A name in /api/tags. Of a manifest list, the child that a request gets unless it names a runner."""

    name: str
    digest: str
    size: int | None
    remote: bool
    modified: float | None = None
    children: tuple[str, ...] = ()  # the digests of a manifest list's local children

    def holds(self, digest: str) -> bool:
        """False for a model that was replaced while it was loaded."""
        return digest == self.digest or digest in self.children


class PsRow(NamedTuple):
    """A runner in /api/ps. One name can have two, with different weights."""

    name: str
    digest: str
    family: str
    quantization: str
    size: int | None
    vram: int | None
    context: int | None
    expires: float | None
    mlx: bool = False


class ModelInfo(NamedTuple):
    """What is kept of /api/show."""

    weights: str | None
    model: Model
    num_ctx: int | None
    num_batch: int | None
    draft_tokens: int | None
    mlx: bool = False  # `weights` is then one of its names
    split: bool = False  # `weights` is then its first shard


class ApiReading(NamedTuple):
    version: str | None
    installed: tuple[Installed, ...]
    loaded: tuple[PsRow, ...]
    infos: Mapping[str, ModelInfo]  # by digest
    searched: bool  # every installed model has been asked about

    def weights_of(self, model: Installed | PsRow) -> str | None:
        """As its runner's command line has them: MLX is given the name that loads it."""
        info = self.infos.get(model.digest)
        return info and (model.name if info.mlx else info.weights)


class ServerProcess(NamedTuple):
    pid: int
    uid: int
    started: float
    resident: int
    cgroup: str  # in the hierarchy that has the memory controller
    contained: bool  # in a network namespace other than ours
    environment: Mapping[str, str] | None  # Ollama's own variables, where they may be read
    guessed: bool = False  # neither its socket nor its runners show that it is the server we poll
    certain: bool = True  # no other server on the host could as well be the one we poll
    alone: bool = True  # the host has no other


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


@dataclass(frozen=True)
class Gpu:
    id: str
    total: int
    used: int
    # PID to bytes; empty when unknown
    processes: Mapping[int, int] = field(default_factory=lambda: MappingProxyType({}), hash=False)
    uuid: str | None = None  # as in Ollama's `inference compute id=`
    integrated: bool = False  # it works from system memory, and `total` is only a carve-out
    pci: str | None = None  # as in Ollama's `inference compute pci_id=`


class SourceState(NamedTuple):
    source: str
    problem: str | None = None  # the cause and the remedy in one line
    seconds: float | None = None
    remedy: str = ""
    detail: str = ""  # for Ollama's log, which one it is: "the journal of ollama.service"

    @classmethod
    def of(cls, source: str, error: SourceError | None, seconds: float | None = None) -> "SourceState":
        return cls(source, str(error), seconds, error.remedy) if error else cls(source, None, seconds)

    @property
    def cause(self) -> str:
        return (self.problem or "").removesuffix(f"; {self.remedy}")


class Service(NamedTuple):
    """What was found of the service that runs the server."""

    unit: str | None  # None if it has no unit of its own, as in a container or a shell


class Observation(NamedTuple):
    """One poll. A reading is None when its source failed or does not apply."""

    time: float
    began: float  # on the monotonic clock
    api: ApiReading | None = None
    processes: ProcessReading | None = None
    memory: MemoryReading | None = None
    gpus: tuple[Gpu, ...] | None = None
    states: tuple[SourceState, ...] = ()
    service: Service | None = None  # None leaves it at --ollama.unit
