"""The tracker's parts, and the way of an event or a poll through them."""

from collections import deque
from collections.abc import Callable
from typing import Any, get_args

from ollama_exporter.records import versions
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.loads import LoadEvent
from ollama_exporter.records.events.placement import PlacementEvent
from ollama_exporter.records.events.requests import (
    Answered,
    ChatCut,
    ContextShifted,
    PromptBegan,
    PromptEvent,
    PromptRejected,
    Timing,
)
from ollama_exporter.records.events.startup import Notice, ServerEvent, ServerSettings
from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.period import Period
from ollama_exporter.records.readings import Observation
from ollama_exporter.records.snapshot import Server, Visible
from ollama_exporter.tracker.access import AccessLog
from ollama_exporter.tracker.kills import Kills
from ollama_exporter.tracker.listing import Listing
from ollama_exporter.tracker.loads import Loads
from ollama_exporter.tracker.logs import Logs
from ollama_exporter.tracker.proxied import Proxied
from ollama_exporter.tracker.requests import Requests
from ollama_exporter.tracker.runners import Runners
from ollama_exporter.tracker.server import ServerLog
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.victims import Victims
from ollama_exporter.tracker.when import When

_EARLIER_SERVERS = 64


class State:
    def __init__(self, unit: str, remembered: int, saved_log: bool, period: Period) -> None:
        self.unit, self.saved_log = unit, saved_log
        self.latest = When()
        self.logs = Logs(period, saved_log)
        self.tallies = Tallies(windowed=not saved_log and not period.is_bounded, period=period)
        self.server = ServerLog()
        self.runners = Runners(self.tallies, remembered)
        self.loads = Loads(self.runners)
        self.requests = Requests(self.tallies, self.runners, remembered)
        self.access = AccessLog(self.tallies)
        self.victims = Victims(unit, saved_log)
        self.kills = Kills(self.tallies, self.runners, self.victims, remembered, saved_log)
        self.listing = Listing(self.tallies, self.runners)
        self.proxied = Proxied(self.tallies)
        self.proxy_on = False
        self.seen: Observation | None = None
        self.earlier: deque[tuple[float, Server]] = deque(maxlen=_EARLIER_SERVERS)
        self.restarts = 0
        self.evictions = 0
        self._handlers: dict[type, Callable[[Any, When], None]] = {
            kind: handler
            for events, handler in (
                (ServerEvent, self._apply_server_event),
                (LoadEvent, self.loads.apply),
                (PlacementEvent, self.loads.place),
                (PromptEvent, self.requests.apply),
                (KillEvent, self.kills.apply),
            )
            for kind in get_args(events)
        }
        self._handlers |= {ChatCut: self._apply_chat_cut, Answered: self.access.apply}

    def apply(self, source: str, log: str, decoded: Decoded, counted: bool) -> None:
        if decoded.uid is not None:
            self.victims.runs_as(decoded.uid)
        self.latest = self.logs.deliver(source, log, decoded, counted, self._apply_event)

    def _apply_event(self, event: Event, at: When) -> None:
        self._handlers[type(event)](event, at)

    def join(self) -> None:
        """Brings the last poll and the log together."""
        if not self.seen:
            return
        self.listing.observe(
            self.seen, bool(self.logs.replaying), self.logs.show_ollama(self.seen), self.latest
        )
        if self.proxy_on:
            server = self.describe_server()
            self.proxied.observe(self.seen, server, self.listing.current, self.visible(server).prompts)

    def describe_server(self) -> Server:
        placed = (runner for runner in reversed(self.runners.history) if runner.gpu_ratio is not None)
        return self.server.describe(self.seen, next(placed, None))

    def logs_chat_cuts(self, server: Server) -> bool:
        if server.settings:
            return server.settings.debug and self.logs.show_ollama(self.seen)
        return ChatCut in self.requests.seen

    def visible(self, server: Server) -> Visible:
        seen, log = self.requests.seen, self.logs.show_ollama(self.seen)
        debug = log and bool(server.settings and server.settings.debug)
        prompts = log and versions.parse_version(server.version) >= versions.LLAMA_SERVER
        return Visible(
            log=log,
            access=self.logs.show_access(self.seen),
            kills=self.logs.show_kills() or bool(self.kills.history),
            chat_cuts=self.logs_chat_cuts(server) or self.proxied.can_render,
            shifts=debug or prompts or ContextShifted in seen,
            prompts=prompts or not seen.isdisjoint((PromptBegan, Timing, PromptRejected)),
        )

    def _apply_server_event(self, event: ServerEvent, at: When) -> None:
        if isinstance(event, ServerSettings) and self.server.settings and at.time:
            self.earlier.append((at.time, self.describe_server()))
        if event is Notice.EVICTION:
            # Some versions announce one even when nothing is loaded.
            self.evictions += at.counted and bool(self.runners.resident or not self.restarts)
        elif self.server.apply(event, at):
            self.restarts += 1
            self.loads.server_restarted(at)
            self.requests.server_restarted()
            self.loads.wanted_cache_type = self.server.settings and self.server.settings.kv_cache_type

    def _apply_chat_cut(self, event: ChatCut, at: When) -> None:
        if at.counted and self.proxied.is_echo():
            self.requests.seen.add(ChatCut)
        else:
            self.requests.apply(event, at)
