"""Recent events one by one, for people to read."""

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from ollama_exporter.records.events.kills import Holder, Killer
from ollama_exporter.records.request import Loss, Request, Traffic
from ollama_exporter.records.runner import Runner, RunnerFacts


class Trouble(StrEnum):
    """What is noted beside losses. Occurrences keeps the peak of the value given here."""

    NEARLY_FULL = auto()  # prompt tokens
    CONTEXT_CHANGE = auto()  # only its clients
    QUEUE_FULL = auto()
    CLIENT_GAVE_UP = auto()  # seconds waited


Kind = Trouble | Loss  # A loss's value is the tokens that were sent.


class Occurrences(NamedTuple):
    """Any number of one model's events of one kind, in constant space."""

    times: int
    peak: float
    limit: int | None  # the context or batch, at the peak
    last: float | None

    def joined(self, other: "Occurrences") -> "Occurrences":
        higher = other if other.peak >= self.peak else self
        return higher._replace(
            times=self.times + other.times, last=max(self.last or 0, other.last or 0) or None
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
    holder: Holder | None = None  # the largest in the kernel's task table that is not Ollama's


class ServerState(StrEnum):
    STARTED = auto()
    STOPPED = auto()  # by systemd, on request
    KILLED = auto()  # Its unit failed after an OOM kill.
    UNREACHABLE = auto()
    REACHABLE = auto()


class ServerChange(NamedTuple):
    time: float | None
    state: ServerState
    version: str | None = None


class History(NamedTuple):
    """Lists are oldest first, and hold only the newest so many."""

    runners: tuple[Runner, ...] = ()
    unlisted: tuple[Runner, ...] = ()  # loaded outside the period of a report, but may have served in it
    unstarted: Runner = Runner(RunnerFacts())  # what has been logged about a load that has not begun
    cuts: tuple[Request, ...] = ()
    kills: tuple[Kill, ...] = ()
    server_changes: tuple[ServerChange, ...] = ()
    whole_since: float | None = None  # Before this, some list has dropped entries.
    # By model, and on a live server only those that are current.
    troubles: Mapping[tuple[Kind, str], Occurrences] = MappingProxyType({})
    clients: Mapping[tuple[Kind, str], tuple[tuple[str, int], ...]] = MappingProxyType({})  # commonest first
    traffic: Mapping[str, Traffic] = MappingProxyType({})
    largest_prompt_cache: int = 0
