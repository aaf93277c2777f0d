"""The tracker's parts, and the way of an event or a poll through them."""

from collections import deque
from collections.abc import Callable
from typing import Any, get_args

from ollama_exporter.records import routes, versions
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import FailureEvent
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.loads import LoadEvent, LoadRegistered
from ollama_exporter.records.events.placement import PlacementEvent
from ollama_exporter.records.events.requests import (
    Answered,
    ChatCut,
    ContextShifted,
    InputTooLong,
    MlxPrompt,
    PromptBegan,
    PromptEvent,
    PromptRejected,
    PromptSaved,
    SlotCompared,
    Timing,
)
from ollama_exporter.records.events.startup import Notice, ServerEvent, ServerSettings
from ollama_exporter.records.hosting import Hosting
from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.period import Period
from ollama_exporter.records.readings import Observation
from ollama_exporter.records.snapshot import Server, Visible
from ollama_exporter.tracker.access import AccessLog
from ollama_exporter.tracker.failures.crashes import Crashes
from ollama_exporter.tracker.failures.kills import Kills
from ollama_exporter.tracker.failures.summary import FailureLog
from ollama_exporter.tracker.failures.victims import Victims
from ollama_exporter.tracker.logs import Logs
from ollama_exporter.tracker.proxied import Proxied
from ollama_exporter.tracker.requests.activity import Activity
from ollama_exporter.tracker.requests.counts import RequestCounts
from ollama_exporter.tracker.requests.silence import Silence
from ollama_exporter.tracker.requests.tasks import Requests
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.listing import Listing
from ollama_exporter.tracker.runners.loads import Loads
from ollama_exporter.tracker.server import ServerLog
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.uptime import Uptime
from ollama_exporter.tracker.when import When

_EARLIER_SERVERS = 64
_LONGEST_WAIT = 20.0  # seconds for which a count waits for its runner
_LOGS_CUT_EMBEDDINGS = (0, 13, 3)


