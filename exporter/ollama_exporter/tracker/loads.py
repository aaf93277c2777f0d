"""Assembles loads from their lines. Ollama loads one model at a time, so at most one is open."""

import time
from collections import Counter, deque
from collections.abc import Callable

from ollama_exporter.grammar import events as ev
from ollama_exporter.snapshot import Count
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.buckets import LOAD_SECONDS, Buckets
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.load import Load
from ollama_exporter.tracker.moment import Moment

MAX_RESIDENT = 256
_NOTHING = ev.LoadFacts()


class Loads:
    def __init__(self, moment: Moment, ledger: Ledger, remembered: int) -> None:
        self._moment, self._ledger = moment, ledger
        self._foretold = _NOTHING
        self._contexts: dict[str, int] = {}  # by weights: names that share them reload each other
        self._awaiting_verdict = False
        self._awaiting_name: Load | None = None
        self.open: Load | None = None
        self.resident: dict[str | None, Load] = {}  # by weights
        self.history: deque[Load] = deque(maxlen=remembered)
        self.last_names: dict[str, str] = {}  # by weights
        self.wanted_cache_type: str | None = None
        self.durations = Buckets(LOAD_SECONDS)
        self.failures: Counter[ev.Failure] = Counter()
        self.last_failures: dict[ev.Failure, float] = {}
        self.changes = 0  # grows whenever the runners may be different
        self.on_end: Callable[[Load], None] = lambda load: None

    def apply(self, event: ev.LoadEvent) -> None:
        match event:
            case ev.LoadFacts():
                self._learn(event)
            case ev.Buffer():
                self._place(event)
            case ev.LoadForetold(facts):
                self._foretell(facts)
            case ev.LoadStarted(facts):
                self._begin(facts).announced = True
            case ev.LoadTried(facts) if self.open:
                self.open.tried = facts
            case ev.LoadStep.SUMMARY_ENDED if self.open:
                self.open.summary_ended = True
            case ev.LoadStep.TRIALS_ENDED if self.open:
                # llama-server's dry run prints a whole context, with empty buffers.
                self.open.buffers, self.open.in_draft = {}, False
                self.open.facts = self.open.facts._replace(n_ctx=None, slot_cells=None)
            case ev.LoadFinished(seconds) if self.open and not self.open.failure:
                self._finish(self.open, seconds)
            case ev.LoadRegistered(runners):
                self._register(runners)
            case ev.LoadNamed(model, weights):
                # Without weights the line is about this load only if it comes straight after it.
                if load := self.resident.get(weights) if weights else self._awaiting_name:
                    self.name(load, model)
                self._awaiting_name = None
            case ev.LoadTrouble():
                self._troubled(event)
            case ev.LoadFailed(reason, weights):
                self._failed(reason, weights)

    def name(self, load: Load, model: str) -> None:
        load.model = model
        if weights := load.facts.weights:
            remember(self.last_names, weights, model, MAX_RESIDENT)
            self.name_weights(weights, model)

    def name_weights(self, weights: str, model: str) -> None:
        self._ledger.name(weights, model)
        for load in (*self.history, *self.resident.values()):
            if load.facts.weights == weights and not load.model and load is not self.open:
                load.model = model

    def adopt(self, load: Load) -> None:
        """A model that a poll found loaded, but whose load is not in the log."""
        remember(self.resident, load.facts.weights, load, MAX_RESIDENT)
        if load.facts.weights and load.facts.context and load.facts.weights not in self._contexts:
            remember(self._contexts, load.facts.weights, load.facts.context, MAX_RESIDENT)

    def foretold(self) -> Load:
        return Load(self._foretold, self._moment.time)

    def abandon(self) -> None:
        """Ends a load of which the log says no more."""
        if (load := self.open) and not load.failure:
            cause = load.trouble.reason if load.trouble and not load.announced else None
            self._end(load, ev.Failure.KILLED if load.suspected else cause)
        self.open = None

    def server_restarted(self) -> None:
        self.abandon()
        self.resident.clear()
        self._foretold, self._awaiting_verdict, self._awaiting_name = _NOTHING, False, None
        self.changes += 1

    def _begin(self, facts: ev.LoadFacts) -> Load:
        self.abandon()
        load = Load(
            self._foretold.updated(facts), self._moment.time, wanted_cache_type=self.wanted_cache_type
        )
        self.resident.pop(facts.weights, None)
        self.history.append(load)
        self.open, self._foretold, self._awaiting_verdict, self._awaiting_name = load, _NOTHING, False, None
        return load

    def _foretell(self, facts: ev.LoadFacts) -> None:
        # From 0.11.5 the estimate follows the start line, which then has no settings.
        if facts.layers_total and self.open and self.open.announced and not self.open.facts.total_context:
            self.open.facts = self.open.facts.updated(facts)
        else:
            self._foretold = self._foretold.updated(facts)

    def _learn(self, facts: ev.LoadFacts) -> None:
        load = self.open
        if load and facts.has_draft:
            load.in_draft = bool(load.facts.n_ctx)
        elif load and self._repeats(load, facts):
            if load.announced:
                load.in_draft = bool(facts.n_ctx) or load.in_draft
            else:
                load = None
        if not load and (facts.total_context or facts.n_ctx or facts.layers_total or facts.gpu_failed):
            # The log begins in the middle of this load, or is only an extract.
            load = self._begin(_NOTHING) if not facts.gpu_failed else None
            self._foretold = self._foretold.updated(facts) if not load else self._foretold
        if not load:
            return
        if load.in_draft:
            facts = ev.LoadFacts(has_draft=facts.has_draft, prompt_cache_limit=facts.prompt_cache_limit)
        elif load.facts.total_context and not facts.total_context:
            facts = facts._replace(parallel=load.facts.parallel or facts.parallel)
        load.facts = load.facts.updated(facts)

    @staticmethod
    def _repeats(load: Load, facts: ev.LoadFacts) -> bool:
        """Whether these facts are about another context than the one the load has built."""
        if load.in_draft:
            return False
        committed_again = facts.total_context and (load.facts.total_context or load.facts.n_ctx)
        return bool(committed_again or (load.facts.n_ctx and (facts.n_ctx or facts.layers_total)))

    def _place(self, buffer: ev.Buffer) -> None:
        load = self.open or self._begin(_NOTHING)
        holds, device, size, from_llama_cpp = buffer
        if not from_llama_cpp:
            if load.summary_ended:
                load.summary, load.summary_ended = {}, False
            load.place(load.summary, holds, device, size)
        elif size and not (load.in_draft and holds is ev.Holds.CACHE):
            load.place(load.buffers, holds, device, size + load.buffers.get((holds, device), 0))

    def _finish(self, load: Load, seconds: float | None) -> None:
        load.finished, load.seconds = True, seconds
        self.open, self._awaiting_name = None, load
        remember(self.resident, load.facts.weights, load, MAX_RESIDENT)
        self._end(load, None)
        if seconds is not None and self._moment.counted:
            self.durations.add(seconds)
        weights, context = load.facts.weights, load.facts.context
        if weights and context:
            if self._contexts.get(weights, context) != context:
                load.context_changed = True
                self._count(load, Count.CONTEXT_CHANGES)
            remember(self._contexts, weights, context, MAX_RESIDENT)

    def _register(self, runners: int | None) -> None:
        """Unloads are never logged, but a count of one shows that every earlier model has gone."""
        self._awaiting_name = None
        if runners == 1 and self.history:
            self.resident = {key: load for key, load in self.resident.items() if load is self.history[-1]}

    def _troubled(self, trouble: ev.LoadTrouble) -> None:
        # One failure prints its cause several times, but each refusal is printed once.
        if trouble.fatal and (not self.open or (self.open.failure and trouble.needed)):
            self._begin(_NOTHING)
        if (load := self.open) and not load.failure:
            load.trouble = trouble
            if trouble.fatal:
                self._end(load, trouble.reason)
                self._awaiting_verdict = True

    def _failed(self, reason: ev.Failure, weights: str | None) -> None:
        if not self._awaiting_verdict:
            load = self.open or self._begin(ev.LoadFacts(weights=weights))
            if load.suspected:
                reason = ev.Failure.KILLED
            elif reason is ev.Failure.OTHER and load.trouble:
                reason = load.trouble.reason
            self._end(load, reason)
        elif self.open and weights:
            self.open.facts = self.open.facts._replace(weights=self.open.facts.weights or weights)
        self.open, self._awaiting_verdict = None, False

    def _end(self, load: Load, failure: ev.Failure | None) -> None:
        load.failure, load.ended, load.changed_at = failure, self._moment.time, time.monotonic()
        self.changes += 1
        if failure:
            load.facts = load.tried.updated(load.facts)
            self.failures[failure] += self._moment.counted
            if load.ended:
                self.last_failures[failure] = load.ended
        if not load.refused:
            self._count(load, Count.LOADS)
        self.on_end(load)

    def _count(self, load: Load, count: Count) -> None:
        # A load in the backlog has nothing to count, and so needs no name.
        if self._moment.counted:
            self._ledger.of(load).counts[count] += 1
