"""The only mutable state. Log events and polls go in, from any thread; snapshots come out."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ollama_exporter.records.history import History
from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.readings import Observation, SourceState
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.tracker.kills import NOTICE_WAIT
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyLabels
from ollama_exporter.tracker.state import State
from ollama_exporter.tracker.views import history_of, snapshot_of


class Hints(NamedTuple):
    """What the log has shown that the next poll should act on."""

    runner_changes: int
    catalog_changes: int
    search: bool  # Some weights need a name that only /api/show of the installed models can give.


class Tracker:
    def __init__(self, unit: str, *, remembered: int = 100, saved_log: bool = False) -> None:
        """`remembered` bounds each list in the history. A saved log has no polls and no present."""
        self._lock = threading.Lock()
        self._state = State(unit, remembered, saved_log)
        self._snapshot: Snapshot | None = None

    @contextmanager
    def _changing(self) -> Iterator[State]:
        with self._lock:
            self._snapshot = None
            yield self._state

    def consume(self, source: str, log: str, decoded: Decoded, counted: bool) -> None:
        """`log` tells apart the files of one source."""
        with self._changing() as state:
            state.apply(log, decoded, counted)
            if counted:
                state.logs.count(source, decoded)

    def report(self, log: str, source: SourceState) -> None:
        with self._changing() as state:
            state.logs.report(log, source)

    def set_replaying(self, log: str, replaying: bool) -> None:
        if replaying == self.is_replaying(log):
            return
        with self._changing() as state:
            if replaying:
                state.logs.replaying.add(log)
                return
            state.logs.replaying.discard(log)
            state.loads.changes += 1
            # Every load in the backlog came before the last poll.
            for load in state.loads.history if state.seen else ():
                load.changed_at = -math.inf
            state.join()

    def observe(self, seen: Observation) -> None:
        with self._changing() as state:
            state.seen = seen
            if seen.processes:
                state.victims.observe(seen.processes)
            state.kills.settle(seen.began - NOTICE_WAIT)
            if not seen.api and not state.logs.replaying:
                state.assembly.server_went()
            state.join()

    def end_of_backlog(self) -> None:
        """No more lines will come, so nothing need wait for them."""
        with self._changing() as state:
            if state.seen:
                state.assembly.server_went()
            else:
                state.assembly.abandon_all()
            state.kills.settle(math.inf)
            state.join()

    def name_the_rest(self) -> None:
        """When no server can be asked any more, weights stand in for a name that was never found."""
        with self._changing() as state:
            for shape in list(state.ledger.unnamed):
                state.ledger.name(shape, state.loads.last_name(shape) or shape.weights)

    def enable_proxy(self) -> None:
        """Before the first poll."""
        self._state.proxy_on = True

    def proxy_started(self, model: str | None, endpoint: str) -> ProxyLabels:
        with self._changing() as state:
            return state.proxied.started(model, endpoint)

    def proxy_finished(self, labels: ProxyLabels, exchange: ProxiedRequest) -> None:
        with self._changing() as state:
            state.proxied.finished(labels, exchange)

    def proxy_dropped_history(self, model: str, context: int | None) -> None:
        with self._changing() as state:
            state.proxied.dropped_history(model, context)

    def proxy_context(self, model: str, num_ctx: int | None) -> int | None:
        with self._lock:
            return self._state.proxied.context(model, num_ctx)

    def proxy_weights(self, model: str) -> str | None:
        with self._lock:
            return self._state.proxied.weights(model)

    def wants_history_check(self, rendering: bool = False) -> bool:
        """Not when the log shows dropped history: it misses none, and would show the renders too."""
        with self._lock:
            state = self._state
            wanted = state.proxied.can_render and not state.logs_chat_cuts(state.describe_server())
            if wanted and rendering:
                state.proxied.expect_echoes()
            return wanted

    def is_replaying(self, log: str) -> bool:
        return log in self._state.logs.replaying

    def is_unsettled(self) -> bool:
        """Whether something waits for another poll."""
        state = self._state
        waiting = state.residents.needs_search or state.residents.doubts_a_runner or state.kills.waiting
        return bool(waiting) and not state.logs.replaying

    def hints(self) -> Hints:
        state = self._state
        # The proxy needs a model's context and weights as soon as its first request ends.
        search = state.residents.needs_search or state.proxy_on
        return Hints(state.loads.changes, state.traffic.catalog_changes + state.restarts, search)

    def sources(self) -> tuple[SourceState, ...]:
        with self._lock:
            return self._state.logs.with_polled(self._state.seen)

    def snapshot(self) -> Snapshot:
        """The same object until something changes."""
        with self._lock:
            self._snapshot = self._snapshot or snapshot_of(self._state)
            return self._snapshot

    def history(self) -> History:
        with self._lock:
            return history_of(self._state)
