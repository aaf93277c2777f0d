"""The only mutable state. Log events and polls go in, from any thread; snapshots come out."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from ollama_exporter import versions
from ollama_exporter.forecast import Forecast
from ollama_exporter.grammar import events as ev
from ollama_exporter.grammar.decoder import Decoded
from ollama_exporter.history import History
from ollama_exporter.snapshot import LoadedModel, LogCount, Server, Snapshot, Visible
from ollama_exporter.sources.readings import Observation, SourceState
from ollama_exporter.tracker.describe import applied_settings, describe, forecast_for
from ollama_exporter.tracker.headroom import Headroom
from ollama_exporter.tracker.kills import NOTICE_WAIT, Kills
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.loads import Loads
from ollama_exporter.tracker.moment import Moment
from ollama_exporter.tracker.prompts import Prompts
from ollama_exporter.tracker.proxied import Exchange, Flight, Proxied
from ollama_exporter.tracker.residents import Residents
from ollama_exporter.tracker.server import ServerLog
from ollama_exporter.tracker.traffic import Traffic
from ollama_exporter.tracker.victims import Victims

OLLAMA_LOGS = ("journal", "file")


class Hints(NamedTuple):
    """What the log has shown that the next poll should act on."""

    runner_changes: int
    catalog_changes: int
    search: bool  # Some weights need a name that only /api/show of the installed models can give.
    unsettled: bool  # Something waits for another poll.


class Tracker:
    def __init__(self, unit: str, *, remembered: int = 100, saved_log: bool = False) -> None:
        """`remembered` bounds each list in the history. A saved log has no polls and no present."""
        self._lock = threading.Lock()
        self._moment = moment = Moment()
        self._ledger = Ledger(moment, windowed=not saved_log)
        self._server = ServerLog(moment)
        self._loads = Loads(moment, self._ledger, remembered)
        self._prompts = Prompts(moment, self._ledger, self._loads, remembered)
        self._traffic = Traffic(moment, self._ledger)
        self._victims = Victims(unit, saved_log)
        self._kills = Kills(moment, self._ledger, self._loads, self._victims, remembered, saved_log)
        self._residents = Residents(self._ledger, self._loads)
        self._proxied, self._proxy_on = Proxied(moment, self._ledger), False
        self._handlers: dict[type, Callable[[Any], None]] = {
            kind: handler
            for events, handler in (
                (ev.ServerEvent, self._apply_server_event),
                (ev.LoadEvent, self._loads.apply),
                (ev.PromptEvent, self._prompts.apply),
                (ev.RequestEvent, self._traffic.apply),
                (ev.KillEvent, self._kills.apply),
            )
            for kind in get_args(events)
        }
        self._handlers[ev.ChatCut] = self._apply_chat_cut
        self._seen: Observation | None = None
        self._restarts = 0
        self._evictions = 0
        self._replaying: set[str] = set()
        self._log_states: dict[str, SourceState] = {}
        self._ever_read: set[str] = set()
        self._log_counts: dict[str, LogCount] = {}
        self._clocks: dict[str, float | None] = {}
        self._snapshot: Snapshot | None = None

    def consume(self, source: str, log: str, decoded: Decoded, counted: bool) -> None:
        """`log` tells apart the files of one source."""
        with self._lock:
            moment = self._moment
            moment.log, moment.counted, moment.time = log, counted, self._clocks.get(log)
            if decoded.uid is not None:
                self._victims.runs_as(decoded.uid)
            for moment.exact, event in decoded.events:
                # The access log's times are in the server's zone, which may not be ours.
                clock, moment.time = moment.time, moment.exact or moment.time
                self._handlers[type(event)](event)
                if isinstance(event, ev.RequestEvent):
                    moment.time = clock
            self._clocks[log] = moment.time
            lines, too_long = self._log_counts.get(source, LogCount())
            if counted:
                self._log_counts[source] = LogCount(lines + decoded.lines, too_long + decoded.too_long)
            self._snapshot = None

    def report(self, log: str, state: SourceState) -> None:
        with self._lock:
            self._log_states[log] = state
            if not state.problem:
                self._ever_read.add(state.source)
                self._log_counts.setdefault(state.source, LogCount())
            self._snapshot = None

    def set_replaying(self, log: str, replaying: bool) -> None:
        with self._lock:
            if replaying:
                self._replaying.add(log)
            elif log in self._replaying:
                self._replaying.remove(log)
                self._loads.changes += 1
                if self._seen:
                    # Every load in the backlog came before the last poll.
                    for load in self._loads.history:
                        load.changed_at = min(load.changed_at, self._seen.began - 1)
                    self._join(self._seen)

    def observe(self, seen: Observation) -> None:
        with self._lock:
            self._seen = seen
            if seen.processes:
                self._victims.observe(seen.processes)
            self._kills.settle(seen.began - NOTICE_WAIT)
            if not seen.api and not self._replaying and self._loads.open and self._loads.open.suspected:
                self._loads.abandon()  # The kill took the server too, which will say no more.
            self._join(seen)

    def end_of_backlog(self) -> None:
        """No more lines will come, so nothing need wait for them."""
        with self._lock:
            if not self._seen or (self._loads.open and self._loads.open.suspected):
                self._loads.abandon()
            self._kills.settle(math.inf)
            if self._seen:
                self._join(self._seen)
            self._snapshot = None

    def name_the_rest(self) -> None:
        """When no server can be asked any more, weights stand in for a name that was never found."""
        with self._lock:
            for weights in list(self._ledger.unnamed):
                if model := self._loads.last_names.get(weights):
                    self._loads.name_weights(weights, model)
                else:
                    self._ledger.name(weights, weights)
            self._snapshot = None

    def enable_proxy(self) -> None:
        """Before the first poll."""
        self._proxy_on = True

    def proxy_started(self, model: str | None, endpoint: str) -> Flight:
        with self._lock:
            self._snapshot = None
            return self._proxied.started(model, endpoint)

    def proxy_finished(self, flight: Flight, exchange: Exchange) -> None:
        with self._lock:
            self._snapshot = None
            self._proxied.finished(flight, exchange)

    def proxy_context(self, model: str, num_ctx: int | None) -> int | None:
        with self._lock:
            return self._proxied.context(model, num_ctx)

    def proxy_weights(self, model: str) -> str | None:
        with self._lock:
            return self._proxied.weights(model)

    def wants_history_check(self, rendering: bool = False) -> bool:
        """Not when the log shows dropped history: it misses none, and would show the renders too."""
        with self._lock:
            wanted = self._proxied.can_render and not self._logs_chat_cuts(self._describe_server())
            if wanted and rendering:
                self._proxied.expect_echoes()
            return wanted

    def proxy_dropped_history(self, model: str, context: int | None) -> None:
        with self._lock:
            self._snapshot = None
            self._proxied.dropped_history(model, context)

    def is_replaying(self, log: str) -> bool:
        return log in self._replaying

    def sources(self) -> tuple[SourceState, ...]:
        with self._lock:
            return self._sources()

    def hints(self) -> Hints:
        with self._lock:
            unsettled = not self._replaying and bool(self._residents.needs_search or self._kills.waiting)
            catalog_changes = self._traffic.catalog_changes + self._restarts
            # The proxy needs a model's context and weights as soon as its first request ends.
            search = self._residents.needs_search or self._proxy_on
            return Hints(self._loads.changes, catalog_changes, search, unsettled)

    def snapshot(self) -> Snapshot:
        """The same object until something changes."""
        with self._lock:
            self._snapshot = self._snapshot or self._build_snapshot()
            return self._snapshot

    def history(self) -> History:
        with self._lock:
            return History(
                loads=tuple(load.frozen() for load in self._loads.history),
                foretold=self._loads.foretold().frozen(),
                cuts=tuple(
                    cut._replace(model=load.model if load else None) for cut, load in self._prompts.cuts
                ),
                kills=tuple(kill.frozen() for kill in self._kills.history),
                spells=self._ledger.spells(time.time()),
                largest_prompt_cache=self._prompts.largest_cache,
                forecasts=self._past_forecasts(),
            )

    def _apply_server_event(self, event: ev.ServerEvent) -> None:
        if event is ev.Notice.EVICTION:
            # Some versions announce one even when nothing is loaded.
            self._evictions += self._moment.counted and bool(self._loads.resident or not self._restarts)
        elif self._server.apply(event):
            self._restarts += 1
            self._loads.server_restarted()
            self._prompts.server_restarted()
            self._loads.wanted_cache_type = self._server.settings and self._server.settings.kv_cache_type

    def _apply_chat_cut(self, event: ev.ChatCut) -> None:
        if self._moment.counted and self._proxied.is_echo():
            self._prompts.seen.add(ev.ChatCut)
        else:
            self._prompts.apply(event)

    def _logs_chat_cuts(self, server: Server) -> bool:
        if server.settings:
            return server.settings.debug and self._sees_log()
        return ev.ChatCut in self._prompts.seen

    def _join(self, seen: Observation) -> None:
        self._residents.observe(seen, bool(self._replaying), self._sees_log())
        if self._proxy_on:
            server = self._describe_server()
            self._proxied.observe(seen, server, self._residents.current, self._visible(server).prompts)
        self._snapshot = None

    def _sees_log(self) -> bool:
        # A poll reports on the journal only to say that Ollama's log is not in it.
        elsewhere = self._seen and any(state.source == "journal" for state in self._seen.states)
        return not elsewhere and not self._ever_read.isdisjoint(OLLAMA_LOGS)

    def _describe_server(self) -> Server:
        placed = (load for load in reversed(self._loads.history) if load.gpu_ratio is not None)
        return self._server.describe(self._seen, next(placed, None))

    def _past_forecasts(self) -> dict[str, Forecast]:
        api = self._seen.api if self._seen else None
        loads, server, forecasts = (
            {load.model: load for load in self._loads.history},
            self._describe_server(),
            {},
        )
        for model in api.installed if api else ():
            load, card = loads.get(model.name), api and api.cards.get(model.digest)
            if (
                load
                and card
                and not card.model.unsizable
                and (applied := applied_settings(card, load, server))
            ):
                forecasts[model.name] = forecast_for(card, applied, load, server, model.size)
        return forecasts

    def _visible(self, server: Server) -> Visible:
        seen = self._prompts.seen
        log = self._sees_log()
        debug = log and bool(server.settings and server.settings.debug)
        prompts = log and versions.parse_version(server.version) >= versions.LLAMA_SERVER
        return Visible(
            log=log,
            kills=not self._ever_read.isdisjoint(("kernel", "journal")) or bool(self._kills.history),
            chat_cuts=self._logs_chat_cuts(server) or self._proxied.can_render,
            shifts=debug or prompts or ev.ContextShifted in seen,
            prompts=prompts or not seen.isdisjoint((ev.PromptBegan, ev.Timing, ev.PromptRejected)),
        )

    def _sources(self) -> tuple[SourceState, ...]:
        states: dict[str, SourceState] = {}
        for state in (*self._log_states.values(), *(self._seen.states if self._seen else ())):
            if state.source not in states or state.problem:
                states[state.source] = state
        return tuple(sorted(states.values(), key=lambda state: state.source))

    def _build_snapshot(self) -> Snapshot:
        seen, server = self._seen, self._describe_server()
        visible = self._visible(server)
        installed = seen.api.installed if seen and seen.api else ()
        models: list[LoadedModel] = []
        headroom = Headroom(seen, self._residents.current, self._server.gpus) if seen else None
        if seen and headroom:
            on_disk = {model.name: model.size for model in installed}
            last_answer = (self._traffic.last_answer or 0) if visible.log and not self._replaying else None
            for resident in self._residents.current:
                size, budget = on_disk.get(resident.listed.name), headroom.budget(resident)
                models.append(describe(resident, seen, server, size, budget, last_answer))
        return Snapshot(
            polled=seen.time if seen else None,
            up=seen.api is not None if seen else None,
            server=server,
            installed=installed,
            models=tuple(models),
            orphans=tuple(self._residents.orphans) if seen and seen.processes else None,
            memory=seen.memory if seen else None,
            gpus=(seen and seen.gpus) or (),
            budget=headroom.budget() if headroom else None,
            visible=visible,
            tallies=self._ledger.frozen(),
            kills=dict(self._kills.counts),
            load_failures=dict(self._loads.failures),
            last_load_failures=dict(self._loads.last_failures),
            load_durations=self._loads.durations.frozen(),
            evictions=self._evictions,
            requests=dict(self._traffic.requests),
            request_durations={route: buckets.frozen() for route, buckets in self._traffic.durations.items()},
            sources=self._sources(),
            log_counts=dict(self._log_counts),
            proxy=self._proxied.frozen(),
        )
