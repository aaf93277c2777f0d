"""Assembles loads from their lines.

Ollama starts one runner at a time, so the lines that describe a load belong to the one that is open. But
once it has registered a runner it starts the next, and logs `started in` for the first when that is ready.
Where it had waited for the runner already, it then logs that line a second time.
"""

from ollama_exporter.records import events as ev
from ollama_exporter.tracker.load import Load
from ollama_exporter.tracker.loads import Loads
from ollama_exporter.tracker.moment import Moment

_NOTHING = ev.RunnerFacts()
_MAX_UNREADY = 16


class Assembly:
    def __init__(self, moment: Moment, loads: Loads) -> None:
        self._moment, self._loads = moment, loads
        self._foretold = _NOTHING
        self._unready: list[Load] = []  # registered and no longer open, oldest first
        self._echo_due = False
        self._doubtful_echo: ev.LoadFinished | None = None
        self._verdict_due = False
        self._name_due: Load | None = None
        self.wanted_cache_type: str | None = None

    def apply(self, event: ev.LoadEvent) -> None:
        load = self._loads.open
        match event:
            case ev.RunnerFacts():
                self._learn(event)
            case ev.Buffer():
                (load or self._begin(_NOTHING)).place(event)
            case ev.LoadForetold(facts):
                self._foretell(facts)
            case ev.LoadStarted(facts):
                self._begin(facts).announced = True
            case ev.LoadTried(facts) if load:
                load.tried = facts
            case ev.LoadStep.SUMMARY_ENDED if load:
                load.summary_ended = True
            case ev.LoadStep.TRIALS_ENDED if load:
                # llama-server's dry run prints a whole context, with empty buffers.
                load.buffers, load.in_draft = {}, False
                load.facts = load.facts._replace(n_ctx=None, slot_cells=None)
            case ev.LoadFinished():
                self._ready(event)
            case ev.LoadRegistered(runners):
                self._register(runners)
            case ev.LoadNamed(model, weights):
                # Without weights the line is about a load only if it comes straight after it.
                if named := self._loads.resident.get(weights) if weights else self._name_due:
                    self._loads.name(named, model)
                self._name_due = None
            case ev.LoadTrouble():
                self._troubled(event)
            case ev.LoadFailed(reason, weights):
                self._failed(reason, weights)

    def foretold(self) -> Load:
        return Load(self._foretold, self._moment.time)

    def server_went(self) -> None:
        """A kill that took the server too leaves its load with no more lines."""
        if (load := self._loads.loading) and load.suspected:
            self._loads.end(load, ev.Failure.KILLED)
            self._verdict_due = True

    def abandon_all(self) -> None:
        for load in filter(None, (*self._unready, self._loads.loading)):
            self._abandon(load)
        self._loads.open, self._unready = None, []

    def server_restarted(self) -> None:
        self.abandon_all()
        self._loads.dismiss(lambda load: True)
        self._loads.changes += 1
        self._foretold, self._echo_due, self._verdict_due, self._name_due = _NOTHING, False, False, None

    def _abandon(self, load: Load) -> None:
        """Ends a load of which the log says no more."""
        cause = load.trouble.reason if load.trouble and not load.announced else None
        self._loads.end(load, ev.Failure.KILLED if load.suspected else cause)

    def _begin(self, facts: ev.RunnerFacts) -> Load:
        loads = self._loads
        if (previous := loads.loading) and previous.registered:
            self._unready.append(previous)
            loads.admit(previous)
        elif previous:
            self._abandon(previous)
        oldest = self._unready[:-_MAX_UNREADY]
        self._give_up(
            [load for load in self._unready if load in oldest or load.facts.weights == facts.weights]
        )
        loads.dismiss(lambda load: load.facts.weights == facts.weights)

        loads.open = load = Load(self._foretold.updated(facts), self._moment.time, self._moment.log)
        load.wanted_cache_type = self.wanted_cache_type
        loads.history.append(load)
        self._foretold, self._doubtful_echo, self._verdict_due, self._name_due = _NOTHING, None, False, None
        return load

    def _give_up(self, unready: list[Load]) -> None:
        for load in unready:
            self._unready.remove(load)
            self._abandon(load)

    def _foretell(self, facts: ev.RunnerFacts) -> None:
        load = self._loads.open
        # From 0.11.5 the estimate follows the start line, which then has no settings.
        if facts.layers_total and load and load.announced and not load.facts.total_context:
            load.facts = load.facts.updated(facts)
        else:
            self._foretold = self._foretold.updated(facts)

    def _learn(self, facts: ev.RunnerFacts) -> None:
        load = self._loads.open
        if load and (load.announced or not load.is_built_again_by(facts)):
            load.learn(facts)
        elif facts.total_context or facts.n_ctx or facts.layers_total:
            # The log begins in the middle of this load, or is only an extract.
            self._begin(_NOTHING).learn(facts)
        elif facts.gpu_failed:
            self._foretell(facts)

    def _ready(self, line: ev.LoadFinished) -> None:
        load, echo, self._echo_due = self._loads.loading, self._echo_due, False
        if echo and not (load and load.has_allocated):
            self._doubtful_echo = line
        elif self._unready:
            self._loads.finish(self._unready.pop(0), line.seconds)
        elif load:
            self._loads.open, self._name_due = None, load
            self._loads.finish(load, line.seconds)

    def _register(self, runners: int | None) -> None:
        loads = self._loads
        if self._doubtful_echo and loads.loading and not loads.loading.has_allocated:
            self._ready(self._doubtful_echo)  # In an extract without such lines, it was this load's own.
        self._doubtful_echo = self._name_due = None
        if not loads.history:
            return
        latest = loads.history[-1]
        self._echo_due, latest.registered = latest.finished and not latest.registered, True
        # Unloads are never logged, but a count of one shows that every earlier model has gone.
        if runners == 1:
            self._give_up(list(self._unready))
            loads.dismiss(lambda load: load is not latest)

    def _troubled(self, trouble: ev.LoadTrouble) -> None:
        load = self._loads.open
        # One failure prints its cause several times, but each refusal is printed once.
        if trouble.fatal and (not load or (trouble.needed and (load.failure or load.registered))):
            self._begin(_NOTHING)
        if load := self._loads.loading:
            load.trouble = trouble
            if trouble.fatal:
                self._loads.end(load, trouble.reason)
                self._verdict_due = True

    def _failed(self, reason: ev.Failure, weights: str | None) -> None:
        loads = self._loads
        if self._verdict_due:
            if loads.open:
                loads.open.facts = ev.RunnerFacts(weights=weights).updated(loads.open.facts)
            loads.open, self._verdict_due = None, False
            return
        # The line that names no weights is the one for a runner that was registered.
        if self._unready and not weights:
            load = self._unready.pop(0)
        else:
            is_open = loads.open and not (weights and loads.open.registered)
            load = loads.open if loads.open and is_open else self._begin(ev.RunnerFacts(weights=weights))
            loads.open = None
        if load.suspected:
            reason = ev.Failure.KILLED
        elif reason is ev.Failure.OTHER and load.trouble:
            reason = load.trouble.reason
        loads.end(load, reason)
