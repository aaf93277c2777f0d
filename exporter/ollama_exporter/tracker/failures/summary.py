"""Crashes, errors that have no rule, and requests that fail, as one part of a snapshot."""

from ollama_exporter.records.events.failures import (
    ErrorLogged,
    FailureEvent,
    RunnerStack,
    ServerAborted,
    ServerStopping,
)
from ollama_exporter.records.failures import Failures
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.failures.answers import Answers
from ollama_exporter.tracker.failures.crashes import Crashes
from ollama_exporter.tracker.failures.victims import Victims
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.when import When


class FailureLog:
    def __init__(self, crashes: Crashes, runners: Runners, victims: Victims) -> None:
        self._crashes, self._runners, self._victims = crashes, runners, victims
        self.answers = Answers()

    def apply(self, event: FailureEvent, at: When) -> None:
        match event:
            case ErrorLogged(text):
                self._crashes.errors.add(text, at)
            case ServerAborted(unit, status):
                if self._victims.holds_ollama(unit):
                    self._crashes.errors.add(f"the server ended with status {status}", at)
            case ServerStopping(unit):
                if not unit or self._victims.holds_ollama(unit):
                    self._crashes.server_is_stopping()
            case RunnerStack():
                if incident := self._crashes.incident:
                    incident.blame_panic_on_runner()
            case _:
                self._crashes.apply(event, at)

    def frozen(self, now: float | None, with_history: bool) -> Failures:
        crashes, errors = self._crashes, self._crashes.errors
        failures = Failures(
            frozen(crashes.counts),
            frozen(crashes.last_times()),
            errors.count,
            errors.last,
        )
        if not with_history:
            return failures
        return failures._replace(
            crashes=tuple(crash.frozen(self._runners) for crash in crashes.history),
            errors=tuple(errors.kinds.values()),
            requests=self.answers.failing(now),
        )
