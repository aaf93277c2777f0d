"""How the reading of each log stands."""

from ollama_exporter.records.logs import Decoded, LogCount
from ollama_exporter.records.readings import Observation, SourceState

OLLAMA_LOGS = ("journal", "file")


class Logs:
    def __init__(self) -> None:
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

    def count(self, source: str, decoded: Decoded) -> None:
        lines, too_long = self.counts.get(source, LogCount())
        self.counts[source] = LogCount(lines + decoded.lines, too_long + decoded.too_long)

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
