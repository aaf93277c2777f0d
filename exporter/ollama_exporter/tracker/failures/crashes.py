"""Counts each runner that died by itself once, and finds its model.

No line is enough alone. A dying runner may print nothing; the server may notice at once, at the next
request or both; and an unload, a stop, a failed load and an OOM kill print some of the same lines.
"""

from collections import Counter, deque
from dataclasses import dataclass

from ollama_exporter.records.events.failures import ErrorPrinted, Noticed, Reason, RunnerLost
from ollama_exporter.records.failures import Crash
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.runner import Failure, LoadTrouble, RunnerFacts
from ollama_exporter.tracker.failures.errors import Errors
from ollama_exporter.tracker.failures.incident import QUIET, Incident
from ollama_exporter.tracker.failures.kills import Kills, KillState
from ollama_exporter.tracker.requests.tasks import Requests
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

_RESTART = 15.0  # seconds within which a server that was stopped or died is back
_MAX_DEAD = 64
_LOAD_FAILURES = {Reason.GPU_MEMORY: Failure.GPU_MEMORY, Reason.HOST_MEMORY: Failure.HOST_MEMORY}


@dataclass(eq=False, slots=True)
class CrashState:
    incident: Incident
    runner: RunnerState | None

    def may_be_of(self, weights: str | None) -> bool:
        suspects = [self.runner] if self.runner else self.incident.suspects
        return not suspects or any(runner.facts.weights in (weights, None) for runner in suspects)

    def frozen(self, runners: Runners) -> Crash:
        # With several requests open, the newest is the one that it did not survive.
        prompts = [tokens for runner, tokens in self.incident.requests if runner is self.runner]
        runner = runners.frozen(self.runner) if self.runner else None
        incident, prompt = self.incident, prompts[-1] if prompts else None
        return Crash(incident.at.time, *incident.cause, incident.is_unexplained, runner, prompt)


