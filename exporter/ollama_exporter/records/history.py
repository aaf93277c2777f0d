"""Recent events one by one, for people to read."""

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.request import Request
from ollama_exporter.records.runner import Runner, RunnerFacts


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


class Kill(NamedTuple):
    time: float | None
    ours: bool
    presumed: bool  # to be Ollama's, from a log that cannot prove it
    killer: Killer
    pid: int | None
    comm: str | None
    resident: int | None
    runner: Runner | None


class History(NamedTuple):
    """Lists are oldest first, and hold only the newest so many."""

    runners: tuple[Runner, ...] = ()
    unlisted: tuple[Runner, ...] = ()  # loaded outside the period of a report, but may have served in it
    unstarted: Runner = Runner(RunnerFacts())  # what has been logged about a load that has not begun
    cuts: tuple[Request, ...] = ()
    kills: tuple[Kill, ...] = ()
    # By model, and on a live server only those that are current.
    troubles: Mapping[tuple[Trouble, str], Occurrences] = MappingProxyType({})
    largest_prompt_cache: int = 0
