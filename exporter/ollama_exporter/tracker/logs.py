"""How the reading of each log stands."""

import logging
from collections.abc import Callable

from ollama_exporter.records.events import Event
from ollama_exporter.records.logs import AccessOnly, Decoded, Foreign, KernelOnly, LogCount
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.records.readings import Observation, SourceState
from ollama_exporter.records.times import Inferred
from ollama_exporter.tracker.when import When

OLLAMA_LOGS = ("journal", "file")

_log = logging.getLogger(__name__)


class Logs:
    def __init__(self, period: Period = ALL_TIME, saved: bool = False) -> None:
        self.period, self._saved = period, saved
        self._states: dict[str, SourceState] = {}
        self._ever_read: dict[str, str] = {}  # the source of each log that has been understood
        self.replaying: set[str] = set()
        self.counts: dict[str, LogCount] = {}
        self.clocks: dict[str, float | None] = {}  # the last time in each

    def report(self, log: str, state: SourceState) -> None:
        self._states[log] = state
        if isinstance(state, Foreign | AccessOnly):
            self._ever_read.pop(log, None)
        elif not state.problem:
            self._ever_read[log] = state.source
            self.counts.setdefault(state.source, LogCount())

    def deliver(
        self, source: str, log: str, decoded: Decoded, counted: bool, apply: Callable[[Event, When], None]
    ) -> When:
        """Applies each event with its time, and returns where the log now stands."""
        clock, period, failed = self.clocks.get(log), self.period, 0
        is_bounded, at, at_given = period.is_bounded, None, None
        for given, event in decoded.events:
            if given is not at_given or not at:  # Lines without a time of their own share one.
                clock, at_given = given or clock, given
                listed = not is_bounded or period.holds(clock)
                at = When(
                    log, counted and listed, None if isinstance(given, Inferred) else given, clock, listed
                )
            if not listed and self._saved and period.ends_before(clock):
                continue  # A saved log is reported as the server stood at the end of the period.
            try:
                apply(event, at)
            except Exception:
                failed += 1
                _log.debug("a log line could not be applied", exc_info=True)
        self.clocks[log] = clock
        if counted:
            self.count(source, decoded)
        if failed:
            count = self.counts.get(source, LogCount())
            self.counts[source] = count._replace(failed=count.failed + failed)
        if self._saved and period.ends_before(clock):
            clock = period.until
        return When(log, counted and period.holds(clock), None, clock, period.holds(clock))

    def count(self, source: str, decoded: Decoded) -> None:
        lines, too_long, failed, cut = self.counts.get(source, LogCount())
        self.counts[source] = LogCount(
            lines + decoded.lines, too_long + decoded.too_long, failed + decoded.failed, cut + decoded.cut
        )

    def show_ollama(self) -> bool:
        return self._has_read(*OLLAMA_LOGS)

    def show_access(self) -> bool:
        return self.show_ollama() or any(isinstance(state, AccessOnly) for state in self._states.values())

    def show_kills(self) -> bool:
        return self._has_read("kernel", "journal")

    def _has_read(self, *sources: str) -> bool:
        return any(source in sources for source in self._ever_read.values())

    def with_polled(self, seen: Observation | None) -> tuple[SourceState, ...]:
        """One state for each source. Of several files, one that fails speaks for all."""
        states: dict[str, SourceState] = {}
        for state in (*self._states.values(), *(seen.states if seen else ())):
            if isinstance(state, AccessOnly | KernelOnly) and self._has_read(state.source):
                continue  # The rest is in another of the files.
            if state.source not in states or state.problem:
                states[state.source] = state
        return tuple(sorted(states.values(), key=lambda state: state.source))
