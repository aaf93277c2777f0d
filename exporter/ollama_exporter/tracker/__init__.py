"""The only mutable state. Log events and polls go in, from any thread; snapshots come out."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.records.readings import Observation, SourceState
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.tracker.failures.kills import NOTICE_WAIT
from ollama_exporter.tracker.pricing.live import with_prices
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyLabels
from ollama_exporter.tracker.proxy_requests import ProxyClient
from ollama_exporter.tracker.snapshot import copy_state
from ollama_exporter.tracker.state import State


class Hints(NamedTuple):
    """What the log has shown that the next poll should act on."""

    runner_changes: int
    catalog_changes: int
    search: bool  # Some weights need a name that only /api/show of the installed models can give.
    doubts: int = 0  # grows with each request whose runner a prompt poll could tell


class Tracker:
    def __init__(
        self,
        unit: str,
        *,
        remembered: int = 100,
        saved_log: bool = False,
        period: Period = ALL_TIME,
        reserve: int | None = None,
    ) -> None:
        """`remembered` bounds each list in the history. A saved log has no polls and no present."""
        self._lock = threading.Lock()
        self._state = State(unit, remembered, saved_log, period)
        self.period = period  # Lines outside it build state, but are neither counted nor listed.
        self._reserve = reserve

    @contextmanager
    def _locked(self) -> Iterator[State]:
        with self._lock:
            yield self._state

    def consume(self, source: str, log: str, decoded: Decoded, counted: bool) -> None:
        """`log` tells apart the files of one source."""
        with self._locked() as state:
            state.apply(source, log, decoded, counted)

    def report(self, log: str, source: SourceState) -> None:
        with self._locked() as state:
            state.logs.report(log, source)

    def set_replaying(self, log: str, replaying: bool) -> None:
        with self._locked() as state:
            if replaying == (log in state.logs.replaying):
                return
            if replaying:
                state.logs.replaying.add(log)
                return
            state.logs.replaying.discard(log)
            state.kills.reconsider()
            state.runners.changes += 1
            # Every load in the backlog came before the last poll.
            for runner in state.runners.history if state.seen else ():
                runner.changed_at = -math.inf
            state.join()

    def observe(self, seen: Observation) -> None:
        with self._locked() as state:
            state.seen = seen
            state.uptime.observe(seen)
            if seen.service:
                state.unit, state.victims.unit = seen.service.unit or state.unit, seen.service.unit
            if seen.processes:
                state.victims.observe(seen.processes)
            state.kills.settle(seen.began - NOTICE_WAIT)
            if not seen.api and not state.logs.replaying:
                state.loads.server_went(state.latest)
            state.join()
            state.crashes.settle(seen.began, server_is_up=seen.api is not None)
            state.judge_doubts(seen)

    def end_of_backlog(self) -> None:
        """No more lines will come, so nothing need wait for them."""
        with self._locked() as state:
            state.crashes.end_of_log(state.latest)
            if state.seen:
                state.loads.server_went(state.latest)
            else:
                state.loads.abandon_all(state.latest)
            state.kills.settle(math.inf)
            state.requests.settle(everything=True)
            state.join()

    def name_the_rest(self) -> None:
        """When no server can be asked any more, weights stand in for a name that was never found."""
        with self._locked() as state:
            for key in list(state.tallies.unnamed):
                state.tallies.name(key, state.runners.last_name(key) or key.weights)

    def enable_proxy(self) -> None:
        """Before the first poll."""
        with self._locked() as state:
            state.proxied.is_on = True

    def proxy_started(self, model: str | None, endpoint: str, client: ProxyClient) -> ProxyLabels:
        with self._locked() as state:
            return state.proxied.started(model, endpoint, client)

    def proxy_finished(self, labels: ProxyLabels, exchange: ProxiedRequest) -> None:
        with self._locked() as state:
            state.proxied.finished(labels, exchange)

    def proxy_dropped_history(self, model: str, context: int | None, client: ProxyClient) -> None:
        with self._locked() as state:
            state.proxied.dropped_history(model, context, client)

    def proxy_context(self, model: str, num_ctx: int | None) -> int | None:
        with self._locked() as state:
            return state.proxied.context(model, num_ctx)

    def proxy_weights(self, model: str) -> str | None:
        with self._locked() as state:
            return state.proxied.weights(model)

    def wants_history_check(self, rendering: bool = False) -> bool:
        """Not when the log shows dropped history: it misses none, and would show the renders too."""
        with self._locked() as state:
            wanted = state.proxied.can_render and not state.logs_chat_cuts(state.describe_server())
            if wanted and rendering:
                state.proxied.expect_echoes()
            return wanted

    def is_replaying(self, log: str) -> bool:
        with self._locked() as state:
            return log in state.logs.replaying

    def is_unsettled(self) -> bool:
        """Whether something waits for another poll."""
        with self._locked() as state:
            waiting = state.listing.needs_search or state.listing.doubts_a_runner or state.kills.waiting
            in_doubt = any(trail.doubt for trail in state.requests.trails.unknown)
            return bool(waiting or in_doubt or state.crashes.waiting) and not state.logs.replaying

    def hints(self) -> Hints:
        with self._locked() as state:
            # The proxy needs a model's context and weights as soon as its first request ends.
            search = state.listing.needs_search or state.proxied.is_on
            return Hints(
                state.runners.changes,
                state.access.catalog_changes + state.restarts,
                search,
                state.counts.doubts,
            )

    def sources(self) -> tuple[SourceState, ...]:
        with self._locked() as state:
            return state.logs.with_polled(state.seen)

    def snapshot(self, with_history: bool = False) -> Snapshot:
        with self._locked() as state:
            copy = copy_state(state, with_history)
        return with_prices(copy, self._reserve)
