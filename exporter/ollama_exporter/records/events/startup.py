"""What the server logs about itself."""

from enum import Enum, auto
from typing import NamedTuple


class ServerSettings(NamedTuple):
    """The only parts of Ollama's environment that are kept. None is unset or not shown."""

    context: int | None = None
    parallel: int | None = None
    kv_cache_type: str | None = None
    flash_attention: bool | None = None
    new_engine: bool = False
    debug: bool = False
    gpus_hidden: bool = False
    integrated_gpu: bool | None = None
    gpu_overhead: int = 0  # bytes on each GPU that Ollama leaves alone
    prompt_cache_limit: float | None = None
    checkpoints: int | None = None  # the most that a slot keeps
    keep_alive: float | None = None  # seconds
    load_timeout: float | None = None
    max_loaded: int | None = None


class ServerStarted(NamedTuple):
    version: str


class DeviceFound(NamedTuple):
    id: str
    library: str
    integrated: bool
    total: int | None
    available: int | None
    pci: str | None = None
    compute: str | None = None  # CUDA's capability, such as 8.6


class Rejection(Enum):
    """Why Ollama would not use a GPU. Of several, the first says most."""

    OLD_DRIVER = auto()
    NO_ACCESS = auto()
    NO_LIBRARY = auto()
    AMD_TARGET = auto()
    OLD_CARD = auto()
    INTEGRATED = auto()
    NOT_INITIALISED = auto()
    SMALL_RADEON = auto()
    BASIC_GRAPHICS = auto()  # integrated, and no faster than its CPU

    @property
    def is_integrated(self) -> bool:
        return self in (Rejection.INTEGRATED, Rejection.SMALL_RADEON, Rejection.BASIC_GRAPHICS)


class GpuRejected(NamedTuple):
    why: Rejection
    device: str = ""
    has: str = ""  # its driver, compute capability or gfx target
    needs: str = ""


class DefaultContext(NamedTuple):
    tokens: int


class Notice(Enum):
    GPU_DISCOVERY_TIMED_OUT = auto()
    EVICTION = auto()


ServerEvent = ServerSettings | ServerStarted | DeviceFound | GpuRejected | DefaultContext | Notice
