"""When the server started and stopped. Ollama logs no stop, so only systemd and the polls show one."""

from collections import deque

from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import ServerStopping
from ollama_exporter.records.events.kills import UnitFailed
from ollama_exporter.records.events.startup import ServerStarted
from ollama_exporter.records.history import ServerChange, ServerState
from ollama_exporter.records.period import Period
from ollama_exporter.records.readings import Observation
from ollama_exporter.tracker.failures.victims import Victims
from ollama_exporter.tracker.when import When

_STATES: dict[type, ServerState] = {
    ServerStarted: ServerState.STARTED,
    ServerStopping: ServerState.STOPPED,
    UnitFailed: ServerState.KILLED,
}


class Uptime:
    def __init__(self, victims: Victims, period: Period, remembered: int) -> None:
        self._victims, self._period = victims, period
        self._answered: bool | None = None
        self.history: deque[ServerChange] = deque(maxlen=remembered)

    def apply(self, event: Event, at: When) -> None:
        if not (state := _STATES.get(type(event))) or not at.listed:
            return
        unit = event.unit if isinstance(event, UnitFailed | ServerStopping) else None
        if unit and not self._victims.holds_ollama(unit):
            return
        version = event.version if isinstance(event, ServerStarted) else None
        self.history.append(ServerChange(at.time, state, version))

    def observe(self, seen: Observation) -> None:
        answered = seen.api is not None
        if self._answered not in (None, answered) and self._period.holds(seen.time):
            state = ServerState.REACHABLE if answered else ServerState.UNREACHABLE
            self.history.append(ServerChange(seen.time, state))
        self._answered = answered
