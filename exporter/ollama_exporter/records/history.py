"""Recent events one by one, for people to read. Like a snapshot it never changes, and None is unknown."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from ollama_exporter.records.events import Failure, Killer, LoadTrouble, RunnerFacts
from ollama_exporter.records.snapshot import Cut
from ollama_exporter.sizing.forecast import Forecast


class Trouble(StrEnum):
    """Each kind's value, of which Occurrences keeps the sum and the peak, is given beside it."""

    CUT = auto()  # prompt tokens
    CHAT_CUT = auto()
    SHIFT = auto()
    REJECTED = auto()  # prompt tokens
    NEARLY_FULL = auto()  # prompt tokens
    QUEUE_FULL = auto()
    CLIENT_GAVE_UP = auto()  # seconds waited


class Occurrences(NamedTuple):
    """Any number of one model's events of one kind, in constant space."""

    times: int
    total: float
    peak: float
    context: int | None  # at the peak
    last: float | None

    def joined(self, other: "Occurrences") -> "Occurrences":
        higher = other if other.peak >= self.peak else self
        last = max(self.last or 0, other.last or 0) or None
        return Occurrences(
            self.times + other.times, self.total + other.total, higher.peak, higher.context, last
        )


class PastLoad(NamedTuple):
    time: float | None
    model: str | None
    facts: RunnerFacts
    weights: Mapping[str, int]  # by device
    cache: Mapping[str, int]
    gpu_ratio: float | None
    ignored_cache_type: str | None
    prompt_cache: int | None
    seconds: float | None
    context_changed: bool
    failure: Failure | None
    trouble: LoadTrouble | None
    refused: bool  # before anything was allocated


class PastKill(NamedTuple):
    time: float | None
    ours: bool
    presumed: bool  # to be Ollama's, from a log that cannot prove it
    killer: Killer
    pid: int | None
    comm: str | None
    resident: int | None
    load: PastLoad | None


class History(NamedTuple):
    """Lists are oldest first, and hold only the newest so many."""

    loads: tuple[PastLoad, ...]
    foretold: PastLoad  # what has been logged about a load that has not started
    cuts: tuple[Cut, ...]
    kills: tuple[PastKill, ...]
    troubles: Mapping[tuple[Trouble, str], Occurrences]  # by model; on a live server, within WINDOW
    largest_prompt_cache: int
    forecasts: Mapping[str, Forecast]  # for models that are no longer loaded
