"""The tracker's parts, and the way of an event or a poll through them."""

from collections.abc import Callable
from typing import Any, get_args

from ollama_exporter.records import events as ev
from ollama_exporter.records import versions
from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.readings import Observation
from ollama_exporter.records.snapshot import Server, Visible
from ollama_exporter.tracker.assembly import Assembly
from ollama_exporter.tracker.kills import Kills
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.loads import Loads
from ollama_exporter.tracker.logs import Logs
from ollama_exporter.tracker.moment import Moment
from ollama_exporter.tracker.prompts import Prompts
from ollama_exporter.tracker.proxied import Proxied
from ollama_exporter.tracker.residents import Residents
from ollama_exporter.tracker.server import ServerLog
from ollama_exporter.tracker.traffic import Traffic
from ollama_exporter.tracker.victims import Victims


class State:
    def __init__(self, unit: str, remembered: int, saved_log: bool) -> None:
        self._moment = moment = Moment()
        self.logs = Logs()
        self.ledger = Ledger(moment, windowed=not saved_log)
        self.server = ServerLog(moment)
        self.loads = Loads(moment, self.ledger, remembered)
        self.assembly = Assembly(moment, self.loads)
        self.prompts = Prompts(moment, self.ledger, self.loads, remembered)
        self.traffic = Traffic(moment, self.ledger)
        self.victims = Victims(unit, saved_log)
        self.kills = Kills(moment, self.ledger, self.loads, self.victims, remembered, saved_log)
        self.residents = Residents(self.ledger, self.loads)
        self.proxied = Proxied(moment, self.ledger)
        self.proxy_on = False
        self.seen: Observation | None = None
        self.restarts = 0
        self.evictions = 0
        self._handlers: dict[type, Callable[[Any], None]] = {
            kind: handler
            for events, handler in (
                (ev.ServerEvent, self._apply_server_event),
                (ev.LoadEvent, self.assembly.apply),
                (ev.PromptEvent, self.prompts.apply),
                (ev.RequestEvent, self.traffic.apply),
                (ev.KillEvent, self.kills.apply),
            )
            for kind in get_args(events)
        }
        self._handlers[ev.ChatCut] = self._apply_chat_cut

    def apply(self, log: str, decoded: Decoded, counted: bool) -> None:
        moment, clock = self._moment, self.logs.clocks.get(log)
        moment.log, moment.counted = log, counted
        if decoded.uid is not None:
            self.victims.runs_as(decoded.uid)
        for when, event in decoded.events:
            moment.exact, moment.time = when, when or clock
            self._handlers[type(event)](event)
            # The access log's times are in the server's zone, which may not be ours.
            if when and not isinstance(event, ev.RequestEvent):
                clock = when
        self.logs.clocks[log] = moment.time = clock

    def join(self) -> None:
        """Brings the last poll and the log together."""
        if not self.seen:
            return
        self.residents.observe(self.seen, bool(self.logs.replaying), self.logs.show_ollama(self.seen))
        if self.proxy_on:
            server = self.describe_server()
            self.proxied.observe(self.seen, server, self.residents.current, self.visible(server).prompts)

    def describe_server(self) -> Server:
        placed = (load for load in reversed(self.loads.history) if load.gpu_ratio is not None)
        return self.server.describe(self.seen, next(placed, None))

    def logs_chat_cuts(self, server: Server) -> bool:
        if server.settings:
            return server.settings.debug and self.logs.show_ollama(self.seen)
        return ev.ChatCut in self.prompts.seen

    def visible(self, server: Server) -> Visible:
        seen, log = self.prompts.seen, self.logs.show_ollama(self.seen)
        debug = log and bool(server.settings and server.settings.debug)
        prompts = log and versions.parse_version(server.version) >= versions.LLAMA_SERVER
        return Visible(
            log=log,
            kills=self.logs.show_kills() or bool(self.kills.history),
            chat_cuts=self.logs_chat_cuts(server) or self.proxied.can_render,
            shifts=debug or prompts or ev.ContextShifted in seen,
            prompts=prompts or not seen.isdisjoint((ev.PromptBegan, ev.Timing, ev.PromptRejected)),
        )

    def _apply_server_event(self, event: ev.ServerEvent) -> None:
        if event is ev.Notice.EVICTION:
            # Some versions announce one even when nothing is loaded.
            self.evictions += self._moment.counted and bool(self.loads.resident or not self.restarts)
        elif self.server.apply(event):
            self.restarts += 1
            self.assembly.server_restarted()
            self.prompts.server_restarted()
            self.assembly.wanted_cache_type = self.server.settings and self.server.settings.kv_cache_type

    def _apply_chat_cut(self, event: ev.ChatCut) -> None:
        if self._moment.counted and self.proxied.is_echo():
            self.prompts.seen.add(ev.ChatCut)
        else:
            self.prompts.apply(event)
