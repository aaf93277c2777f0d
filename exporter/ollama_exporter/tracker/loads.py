"""The loads that are known: which are resident, what they are called, and their counts."""

import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice

from ollama_exporter.records.events import Failure
from ollama_exporter.records.history import PastLoad
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.snapshot import Count
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.buckets import LOAD_SECONDS, Buckets
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.load import Load, Shape
from ollama_exporter.tracker.moment import Moment

MAX_RESIDENT = 256
_LOOK_BACK = 200


class Loads:
    def __init__(self, moment: Moment, ledger: Ledger, remembered: int) -> None:
        self._moment, self._ledger = moment, ledger
        self._contexts: dict[str, int] = {}  # by weights: names that share them reload each other
        self._names: dict[Shape, str] = {}
        self.open: Load | None = None  # the one whose lines are being logged
        self.resident: dict[str | None, Load] = {}  # by weights
        self.history: deque[Load] = deque(maxlen=remembered)
        self.durations = Buckets(LOAD_SECONDS)
        self.failures: Counter[Failure] = Counter()
        self.last_failures: dict[Failure, float] = {}
        self.changes = 0  # grows whenever the runners may be different
        self.on_end: Callable[[Load], None] = lambda load: None

    @property
    def loading(self) -> Load | None:
        return self.open if self.open and not self.open.failure else None

    def recent(self) -> list[Load]:
        """Newest first."""
        return list(islice(reversed(self.history), _LOOK_BACK))

    def resident_at(self, when: float) -> list[Load]:
        gone = (load for load in self.recent() if load.left and when < load.left)
        return [load for load in (*self.resident.values(), *gone) if (load.started or 0) <= when + 1]

    def admit(self, load: Load) -> None:
        if self.resident.get(load.facts.weights) is not load:
            self.dismiss(lambda other: other.facts.weights == load.facts.weights)
            remember(self.resident, load.facts.weights, load, MAX_RESIDENT)

    def dismiss(self, has_left: Callable[[Load], bool]) -> None:
        for weights in [weights for weights, load in self.resident.items() if has_left(load)]:
            self.resident.pop(weights).left = self._moment.time

    def adopt(self, load: Load) -> None:
        """A model that a poll found loaded, but whose load is not in the log."""
        self.admit(load)
        if load.facts.weights and load.facts.context and load.facts.weights not in self._contexts:
            remember(self._contexts, load.facts.weights, load.facts.context, MAX_RESIDENT)

    def finish(self, load: Load, seconds: float | None) -> None:
        load.finished, load.seconds = True, seconds
        self.admit(load)
        self.end(load, None)
        if seconds is not None and self._moment.counted:
            self.durations.add(seconds)
        weights, context = load.facts.weights, load.facts.context
        if weights and context:
            if self._contexts.get(weights, context) != context:
                load.context_changed = True
                self._count(load, Count.CONTEXT_CHANGES)
            remember(self._contexts, weights, context, MAX_RESIDENT)

    def end(self, load: Load, failure: Failure | None) -> None:
        load.failure, load.ended, load.changed_at = failure, self._moment.time, time.monotonic()
        self.changes += 1
        if failure:
            load.facts = load.tried.updated(load.facts)
            self.dismiss(lambda other: other is load)
            self.failures[failure] += self._moment.counted
            if load.ended:
                self.last_failures[failure] = load.ended
        if not load.refused:
            self._count(load, Count.LOADS)
        self.on_end(load)

    def name(self, load: Load, model: str) -> None:
        load.model = model
        if load.shape:
            remember(self._names, load.shape._replace(context=None), model, 2 * MAX_RESIDENT)
            self.name_shape(load.shape, model)

    def name_shape(self, shape: Shape, model: str | None) -> None:
        self._ledger.name(shape, model or UNKNOWN)
        if model:
            remember(self._names, shape, model, 2 * MAX_RESIDENT)

    def last_name(self, shape: Shape | None) -> str | None:
        """What such a load was last called, or else any load of its weights."""
        return (self._names.get(shape) or self._names.get(shape._replace(context=None))) if shape else None

    def model_of(self, load: Load | None) -> str | None:
        return (load.model or self.last_name(load.shape)) if load else None

    def frozen(self, load: Load) -> PastLoad:
        return load.frozen()._replace(model=self.model_of(load))

    def _count(self, load: Load, count: Count) -> None:
        # A load in the backlog has nothing to count, and so needs no name.
        if self._moment.counted:
            self._ledger.of(load).counts[count] += 1
