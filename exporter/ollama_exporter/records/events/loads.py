"""The steps of a load, and how it ends."""

from typing import NamedTuple

from ollama_exporter.records.runner import Failure, LoadTrouble, RunnerFacts


class LoadForetold(NamedTuple):
    """A line that can come before the one that starts its load."""

    facts: RunnerFacts


class LoadStarted(NamedTuple):
    facts: RunnerFacts
    model: str | None = None


class CacheBuilt(NamedTuple):
    facts: RunnerFacts
    cells: int | None  # that one slot can use


class LoadTried(NamedTuple):
    """A trial allocation, which is all there is of a load that dies before its commit."""

    facts: RunnerFacts


class LoadRetried(NamedTuple):
    """The runner died, and Ollama starts another within the same load."""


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
    cause: str | None = None
    model: str | None = None


LoadEvent = (
    RunnerFacts
    | LoadForetold
    | LoadStarted
    | CacheBuilt
    | LoadTried
    | LoadRetried
    | LoadFinished
    | LoadRegistered
    | LoadNamed
    | LoadTrouble
    | LoadFailed
)
