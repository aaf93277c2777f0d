"""The runners that are known: which are resident, what they are called, and their counts."""

import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice

from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.runner import Failure, Runner
from ollama_exporter.records.snapshot import Count
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.buckets import LOAD_SECONDS, Buckets
from ollama_exporter.tracker.runners.runner import RunnerState, WeightsAndContext
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

MAX_RESIDENT = 256
_LOOK_BACK = 200


class Runners:
    def __init__(self, tallies: Tallies, remembered: int) -> None:
        self._tallies = tallies
        self._contexts: dict[str, int] = {}  # by weights: names that share them reload each other
        self._names: dict[WeightsAndContext, str] = {}
        self.open: RunnerState | None = None  # the one whose lines are being logged
        self.resident: dict[str | None, RunnerState] = {}  # by weights
        self.history: deque[RunnerState] = deque(maxlen=remembered)
        self.durations = Buckets(LOAD_SECONDS)
        self.failures: Counter[Failure] = Counter()
        self.last_failures: dict[Failure, float] = {}
        self.changes = 0  # grows whenever the runners may be different
        self.on_start: list[Callable[[RunnerState, When], None]] = []
        self.on_end: list[Callable[[RunnerState], None]] = []

    @property
    def loading(self) -> RunnerState | None:
        return self.open if self.open and not self.open.failure else None

    def recent(self) -> list[RunnerState]:
        """Newest first."""
        return list(islice(reversed(self.history), _LOOK_BACK))

    def resident_at(self, when: float) -> list[RunnerState]:
        booted = time.time() - time.monotonic()
        gone = (
            runner
            for runner in self.recent()
            if when < (runner.left or (booted + runner.gone_at if runner.gone_at else 0))
        )
        runners = dict.fromkeys((*self.resident.values(), *gone))
        return [runner for runner in runners if (runner.started or 0) <= when + 1]

    def admit(self, runner: RunnerState, at: When) -> None:
        if self.resident.get(runner.facts.weights) is not runner:
            self.dismiss(lambda other: other.facts.weights == runner.facts.weights, at)
            remember(self.resident, runner.facts.weights, runner, MAX_RESIDENT)

    def dismiss(self, has_left: Callable[[RunnerState], bool], at: When) -> None:
        for weights in [weights for weights, runner in self.resident.items() if has_left(runner)]:
            self.resident.pop(weights).left = at.time

    def adopt(self, runner: RunnerState, at: When) -> None:
        """A model that a poll found loaded, but whose load is not in the log."""
        self.admit(runner, at)
        if runner.facts.weights and runner.facts.context and runner.facts.weights not in self._contexts:
            remember(self._contexts, runner.facts.weights, runner.facts.context, MAX_RESIDENT)

    def finish(self, runner: RunnerState, seconds: float | None, at: When) -> None:
        runner.finished, runner.seconds = True, seconds
        self.admit(runner, at)
        self.end(runner, None, at)
        if seconds is not None and at.counted:
            self.durations.add(seconds)
        weights, context = runner.facts.weights, runner.facts.context
        if weights and context:
            if self._contexts.get(weights, context) != context:
                runner.context_changed = True
                self._count(runner, Count.CONTEXT_CHANGES, at)
            remember(self._contexts, weights, context, MAX_RESIDENT)

    def end(self, runner: RunnerState, failure: Failure | None, at: When) -> None:
        runner.failure, runner.ended, runner.changed_at = failure, at.time, time.monotonic()
        self.changes += 1
        if failure:
            runner.facts = runner.tried.updated(runner.facts)
            self.dismiss(lambda other: other is runner, at)
            self.failures[failure] += at.counted
            if runner.ended:
                self.last_failures[failure] = runner.ended
        if not runner.refused:
            self._count(runner, Count.LOADS, at)
        for listener in self.on_end:
            listener(runner)

    def name(self, runner: RunnerState, model: str) -> None:
        runner.name = model
        if runner.key:
            remember(self._names, runner.key._replace(context=None), model, 2 * MAX_RESIDENT)
            self.name_key(runner.key, model)

    def name_key(self, key: WeightsAndContext, model: str | None) -> None:
        self._tallies.name(key, model or UNKNOWN)
        if model:
            remember(self._names, key, model, 2 * MAX_RESIDENT)

    def last_name(self, key: WeightsAndContext | None) -> str | None:
        """What such a load was last called, or else any load of its weights."""
        return (self._names.get(key) or self._names.get(key._replace(context=None))) if key else None

    def model_of(self, runner: RunnerState | None) -> str | None:
        return (runner.name or self.last_name(runner.key)) if runner else None

    def frozen(self, runner: RunnerState) -> Runner:
        return runner.frozen()._replace(name=self.model_of(runner))

    def _count(self, runner: RunnerState, count: Count, at: When) -> None:
        # A load in the backlog has nothing to count, and so needs no name.
        if at.counted:
            self._tallies.of(runner).counts[count] += 1
