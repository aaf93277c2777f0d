"""Follows each load through its lines.

Ollama starts one runner at a time, so the lines that describe a load belong to the one that is open. But
once it has registered a runner it starts the next, and logs `started in` for the first when that is ready.
Where it had waited for the runner already, it then logs that line a second time.
"""

from ollama_exporter.records.events.loads import (
    CacheBuilt,
    LoadEvent,
    LoadFailed,
    LoadFinished,
    LoadForetold,
    LoadNamed,
    LoadRegistered,
    LoadRetried,
    LoadStarted,
    LoadTried,
)
from ollama_exporter.records.events.placement import (
    Buffer,
    FreeRam,
    PlacementEvent,
    PlacementStep,
    WindowCells,
)
from ollama_exporter.records.runner import Failure, LoadTrouble, Runner, RunnerFacts
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.placement import Placement
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.when import When

_NOTHING = RunnerFacts()
_MAX_UNREADY = 16


class Loads:
    def __init__(self, runners: Runners) -> None:
        self._runners = runners
        self._foretold = _NOTHING
        self._placement = Placement()  # of the next load
        self._unready: list[RunnerState] = []  # registered and no longer open, oldest first
        self._echo_due = False
        self._doubtful_echo: LoadFinished | None = None
        self._verdict_due = False
        self._name_due: RunnerState | None = None
        self.wanted_cache_type: str | None = None

    def apply(self, event: LoadEvent, at: When) -> None:
        runner = self._runners.open
        match event:
            case RunnerFacts():
                self._learn(event, at)
            case LoadForetold(facts):
                self._foretell(facts)
            case LoadStarted(facts, model):
                runner = self._begin(facts, at, announced=True)
                if model:
                    self._runners.name(runner, model)
            case CacheBuilt(facts, cells):
                self._cache_built(facts, cells, at)
            case LoadTried(facts) if runner:
                runner.tried = facts
            case LoadFinished():
                self._ready(event, at)
            case LoadRegistered(count):
                self._register(count, at)
            case LoadNamed(model, weights):
                # Without weights the line is about a load only if it comes straight after it.
                if named := self._runners.resident.get(weights) if weights else self._name_due:
                    self._runners.name(named, model)
                self._name_due = None
            case LoadRetried() if runner:
                runner.died = False
            case LoadTrouble():
                self._troubled(event, at)
            case LoadFailed():
                self._failed(event, at)

    def place(self, event: PlacementEvent, at: When) -> None:
        allocates = isinstance(event, Buffer | WindowCells)
        runner = self._runners.open or (self._begin(_NOTHING, at) if allocates else None)
        if not runner:
            if isinstance(event, FreeRam):  # Before 0.11.5 it is logged ahead of the start line.
                self._placement.apply(event, in_draft=False)
            return
        if event is PlacementStep.TRIALS_ENDED:
            # llama-server's dry run prints a whole context, with empty buffers.
            runner.facts, runner.in_draft = runner.facts._replace(n_ctx=None, slot_cells=None), False
            runner.in_window_cache = False
        runner.in_window_cache |= isinstance(event, WindowCells)
        runner.placement.apply(event, runner.in_draft)

    def unstarted(self) -> Runner:
        return RunnerState(self._foretold, None).frozen()

    def server_went(self, at: When) -> None:
        """A kill that took the server too leaves its load with no more lines."""
        if (runner := self._runners.loading) and runner.suspected:
            self._runners.end(runner, Failure.KILLED, at)
            self._verdict_due = True

    def abandon_all(self, at: When) -> None:
        for runner in filter(None, (*self._unready, self._runners.loading)):
            self._abandon(runner, at)
        self._runners.open, self._unready = None, []

    def server_restarted(self, at: When) -> None:
        self.abandon_all(at)
        self._runners.dismiss(lambda runner: True, at)
        self._runners.changes += 1
        self._foretold, self._echo_due, self._verdict_due, self._name_due = _NOTHING, False, False, None

    def _abandon(self, runner: RunnerState, at: When) -> None:
        """Ends a load of which the log says no more."""
        cause = runner.trouble.reason if runner.trouble and (runner.died or not runner.announced) else None
        cause = cause or (Failure.OTHER if runner.died else None)
        self._runners.end(runner, Failure.KILLED if runner.suspected else cause, at)

    def _begin(self, facts: RunnerFacts, at: When, announced: bool = False) -> RunnerState:
        runners = self._runners
        if (previous := runners.loading) and previous.registered:
            self._unready.append(previous)
            runners.admit(previous, at)
        elif previous:
            self._abandon(previous, at)
        oldest = self._unready[:-_MAX_UNREADY]
        self._give_up(
            [runner for runner in self._unready if runner in oldest or runner.facts.weights == facts.weights],
            at,
        )
        runner = RunnerState(self._foretold.updated(facts), at.time, at.log, announced)
        for listener in runners.on_start:
            listener(runner, at)
        runners.dismiss(lambda runner: runner.facts.weights == facts.weights, at)

        runners.open = runner
        runner.placement, self._placement = self._placement, Placement()
        runner.wanted_cache_type = self.wanted_cache_type
        runners.history.append(runner)
        self._foretold, self._doubtful_echo, self._verdict_due, self._name_due = _NOTHING, None, False, None
        return runner

    def _give_up(self, unready: list[RunnerState], at: When) -> None:
        for runner in unready:
            self._unready.remove(runner)
            self._abandon(runner, at)

    def _foretell(self, facts: RunnerFacts) -> None:
        runner = self._runners.open
        # From 0.11.5 the estimate follows the start line, which then has no settings.
        if facts.layers_total and runner and runner.announced and not runner.facts.total_context:
            runner.facts = runner.facts.updated(facts)
        else:
            self._foretold = self._foretold.updated(facts)

    def _learn(self, facts: RunnerFacts, at: When) -> None:
        runner = self._runners.open
        if runner and (runner.announced or not runner.is_built_again_by(facts)):
            runner.learn(facts)
        elif facts.total_context or facts.n_ctx or facts.layers_total:
            # The log begins in the middle of this load, or is only an extract.
            self._begin(_NOTHING, at).learn(facts)
        elif facts.gpu_failed:
            self._foretell(facts)

    def _cache_built(self, facts: RunnerFacts, cells: int | None, at: When) -> None:
        runner = self._runners.open or (self._begin(_NOTHING, at) if cells else None)
        if not runner:
            return
        runner.learn(facts)
        # Where the load's first lines are missing, nothing else gives its context.
        if not (runner.facts.allocated_context or runner.facts.slot_cells or runner.in_window_cache):
            runner.facts = runner.facts._replace(slot_cells=cells)

    def _ready(self, line: LoadFinished, at: When) -> None:
        runner, echo, self._echo_due = self._runners.loading, self._echo_due, False
        if echo and not (runner and runner.has_allocated):
            self._doubtful_echo = line
        elif self._unready:
            self._runners.finish(self._unready.pop(0), line.seconds, at)
        elif runner:
            self._runners.open, self._name_due = None, runner
            self._runners.finish(runner, line.seconds, at)

    def _register(self, count: int | None, at: When) -> None:
        runners = self._runners
        if self._doubtful_echo and runners.loading and not runners.loading.has_allocated:
            self._ready(self._doubtful_echo, at)  # In an extract without such lines, it was this load's own.
        self._doubtful_echo = self._name_due = None
        if not runners.history:
            return
        latest = runners.history[-1]
        self._echo_due, latest.registered = latest.finished and not latest.registered, True
        # Unloads are never logged, but a count of one shows that every earlier model has gone.
        if count == 1:
            self._give_up(list(self._unready), at)
            runners.dismiss(lambda runner: runner is not latest, at)

    def _troubled(self, trouble: LoadTrouble, at: When) -> None:
        runner = self._runners.open
        # One failure prints its cause several times, but each refusal is printed once.
        if trouble.fatal and (not runner or (trouble.needed and (runner.failure or runner.registered))):
            self._begin(_NOTHING, at)
        if runner := self._runners.loading:
            runner.trouble = trouble
            if trouble.fatal:
                self._runners.end(runner, trouble.reason, at)
                self._verdict_due = True

    def _failed(self, verdict: LoadFailed, at: When) -> None:
        runners, reason, weights = self._runners, verdict.reason, verdict.weights
        if self._verdict_due:
            if runners.open:
                runners.open.facts = RunnerFacts(weights=weights).updated(runners.open.facts)
                runners.open.cause = verdict.cause
            runners.open, self._verdict_due = None, False
            return
        # The line that names no weights is the one for a runner that was registered.
        if self._unready and not weights:
            runner = self._unready.pop(0)
        else:
            is_open = runners.open and not (weights and runners.open.registered)
            runner = (
                runners.open if runners.open and is_open else self._begin(RunnerFacts(weights=weights), at)
            )
            runners.open = None
        runner.cause = verdict.cause
        if verdict.model:
            runners.name(runner, verdict.model)
        if runner.suspected:
            reason = Failure.KILLED
        elif reason is Failure.OTHER and runner.trouble:
            reason = runner.trouble.reason
        runners.end(runner, reason, at)
