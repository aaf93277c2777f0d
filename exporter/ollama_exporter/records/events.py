"""What a log line can say."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from ollama_exporter.records.runner import Failure, LoadTrouble, RunnerFacts


class Killer(StrEnum):
    KERNEL = auto()
    CGROUP = auto()
    OOMD = auto()
    EARLYOOM = auto()


class Holds(Enum):
    WEIGHTS = auto()
    CACHE = auto()


# The server


class ServerSettings(NamedTuple):
    """The only parts of Ollama's environment that are kept. None is unset or not shown."""

    context: int | None = None
    parallel: int | None = None
    kv_cache_type: str | None = None
    flash_attention: bool | None = None
    new_engine: bool = False
    debug: bool = False
    gpus_hidden: bool = False
    gpu_overhead: int = 0  # bytes on each GPU that Ollama leaves alone
    prompt_cache_limit: float | None = None


class ServerStarted(NamedTuple):
    version: str


class DeviceFound(NamedTuple):
    id: str
    library: str
    integrated: bool
    total: int | None
    available: int | None


class DefaultContext(NamedTuple):
    tokens: int


class Notice(Enum):
    GPU_DISCOVERY_TIMED_OUT = auto()
    EVICTION = auto()


ServerEvent = ServerSettings | ServerStarted | DeviceFound | DefaultContext | Notice


# Loads


class LoadForetold(NamedTuple):
    """A line that can come before the one that starts its load."""

    facts: RunnerFacts


class LoadStarted(NamedTuple):
    facts: RunnerFacts


class LoadTried(NamedTuple):
    """A trial allocation, which is all there is of a load that dies before its commit."""

    facts: RunnerFacts


class Buffer(NamedTuple):
    holds: Holds
    device: str
    size: int
    from_llama_cpp: bool  # else from Ollama's summary, which is an estimate where llama.cpp allocates


class LoadStep(Enum):
    SUMMARY_ENDED = auto()
    TRIALS_ENDED = auto()


class LoadFinished(NamedTuple):
    seconds: float | None


class LoadRegistered(NamedTuple):
    runners: int | None


class LoadNamed(NamedTuple):
    model: str
    weights: str | None


class LoadFailed(NamedTuple):
    """The scheduler's verdict, which it logs once."""

    reason: Failure
    weights: str | None


LoadEvent = (
    RunnerFacts
    | LoadForetold
    | LoadStarted
    | LoadTried
    | Buffer
    | LoadStep
    | LoadFinished
    | LoadRegistered
    | LoadNamed
    | LoadTrouble
    | LoadFailed
)


# Prompts

Task = tuple[int, int]  # llama-server's slot and task numbers, which restart in each runner


class PromptCut(NamedTuple):
    """A line cut off by a pager can lack its numbers."""

    limit: int | None
    prompt: int | None
    keep: int | None
    kept: int | None


class ChatCut(NamedTuple):
    pass


class ContextShifted(NamedTuple):
    cells: int | None
    task: Task | None


class PromptRejected(NamedTuple):
    tokens: int
    cells: int | None
    task_number: int


class PromptBegan(NamedTuple):
    tokens: int
    cells: int
    task: Task | None


class Timing(NamedTuple):
    prefill: bool
    tokens: int
    seconds: float
    task: Task | None


class TimingsFollow(NamedTuple):
    """Older builds name the task on one line and print its timings on the next."""

    task: Task | None


class PromptEnded(NamedTuple):
    task: Task | None


class PromptCacheState(NamedTuple):
    size: int
    limit: float
    n_ctx: int | None


PromptEvent = (
    PromptCut
    | ChatCut
    | ContextShifted
    | PromptRejected
    | PromptBegan
    | Timing
    | TimingsFollow
    | PromptEnded
    | PromptCacheState
)


class Answered(NamedTuple):
    """A line of the access log."""

    route: str
    code: str
    seconds: float
    client: str


# Kills


class OomReportBegan(NamedTuple):
    killer: Killer | None


class ProcessKilled(NamedTuple):
    """The kernel names a victim twice: in a summary, which has the cgroup, and as it kills."""

    pid: int
    comm: str
    killer: Killer | None
    uid: int | None = None
    cgroup: str | None = None
    virtual_size: int | None = None
    resident: int | None = None


class GroupDoomed(NamedTuple):
    cgroup: str


class UnitKilled(NamedTuple):
    """systemd or systemd-oomd reports a kill in a unit, without naming a process."""

    unit: str
    killer: Killer
    by_systemd: bool


class UnitFailed(NamedTuple):
    unit: str


KillEvent = OomReportBegan | ProcessKilled | GroupDoomed | UnitKilled | UnitFailed

Event = ServerEvent | LoadEvent | PromptEvent | Answered | KillEvent
Timed = tuple[float | None, Event]