class Crashes:
    def __init__(
        self, tallies: Tallies, runners: Runners, requests: Requests, kills: Kills, remembered: int
    ) -> None:
        self._tallies, self._runners, self._requests, self._kills = tallies, runners, requests, kills
        self._dead: deque[CrashState] = deque(maxlen=_MAX_DEAD)  # and not loaded again yet
        self._unnamed: deque[CrashState] = deque(maxlen=remembered)
        self._loaded_any = True  # A log can begin long after its server did.
        self._stopping = False
        self._unloaded: set[str | None] = set()  # by weights: Ollama unloads all when one runs out of memory
        self.incident: Incident | None = None
        self.history: deque[CrashState] = deque(maxlen=remembered)
        self.counts: Counter[tuple[str, Reason]] = Counter()
        self.errors = Errors()
        runners.on_start.append(self._load_started)
        runners.on_end.append(self._load_ended)
        kills.on_kill = self._killed

    @property
    def waiting(self) -> bool:
        return bool(self.incident and not self._awaits_load(self.incident))

    def apply(self, event: ErrorPrinted | RunnerLost, at: When) -> None:
        if self.incident and (self.incident.is_over(at) or self.incident.is_another_runners(event)):
            self._close()
        if not self.incident:
            suspects = list(self._runners.resident.values())
            self.incident = Incident(at, self._load_at(at), suspects, self._requests.in_progress())
        self.incident.add(event, at)
        if load := self.incident.load:
            load.died = self.incident.is_death and not self.incident.was_serving
        if load and self.incident.words and isinstance(event, ErrorPrinted):
            load.last_words = self.incident.words.text
            if event.reason in _LOAD_FAILURES and not load.failure:
                needed = event.needed or (load.trouble.needed if load.trouble else None)
                load.trouble = LoadTrouble(_LOAD_FAILURES[event.reason], False, needed)

    def settle(self, began: float, server_is_up: bool) -> None:
        """`began` is the monotonic time before which every line has been read."""
        if (incident := self.incident) and incident.seen < began - QUIET and self.waiting:
            self._close(server_went=not server_is_up)
        self._count_the_named()

    def end_of_log(self, at: When) -> None:
        if self.waiting:
            self._close()
        elif (incident := self.incident) and incident.load and incident.is_death:
            reason, incident.load.last_words = incident.cause  # The verdict on this load is missing.
            self._runners.end(incident.load, _LOAD_FAILURES.get(reason, Failure.OTHER), at)
        elif incident and incident.words:
            self.errors.add(incident.words.text, incident.at)

    def server_is_stopping(self) -> None:
        self._close()
        self._stopping = True

    def server_restarted(self, at: When) -> None:
        if incident := self.incident:
            soon = not at.exact or not incident.latest or at.exact - incident.latest < _RESTART
            self._close(server_went=soon)
        self._dead.clear()
        self._loaded_any = self._stopping = False

    def last_times(self) -> dict[tuple[str, Reason], float]:
        return {
            (model, crash.incident.cause[0]): crash.incident.at.time
            for crash in self.history
            if crash.incident.at.time and (model := self._name(crash))
        }

    def _load_at(self, at: When) -> RunnerState | None:
        """A failed load's last lines can follow its verdict."""
        if self._runners.open or not self._runners.history:
            return self._runners.open
        last = self._runners.history[-1]
        just_failed = last.failure and at.exact and last.ended and at.exact - last.ended < QUIET
        return last if just_failed or not last.ended else None

    def _awaits_load(self, incident: Incident) -> bool:
        return bool(incident.load and incident.load is self._runners.loading and not incident.was_serving)

    def _load_started(self, runner: RunnerState, at: When) -> None:
        incident = self.incident
        if incident and incident.is_over(at):
            self._close()
        elif incident and not runner.announced and incident.may_be_of_a_load:
            # These lines were this load's: it started no runner, or the log lacks its start.
            incident.load, runner.last_words = runner, incident.words.text if incident.words else None
            return
        self._close(reloaded=runner)
        dead = [crash for crash in self._dead if crash.may_be_of(runner.facts.weights)]
        runner.after_crash = bool(dead) or runner.facts.weights in self._unloaded
        self._unloaded.discard(runner.facts.weights)
        for crash in dead:
            self._dead.remove(crash)
        self._loaded_any, self._stopping = True, False

    def _load_ended(self, runner: RunnerState) -> None:
        if (incident := self.incident) and incident.load is runner and runner.finished:
            if incident.is_death or incident.panic:
                incident.load = None  # It survived, so these were another process's lines.
            else:
                self.incident = None

    def _close(self, reloaded: RunnerState | None = None, server_went: bool = False) -> None:
        incident, self.incident = self.incident, None
        if not incident or not (incident.words or incident.loss):
            return
        if incident.load and not incident.was_serving:
            return
        had_runner = self._loaded_any or incident.suspects or incident.requests or incident.was_serving
        if not (incident.is_death and had_runner):
            self.errors.add(incident.cause[1], incident.at)  # The server's own, or a GPU probe's.
        elif not ((server_went or self._stopping) and incident.is_unexplained):
            self._died(incident, reloaded)

    def _died(self, incident: Incident, reloaded: RunnerState | None) -> None:
        named = _named_by(incident, reloaded)
        if incident.weights:
            self._unloaded = {runner.facts.weights for runner in incident.suspects}
        if earlier := self._reported(incident, named):
            earlier.incident.noticed |= incident.noticed
            return
        dead = {crash.runner for crash in self._dead}
        alive = [runner for runner in incident.suspects if runner not in dead]
        crash = CrashState(incident, named or _likeliest(incident, alive))
        self._dead.append(crash)
        if crash.runner:
            self._requests.runner_ended(crash.runner, incident.at)
        if incident.is_unexplained and self._kills.explains(crash.runner, incident.at):
            return
        if incident.at.listed:
            self.history.append(crash)
        self._tallies.of(crash.runner)  # A tally makes the polls look for its model's name.
        if incident.at.counted:
            self._unnamed.append(crash)
            self._count_the_named()

    def _reported(self, incident: Incident, named: RunnerState | None) -> CrashState | None:
        """The crash that these lines only repeat."""
        for crash in reversed(self._dead):
            # A runner prints its last words, and exits, only once.
            is_late_notice = (
                not incident.fatal and Noticed.EXIT not in incident.noticed & crash.incident.noticed
            )
            if named and crash.runner:
                if crash.runner.facts.weights == named.facts.weights:
                    return crash
            elif is_late_notice and (not named or crash.may_be_of(named.facts.weights)):
                return crash
        return None

    def _killed(self, kill: KillState) -> None:
        """The kernel's log may be read after Ollama's."""
        for crash in reversed(self.history):
            if crash.incident.is_unexplained and self._kills.claim(kill, crash.runner, crash.incident.at):
                self.history.remove(crash)
                return

    def _name(self, crash: CrashState) -> str | None:
        """None while it is being looked for."""
        runner = crash.runner
        if runner and not runner.name and runner.key in self._tallies.unnamed:
            return None
        return self._runners.model_of(runner) or UNKNOWN

    def _count_the_named(self) -> None:
        for crash in list(self._unnamed):
            if model := self._name(crash):
                self._unnamed.remove(crash)
                self.counts[model, crash.incident.cause[0]] += 1
        for key in [key for key in self.counts if not self._tallies.remembers(key[0])]:
            del self.counts[key]


def _named_by(incident: Incident, reloaded: RunnerState | None) -> RunnerState | None:
    runners = [*incident.suspects, *filter(None, [incident.load])]
    weights = incident.weights
    if not weights and reloaded and Noticed.AT_NEXT_REQUEST in incident.noticed:
        weights = reloaded.facts.weights
    by_port = (runner for runner in runners if incident.port and runner.facts.port == incident.port)
    by_weights = (runner for runner in runners if weights and runner.facts.weights == weights)
    unlogged = RunnerState(RunnerFacts(weights=weights), None, finished=True) if weights else None
    return next(by_port, None) or next(by_weights, None) or unlogged


def _likeliest(incident: Incident, alive: list[RunnerState]) -> RunnerState | None:
    """The only one there is, or the only one at work: an idle runner has nothing to fail at."""
    if len(alive) == 1:
        return alive[0]
    busy = {runner for runner, _ in incident.requests}
    return busy.pop() if len(busy) == 1 and not incident.is_unexplained else None
