"""Builds each Request from its lines, and hands it to the counts when its runner is known."""

import math
import time
from collections.abc import Callable
from typing import Any

from ollama_exporter.records import routes
from ollama_exporter.records.events.requests import (
    Answered,
    BatchBegan,
    CacheCompared,
    ChatCut,
    Checkpoint,
    ContextShifted,
    InputTooLong,
    MlxPrompt,
    PromptBegan,
    PromptCacheState,
    PromptCut,
    PromptEnded,
    PromptEvent,
    PromptRejected,
    PromptSaved,
    RunnerAsked,
    SlotBusy,
    SlotCompared,
    SlotReused,
    Task,
    Timing,
    TimingsFollow,
)
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.records.settings import Engine
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.requests.chats import Comparisons
from ollama_exporter.tracker.requests.contexts import has_slot, has_total
from ollama_exporter.tracker.requests.counts import RequestCounts
from ollama_exporter.tracker.requests.cuts import Cuts
from ollama_exporter.tracker.requests.embeddings import Embeddings
from ollama_exporter.tracker.requests.trail import OpenRequest, Trail
from ollama_exporter.tracker.requests.trails import Trails
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.when import When

_MAX_OPEN = 256
_RETRY_WAIT = 5.0


class Requests:
    def __init__(self, counts: RequestCounts, runners: Runners) -> None:
        self._counts = counts
        self.trails = Trails(runners)
        # Task numbers restart in each runner, so two runners can have the same one open.
        self._open: dict[Task, list[OpenRequest]] = {}
        self._timed_task: Task | None = None
        self._cuts, self._embeddings = Cuts(counts, self.trails), Embeddings(counts, self.trails)
        self._comparisons = Comparisons()
        self._saving: list[Trail | None] = []
        self._reused: list[int] = []
        self.seen: set[type] = set()
        self.largest_cache = 0
        self._handlers: dict[type, Callable[[Any, When], None]] = {
            SlotBusy: self._busy,
            SlotReused: self._slot_reused,
            SlotCompared: lambda event, at: self._comparisons.add(event),
            CacheCompared: lambda event, at: self._comparisons.add(event),
            PromptSaved: lambda event, at: self._saving.append(self.trails.saved(event)),
            PromptCacheState: self._cache_changed,
            PromptBegan: self._began,
            BatchBegan: self._batch_began,
            Checkpoint: self._checkpoint,
            Timing: self._timed,
            TimingsFollow: self._timings_follow,
            PromptEnded: self._ended,
            MlxPrompt: self._mlx_prompt,
            PromptCut: self._cuts.prompt_cut,
            ChatCut: self._cuts.chat_cut,
            ContextShifted: self._shifted,
            PromptRejected: self._rejected,
            InputTooLong: self._input_too_long,
            RunnerAsked: lambda event, at: self.trails.asked(event),
        }

    def apply(self, event: PromptEvent, at: When) -> None:
        self.seen.add(type(event))
        self._handlers[type(event)](event, at)
        if len(self.trails.unknown) > _MAX_OPEN:
            self._close_ended()

    def answered(self, line: Answered, at: When) -> None:
        """The access line of an inference request."""
        self.trails.answered()
        self._counts.clients.began()  # What ends now must not get the address of the line before.
        if line.route in routes.GENERATING:
            self._cuts.answered(line, at, tasks_follow=PromptBegan in self.seen)
            self._counts.clients.answered(line)
        elif line.reached_a_runner:
            self._embeddings.answered(line.code)
            at_work = any(each.request.embedding for same in self._open.values() for each in same)
            self._counts.clients.embedded(line, at_work or self._embeddings.awaits_retry)
        self._counts.answered(line, at)

    def in_progress(self) -> list[tuple[RunnerState | None, int]]:
        """The runner and the prompt's size of each open task, newest last."""
        return [(o.trail.current.runner, o.request.kept or 0) for same in self._open.values() for o in same]

    def runner_ended(self, runner: RunnerState | None, at: When) -> None:
        if runner and (trail := self.trails.find(runner)):
            self._close(trail)

    def settle(self, everything: bool) -> None:
        """Counts what no more lines will add to."""
        self._close_ended()
        for trail in self.trails if everything else ():
            self._close(trail)
        self._embeddings.settle(math.inf if everything else time.time() - _RETRY_WAIT)
        for trail in self.trails if everything else ():
            trail.give_up()

    def server_restarted(self) -> None:
        self.settle(everything=True)
        self.trails.clear()
        self._counts.clients.clear()
        self._cuts.clear()
        self._saving, self._comparisons = [], Comparisons()
        self._open.clear()

    def _input_too_long(self, event: InputTooLong, at: When) -> None:
        if event.embedding:
            self._embeddings.too_long(at)
        else:
            refused = OpenRequest(Request(at.time), self.trails.for_line(self.trails.generates), at)
            self._counts.lose(refused, Loss.REJECTED)

    # Lines of a runner that has not yet named the task

    def _busy(self, event: SlotBusy, _: When) -> None:
        self.trails.names_busy_slots = True
        if event.task and len(same := self._open.get(event.task, [])) == 1:
            same[0].trail.current.expected = True

    def _slot_reused(self, event: SlotReused, _: When) -> None:
        self._reused = [*self._reused[:1], event.last_used]

    def _cache_changed(self, event: PromptCacheState, at: When) -> None:
        self.largest_cache = max(self.largest_cache, event.size * at.listed)
        saving, self._saving = set(self._saving), []
        fitting = self.trails.fitting(
            lambda runner: has_total(runner, event.n_ctx) and self.trails.generates(runner)
        )
        saver = next(iter(saving)) if len(saving) == 1 else None
        if len(fitting) == 1 and not self.trails.incomplete:
            saver = self.trails.of(fitting[0])
        if saver:
            saver.current.prompt_cache = event
            saver.current.publish()

    # Lines of a task

    def _began(self, event: PromptBegan, at: When) -> None:
        self._close_ended()
        # Of two such lines, nothing tells which is this task's.
        reused, self._reused = self._reused, []
        trail = self.trails.for_task(event, reused[0] if len(reused) == 1 else None)
        embedding = event.embedding and not (trail.runner and self.trails.embeds(trail.runner) is False)
        request = Request(at.time, None, event.cells, event.tokens, event.tokens, embedding=embedding)
        began = OpenRequest(request, trail, at, event.task)
        self._counts.clients.began()
        self._saving = []
        if embedding:
            self._embeddings.began(began)
        else:
            self._prompt_began(began)
        self._counts.doubt(began, at.time)
        if not event.task:
            self._counts.add(began)
            return
        if stale := trail.running.get(event.task[0]):
            self._finish(stale, None)  # The line that ended it was lost.
        trail.running[event.task[0]] = began
        self._open.setdefault(event.task, []).append(began)
        if len(self._open) > _MAX_OPEN:
            self._finish(next(iter(self._open.values()))[0], None)

    def _close_ended(self) -> None:
        for trail in self.trails.drop_ended():
            self._close(trail)
            trail.suspects = {}  # Nothing will name it now, so a late count must not wait.

    def _prompt_began(self, began: OpenRequest) -> None:
        self._cuts.task_began(began)
        trail, tokens = began.trail.current, began.request.kept or 0
        shared = self._comparisons.take(tokens, trail.lengths)
        shortened = began.task and trail.chats.begin(
            began.task[0], tokens, began.request.context or 0, shared
        )
        if shortened and Loss.HISTORY_DROPPED not in began.request.losses:
            self._counts.infer_dropped_history(began)

    def _find(self, task: Task | None, fits: Callable[[OpenRequest], object]) -> OpenRequest | None:
        same = self._open.get(task, ()) if task else ()
        return same[0] if len(same) == 1 else next((each for each in reversed(same) if fits(each)), None)

    def _batch_began(self, event: BatchBegan, _: When) -> None:
        if running := self._find(event.task, lambda each: event.done < (each.request.kept or 0)):
            if not running.batches:
                running.set(cached=event.done)
            running.batches += 1

    def _checkpoint(self, event: Checkpoint, _: When) -> None:
        if event.task and (running := self._find(event.task, lambda each: True)):
            running.trail.current.note_checkpoint(event.task[0], event)

    def _timings_follow(self, event: TimingsFollow, _: When) -> None:
        self._timed_task = event.task

    def _timed(self, event: Timing, at: When) -> None:
        task = event.task or self._timed_task

        def fits(each: OpenRequest) -> bool:
            if event.prefill:
                return not each.timed and event.tokens + each.request.cached == each.request.kept
            return each.timed and not each.request.generation_seconds

        running = self._find(task, fits) or self._joined_late(task, at)
        running.timed, running.trail.current.embeds = True, False
        if event.prefill:
            cached = max((running.request.kept or 0) - event.tokens, 0)
            running.set(evaluated=event.tokens, cached=cached, prefill_seconds=event.seconds, embedding=False)
        else:
            running.set(generated=event.tokens, generation_seconds=event.seconds)
        if not task:
            self._counts.add(running)

    def _joined_late(self, task: Task | None, at: When, cells: int | None = None) -> OpenRequest:
        """For a task whose first lines are not in the log."""
        trail = self.trails.for_line(lambda runner: has_slot(runner, cells) and self.trails.generates(runner))
        running = OpenRequest(Request(at.time, context=cells), trail, at, task)
        if task:
            remember(self._open, task, [*self._open.get(task, ())[-3:], running], _MAX_OPEN)
        return running

    def _shifted(self, event: ContextShifted, at: When) -> None:
        running = self._find(event.task, lambda each: each.request.context == event.cells)
        running = running or self._joined_late(event.task, at, event.cells)
        running.discarded += event.discarded
        self._counts.lose(running, Loss.CONTEXT_SHIFTED, at)

    def _rejected(self, event: PromptRejected, at: When) -> None:
        same_number = (o for task, same in self._open.items() if task[1] == event.task_number for o in same)
        running = next((each for each in same_number if each.request.kept == event.tokens), None)
        if not running:
            trail = self.trails.for_line(lambda runner: has_slot(runner, event.cells))
            running = OpenRequest(Request(at.time, None, event.cells, event.tokens), trail, at)
        running.refused, running.limit = True, event.batch
        if not running.request.embedding:
            self._counts.lose(running, Loss.REJECTED_BY_BATCH if event.batch else Loss.REJECTED)

    def _ended(self, event: PromptEnded, at: When) -> None:
        running = self._find(event.task, lambda each: each.timed) or self._find(event.task, lambda each: True)
        if not running and not event.truncated:
            return
        running = running or self._joined_late(event.task, at)
        if event.truncated and not running.refused and Loss.CONTEXT_SHIFTED not in running.request.losses:
            running.set(context=running.request.context or (event.tokens and event.tokens + 1))
            self._counts.lose(running, Loss.REPLY_STOPPED, at)
        self._finish(running, event.tokens)
        trail = running.trail.current
        self._counts.doubt(running, at.time, ended=not trail.running)
        for runner in filter(None, [trail.runner] if trail.runner else trail.suspects):
            runner.last_answer = at.time

    def _mlx_prompt(self, event: MlxPrompt, at: When) -> None:
        tokens, cached = event
        request = Request(at.time, None, None, tokens, tokens, cached, max(tokens - cached, 0))
        began = OpenRequest(
            request, self.trails.for_line(lambda runner: runner.facts.engine is Engine.MLX), at
        )
        self._counts.doubt(began, at.time)
        self._counts.add(began)

    def _finish(self, running: OpenRequest, left: int | None) -> None:
        """`left` are the tokens in the slot, which tell of a task that has no timings."""
        request, task, trail = running.request, running.task, running.trail.current
        assert task
        if same := [each for each in self._open.pop(task, ()) if each is not running]:
            self._open[task] = same
        if not running.timed and not running.refused and left is not None and request.kept:
            generated = 0 if request.embedding else max(left + running.discarded + 1 - request.kept, 0)
            evaluated = max(min(left + running.discarded, request.kept) - request.cached, 0)
            running.set(evaluated=evaluated, generated=generated)
        if trail.running.get(task[0]) is running:
            trail.end(task, running, left)
        if request.embedding:
            self._embeddings.ended(running)
        else:
            self._counts.add(running)

    def _close(self, trail: Trail) -> None:
        for running in list(trail.running.values()):
            self._finish(running, None)
        trail.give_up()
