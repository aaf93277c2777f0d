"""Adds requests and their losses to the tallies, each when its runner is known."""

import time
from collections import deque
from functools import partial

from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.names import is_address
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Count, Cut
from ollama_exporter.sizing.fit import needed_context
from ollama_exporter.tracker.proxied import Proxied
from ollama_exporter.tracker.requests.activity import Doubt
from ollama_exporter.tracker.requests.clients import Clients, lasted
from ollama_exporter.tracker.requests.trail import OpenRequest
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.tally import Tally
from ollama_exporter.tracker.when import When

_LOG_DELAY = 2.5  # seconds by which a line without a time of its own may be older than it seems

_OPEN_CUTS = 256  # The newest may yet get a runner or a client. Each holds its whole trail in memory.


def _with_runner(cut: OpenRequest) -> tuple[Request, RunnerState | None]:
    return cut.request, cut.trail.current.runner


def _best_time(running: OpenRequest, when: float | None, exact: bool) -> tuple[float | None, bool]:
    """Ollama's own lines about a request have an exact time, which the runner's lack."""
    return (running.earlier[0].at.time, True) if running.earlier else (when, exact)


class RequestCounts:
    def __init__(self, tallies: Tallies, runners: Runners, proxied: Proxied, remembered: int) -> None:
        self._tallies, self._runners, self._proxied = tallies, runners, proxied
        self._remembered = remembered
        self._cuts: deque[OpenRequest] = deque()
        self._old_cuts: deque[tuple[Request, RunnerState | None]] = deque(maxlen=remembered)
        self._unsized: deque[tuple[OpenRequest, RunnerState]] = deque(maxlen=remembered)
        self._context_change: RunnerState | None = None
        self.clients = Clients()
        self.log_shows_drops = False
        self.doubts = 0  # grows when a poll could name a request's runner

    def lose(self, lost: OpenRequest, loss: Loss, when: When | None = None) -> None:
        at = when or lost.at
        if not lost.task:
            self.doubt(lost, lost.at.time, exact=True)
        lost.set(losses=lost.request.losses | {loss})
        if not at.listed:
            return
        if loss in (Loss.REJECTED, Loss.REJECTED_BY_BATCH) and at.counted and at.time:
            # Only Ollama's own lines have a time, and only the runner's give a size.
            exact = bool(at.exact) and lost.request.sent is None
            self._proxied.requests.refusal_logged(at.time, exact, lambda model: lost.set(model=model))

        def count(runner: RunnerState | None) -> None:
            tally, request = self._tally(lost, runner), lost.request
            by_batch = loss in (Loss.EMBEDDING_CUT_TO_BATCH, Loss.REJECTED_BY_BATCH)
            sent = request.sent if by_batch or loss in (Loss.PROMPT_CUT, Loss.REJECTED) else None
            tally.lose(loss, at.time, at.counted, sent, lost.limit if by_batch else request.context)
            tally.counts[Count.LOSSES_BY_NAME] += bool(request.model and at.counted)
            if loss is Loss.PROMPT_CUT:
                trained = runner.facts.trained_context if runner else None
                tally.cut(Cut(request, needed_context(request.sent, trained) if request.sent else None))
                if request.sent and request.kept and at.counted:
                    tally.counts[Count.DROPPED_TOKENS] += request.sent - request.kept

        if loss is Loss.PROMPT_CUT:
            self._cuts.append(lost)
            if len(self._cuts) > min(_OPEN_CUTS, self._remembered):
                self._old_cuts.append(_with_runner(self._cuts.popleft()))
        lost.trail.count(count)

    def doubt(
        self, running: OpenRequest, when: float | None, exact: bool = False, ended: bool = False
    ) -> None:
        """Has the polls look for the runner of a request. The newest of a trail tells the most."""
        trail = running.trail.current
        when, exact = _best_time(running, when, exact)
        if not trail.runner and running.at.counted and when:
            self.doubts += not trail.doubt
            since, until = (when, when) if exact else (when - _LOG_DELAY, time.time())
            trail.doubt = Doubt(since, until, running.request.kept, ended)

    def infer_dropped_history(self, chat: OpenRequest) -> None:
        """The debug log sees every drop. The proxy sees those of its own requests, but not their size."""
        runner = chat.trail.current.runner
        if self.log_shows_drops:
            return
        if self._proxied.requests.was_checked(runner.facts.weights if runner else None, chat.request.kept):
            chat.set(losses=chat.request.losses | {Loss.HISTORY_DROPPED})
        else:
            self.lose(chat, Loss.HISTORY_INFERRED)

    def add(self, ended: OpenRequest) -> None:
        def count(runner: RunnerState | None) -> None:
            tally, request = self._tally(ended, runner), ended.request
            size = request.context
            if runner and runner.facts.engine is Engine.MLX:
                # Its context is only advice. It takes prompts up to the trained length, which a poll gives.
                size = runner.facts.trained_context
                if not size and ended.at.counted:
                    self._unsized.append((ended, runner))
            fills = request.kept and size and not ended.refused and not request.embedding
            tally.add(request, ended.at.counted, (request.kept or 0) / (size or 1) if fills else None)

        if ended.at.listed:
            ended.trail.count(count)
            self.await_client(ended)

    def add_late_fills(self) -> None:
        """Those of MLX requests that came before the first poll to list their runner."""
        for _ in range(len(self._unsized)):
            ended, runner = waiting = self._unsized.popleft()
            if size := runner.facts.trained_context:
                self._tally(ended, runner).add_fill((ended.request.kept or 0) / size)
            else:
                self._unsized.append(waiting)

    def await_client(self, ended: OpenRequest) -> None:
        request = ended.request
        seconds = request.prefill_seconds + request.generation_seconds
        self.clients.ended(
            request.embedding, seconds, partial(self.tell_client, ended) if request.losses else None
        )

    def tell_client(self, ended: OpenRequest, line: Answered) -> None:
        if not is_address(line.client) or not ended.at.listed:
            return
        client = self._proxied.requests.client(line, ended.request.kept)

        def note(runner: RunnerState | None) -> None:
            for loss in ended.request.losses:
                self._tally(ended, runner).note_client(loss, ended.request.time, client)

        for each in (ended, *ended.earlier):
            each.set(client=client)
        ended.trail.count(note)

    def answered(self, line: Answered, at: When) -> None:
        """The request that changed a context is the first to end that waited for the whole load."""
        runner = self._runners.history[-1] if self._runners.history else None
        if not runner or not runner.context_changed or runner is self._context_change:
            return
        if lasted(line, runner.seconds or 0):
            self._context_change = runner
            if is_address(line.client) and at.listed:
                client = self._proxied.requests.client(line, None)
                self._tallies.of(runner).note_client(Trouble.CONTEXT_CHANGE, runner.ended, client)

    def cuts(self) -> tuple[Request, ...]:
        cuts = [*self._old_cuts, *map(_with_runner, self._cuts)][-self._remembered :]
        return tuple(
            cut._replace(
                model=cut.model or self._runners.model_of(runner),
                weights=runner.facts.weights if runner else None,
            )
            for cut, runner in cuts
        )

    def _tally(self, running: OpenRequest, runner: RunnerState | None) -> Tally:
        if runner and runner.facts.context and runner.facts.context != running.request.context:
            running.set(context=runner.facts.context)
        # Of several names on one runner, only the proxy knows which was asked for.
        if runner and not running.request.model and self._proxied.is_on:
            kept = running.request.kept
            when, exact = _best_time(running, running.request.time, not running.task)
            running.set(model=self._proxied.requests.name_asked_for(runner.facts.weights, kept, when, exact))
        return (
            self._tallies.named(running.request.model) if running.request.model else self._tallies.of(runner)
        )