class State:
    def __init__(self, unit: str, remembered: int, saved_log: bool, period: Period) -> None:
        self.unit, self.saved_log = unit, saved_log
        self.latest = When()
        self.logs = Logs(period, saved_log)
        self.tallies = Tallies(windowed=not saved_log and not period.is_bounded)
        self.server = ServerLog()
        self.runners = Runners(self.tallies, remembered)
        self.loads = Loads(self.runners)
        self.proxied = Proxied(self.tallies)
        self.counts = RequestCounts(self.tallies, self.runners, self.proxied, remembered)
        self.requests = Requests(self.counts, self.runners)
        self.activity, self.silence = Activity(), Silence()
        self.access = AccessLog(self.tallies)
        self.victims = Victims(unit, saved_log)
        self.kills = Kills(self.tallies, self.runners, self.victims, remembered, saved_log)
        self.crashes = Crashes(self.tallies, self.runners, self.requests, self.kills, remembered)
        self.failures = FailureLog(self.crashes, self.runners, self.victims)
        self.uptime = Uptime(self.victims, period, remembered)
        self.listing = Listing(self.tallies, self.runners)
        self.seen: Observation | None = None
        self.earlier: deque[tuple[float, Server]] = deque(maxlen=_EARLIER_SERVERS)
        self.restarts = 0
        self.evictions = 0
        self.hosting = Hosting()  # as the log shows it
        self._handlers: dict[type, Callable[[Any, When], None]] = {
            kind: handler
            for events, handler in (
                (ServerEvent, self._apply_server_event),
                (LoadEvent, self.loads.apply),
                (PlacementEvent, self.loads.place),
                (PromptEvent, self.requests.apply),
                (KillEvent, self.kills.apply),
                (FailureEvent, self.failures.apply),
            )
            for kind in get_args(events)
        }
        self._handlers |= {
            Answered: self._apply_answer,
            ChatCut: self._apply_chat_cut,
            LoadRegistered: self._apply_registration,
            PromptBegan: self._apply_task,
            MlxPrompt: self._apply_task,
        }

    def apply(self, source: str, log: str, decoded: Decoded, counted: bool) -> None:
        self.hosting = decoded.hosting or self.hosting
        if decoded.uid is not None:
            self.victims.runs_as(decoded.uid)
        self.latest = self.logs.deliver(source, log, decoded, counted, self._apply_event)

    def _apply_event(self, event: Event, at: When) -> None:
        self._handlers[type(event)](event, at)
        self.uptime.apply(event, at)

    def join(self) -> None:
        """Brings the last poll and the log together."""
        if not self.seen:
            return
        self.listing.observe(self.seen, bool(self.logs.replaying), self.logs.show_ollama(), self.latest)
        self.counts.add_late_fills()
        if self.proxied.is_on:
            server = self.describe_server()
            self.proxied.observe(self.seen, server, self.listing.current, self.visible(server))

    def judge_doubts(self, seen: Observation) -> None:
        """Asks the proxy and the polls about the requests that the log alone ties to no runner."""
        trails = self.requests.trails
        self.activity.observe(seen, self.listing.current)
        if self.logs.replaying:
            return
        if seen.api:
            trails.incomplete, trails.knows_all = False, True
        for trail in list(trails.unknown):
            if (doubt := trail.doubt) and doubt.read < seen.began:
                weights = self.proxied.requests.weights_behind(doubt)
                left = [runner for runner in trail.suspects if runner and runner.facts.weights in weights]
                left, again = (left, False) if len(left) == 1 else self.activity.judge(doubt, trail.suspects)
                trail.doubt = doubt if again else None
                trails.narrow(trail, left)
            # A trail's later tasks may yet show its runner.
            overdue = seen.began - trail.waiting_since > (_LONGEST_WAIT if trail.last >= 0 else 0)
            if trail.waiting and overdue and not (trail.doubt and trail.last < 0):
                trail.give_up()
        self.requests.settle(everything=False)

    def is_silent(self, server: Server) -> bool:
        """Whether a version that logs each request has stopped doing so."""
        installed = self.seen.api.installed if self.seen and self.seen.api else ()
        logs_requests = server.version and versions.parse_version(server.version) >= versions.LLAMA_SERVER
        return (
            bool(logs_requests)
            and self.logs.show_ollama()
            and self.silence.is_silent(any(model.remote for model in installed))
        )

    def describe_server(self) -> Server:
        placed = (runner for runner in reversed(self.runners.history) if runner.gpu_ratio is not None)
        return self.server.describe(self.seen, next(placed, None))

    def logs_chat_cuts(self, server: Server) -> bool:
        if server.settings:
            return server.settings.debug and self.logs.show_ollama()
        return ChatCut in self.requests.seen

    def visible(self, server: Server) -> Visible:
        seen, log = self.requests.seen, self.logs.show_ollama()
        debug, version = (
            log and bool(server.settings and server.settings.debug),
            versions.parse_version(server.version),
        )
        tasks = (log and version >= versions.LLAMA_SERVER) or not seen.isdisjoint(
            (PromptBegan, Timing, PromptRejected)
        )
        tasks = tasks and not self.is_silent(server)
        # Older runners save a prompt without logging what it shares with the new one.
        compares = SlotCompared in seen or PromptSaved not in seen
        older = InputTooLong in seen or (log and _LOGS_CUT_EMBEDDINGS <= version < versions.LLAMA_SERVER)
        return Visible(
            log=log,
            access=self.logs.show_access(),
            kills=self.logs.show_kills() or bool(self.kills.history),
            chat_cuts=self.logs_chat_cuts(server) or self.proxied.can_render,
            inferred_chat_cuts=tasks and compares and not self.logs_chat_cuts(server),
            shifts=debug or tasks or ContextShifted in seen,
            refusals=tasks or older or self.proxied.is_on,
            embedding_cuts=tasks or older,
            prompts=tasks,
        )

    def _apply_server_event(self, event: ServerEvent, at: When) -> None:
        if isinstance(event, ServerSettings) and self.server.settings and at.time:
            self.earlier.append((at.time, self.describe_server()))
        if event is Notice.EVICTION:
            # Some versions announce one even when nothing is loaded.
            self.evictions += at.counted and bool(self.runners.resident or not self.restarts)
        elif self.server.apply(event, at):
            self.restarts += 1
            self.crashes.server_restarted(at)
            self.loads.server_restarted(at)
            self.requests.server_restarted()
            self.silence = Silence()
            self.counts.log_shows_drops = bool(self.server.settings and self.server.settings.debug)
            self.loads.wanted_cache_type = self.server.settings and self.server.settings.kv_cache_type

    def _apply_registration(self, event: LoadRegistered, at: When) -> None:
        self.loads.apply(event, at)
        self.silence.loaded()
        known = {*self.runners.resident.values(), self.runners.loading} - {None}
        self.requests.trails.incomplete = not self.restarts and (event.runners or 0) > len(known)

    def _apply_task(self, event: PromptBegan | MlxPrompt, at: When) -> None:
        self.silence.task_began(isinstance(event, PromptBegan) and event.embedding)
        self.requests.apply(event, at)

    def _apply_answer(self, line: Answered, at: When) -> None:
        self.access.apply(line, at)
        self.failures.answers.apply(line, at)
        if line.route in routes.INFERENCE:
            self.silence.answered(line, has_runner=any(not r.gone_at for r in self.runners.resident.values()))
            self.requests.answered(line, at)
            if at.counted and not self.saved_log:
                doubts = (trail.doubt for trail in self.requests.trails.unknown if trail.doubt)
                self.activity.answered(doubts, line.seconds)

    def _apply_chat_cut(self, event: ChatCut, at: When) -> None:
        if at.counted and self.proxied.is_echo():
            self.requests.seen.add(ChatCut)
        else:
            self.requests.apply(event, at)
