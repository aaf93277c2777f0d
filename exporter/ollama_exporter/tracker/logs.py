"""How the reading of each log stands."""

import logging
from collections.abc import Callable

from ollama_exporter.records.events import Event
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.logs import Decoded, LogCount
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.records.readings import Observation, SourceState
from ollama_exporter.tracker.when import When

OLLAMA_LOGS = ("journal", "file")

_log = logging.getLogger(__name__)


class Logs:
    def __init__(self, period: Period = ALL_TIME, saved: bool = False) -> None:
        self.period, self._saved = period, saved
        self._states: dict[str, SourceState] = {}
        self._ever_read: set[str] = set()
        self.replaying: set[str] = set()
        self.counts: dict[str, LogCount] = {}
        self.clocks: dict[str, float | None] = {}  # the last time in each

    def report(self, log: str, state: SourceState) -> None:
        self._states[log] = state
        if not state.problem:
            self._ever_read.add(state.source)
            self.counts.setdefault(state.source, LogCount())

    def deliver(
        self, source: str, log: str, decoded: Decoded, counted: bool, apply: Callable[[Event, When], None]
    ) -> When:
        """Applies each event with its time, and returns where the log now stands."""
        clock, period, failed = self.clocks.get(log), self.period, 0
        is_bounded = period.is_bounded
        for exact, event in decoded.events:
            time = exact or clock
            # The access log's times are in the server's zone, which may not be ours.
            if exact and not isinstance(event, Answered):
                clock = exact
            listed = not is_bounded or period.holds(time)
            if not listed and self._saved and period.ends_before(time):
                continue  # A saved log is reported as the server stood at the end of the period.
            try:
                apply(event, When(log, counted and listed, exact, time, listed))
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
        lines, too_long, failed = self.counts.get(source, LogCount())
        self.counts[source] = LogCount(lines + decoded.lines, too_long + decoded.too_long, failed)

    def show_ollama(self, seen: Observation | None) -> bool:
        # A poll reports on the journal only to say that Ollama's log is not in it.
        elsewhere = seen and any(state.source == "journal" for state in seen.states)
        return not elsewhere and not self._ever_read.isdisjoint(OLLAMA_LOGS)

    def show_kills(self) -> bool:
        return not self._ever_read.isdisjoint(("kernel", "journal"))

    def with_polled(self, seen: Observation | None) -> tuple[SourceState, ...]:
        """One state for each source. Of several files, one that fails speaks for all."""
        states: dict[str, SourceState] = {}
        for state in (*self._states.values(), *(seen.states if seen else ())):
            if state.source not in states or state.problem:
                states[state.source] = state
        return tuple(sorted(states.values(), key=lambda state: state.source))
