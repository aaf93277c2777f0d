"""Where a load puts its bytes."""

from enum import Enum, auto
from typing import NamedTuple

from ollama_exporter.records.logged import FreeVram


class Holds(Enum):
    WEIGHTS = auto()
    MAPPED_WEIGHTS = auto()  # a span of the file, which can cover weights that are on a GPU
    CACHE = auto()
    STATE = auto()  # of recurrent layers


class Buffer(NamedTuple):
    holds: Holds
    device: str
    size: int
    from_llama_cpp: bool  # else from Ollama's summary, which is an estimate where llama.cpp allocates


class FreeRam(NamedTuple):
    free: int
    total: int | None


class Described(NamedTuple):
    """One value of the model's metadata, as the runner prints it."""

    name: str
    value: str


class WindowCells(NamedTuple):
    """The cache that follows is that of the sliding-window layers."""

    cells: int


class Overflow(NamedTuple):
    """Layers that count as offloaded, although their experts stay in RAM."""

    layers: int


class PlacementStep(Enum):
    SUMMARY_ENDED = auto()
    TRIALS_ENDED = auto()


PlacementEvent = Buffer | FreeRam | FreeVram | Described | WindowCells | Overflow | PlacementStep
