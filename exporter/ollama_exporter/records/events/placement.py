"""Where a load puts its bytes."""

from enum import Enum, auto
from typing import NamedTuple


class Holds(Enum):
    WEIGHTS = auto()
    CACHE = auto()


class Buffer(NamedTuple):
    holds: Holds
    device: str
    size: int
    from_llama_cpp: bool  # else from Ollama's summary, which is an estimate where llama.cpp allocates


class PlacementStep(Enum):
    SUMMARY_ENDED = auto()
    TRIALS_ENDED = auto()


PlacementEvent = Buffer | PlacementStep
