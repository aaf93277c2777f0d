"""Builds each Request from its lines, and hands it to the counts when its runner is known."""

import math
import time
from collections import deque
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
    Task,
    Timing,
    TimingsFollow,
)
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.records.settings import Engine
from ollama_exporter.tracker.activity import Doubt
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.contexts import context_behind, cuts_at, has_slot, has_total
from ollama_exporter.tracker.counts import RequestCounts
from ollama_exporter.tracker.runner import RunnerState
from ollama_exporter.tracker.runners import Runners
from ollama_exporter.tracker.trail import OpenRequest, Trail
from ollama_exporter.tracker.trails import Trails
from ollama_exporter.tracker.when import When

_MAX_OPEN = 256
_MAX_COMPARED = 4096
_SPECIAL_TOKENS = 4  # by which an input that was cut to a limit can fall short of it
_RETRY_WAIT = 5.0
_LOG_DELAY = 2.5  # seconds by which a line without a time of its own may be older than it seems


class Requests:
    def __init__(self, counts: RequestCounts, runners: Runners) -> None:
        self._counts = counts
        self.trails = Trails(runners)
        # Task numbers restart in each runner, so two runners can have the same one open.
        self._open: dict[Task, list[OpenRequest]] = {}
        self._timed_task: Task | None = None
        self._cuts: list[OpenRequest] = []  # whose task has not begun
        self._dropped: list[OpenRequest] = []  # chats that the debug log says were shortened, likewise
        self._too_long: list[tuple[Trail, When]] = []  # embeddings whose access line will tell what happened
        self._refusing = False
        self._compared: deque[SlotCompared | CacheCompared] = deque(maxlen=_MAX_COMPARED)
        self._saving: list[Trail | None] = []
        self.seen: set[type] = set()
        self.largest_cache = 0
        self.doubts = 0  # grows when a poll could name a request's runner
        self._handlers: dict[type, Callable[[Any, When], None]] = {
            SlotBusy: self._busy,
            SlotCompared: lambda event, at: self._compared.append(event),
            CacheCompared: lambda event, at: self._compared.append(event),
            PromptSaved: lambda event, at: self._saving.append(self.trails.saved(event)),
            PromptCacheState: self._cache_changed,
            PromptBegan: self._began,
            BatchBegan: self._batch_began,
            Checkpoint: self._checkpoint,
            Timing: self._timed,
            TimingsFollow: self._timings_follow,
            PromptEnded: self._ended,
            MlxPrompt: self._mlx_prompt,
            PromptCut: self._cut,
            ChatCut: self._chat_cut,
            ContextShifted: self._shifted,
            PromptRejected: self._rejected,
            InputTooLong: self._input_too_long,
            RunnerAsked: lambda event, at: self.trails.asked(event),
        }

    def apply(self, event: PromptEvent, at: When) -> None:
        self.seen.add(type(event))
        self._handlers[type(event)](event, at)

    def answered(self, line: Answered, at: When) -> None:
        """The access line of an inference request."""
        self.trails.answered()
        self._counts.clients.began()  # What ends now must not get the address of the line before.
        if line.route in routes.GENERATING:
            # Before 0.30 no task follows a cut, and this line is all there is of its end.
            for each in (*self._cuts, *self._dropped):
                if not each.task and not each.timed and PromptBegan not in self.seen:
                    each.timed = True
                    self._counts.await_client(each)
        else:
            self._embedding_answered(line.code == "200")
        self._counts.clients.answered(line)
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
        for trail in self.trails:
            if everything:
                self._close(trail)
            elif not trail.running:
                self._refuse(trail, before=time.time() - _RETRY_WAIT)

    def server_restarted(self) -> None:
        self.settle(everything=True)
        self.trails.clear()
        self._counts.clients.clear()
        self._cuts, self._dropped, self._too_long, self._saving = [], [], [], []
        self._open.clear()
        self._compared.clear()

    # Lines that Ollama logs before the runner has the request

    def _cut(self, event: PromptCut, at: When) -> None:
        trail = self.trails.for_line(lambda runner: cuts_at(runner, event, self.trails.embeds(runner)))
        request = Request(at.time, context=context_behind(event), sent=event.prompt, kept=event.kept)
        cut = OpenRequest(request, trail, at)
        self._cuts = [*self._cuts[1 - _MAX_OPEN :], cut]
        self._lose(cut, Loss.PROMPT_CUT)

    def _chat_cut(self, _: ChatCut, at: When) -> None:
        chat = OpenRequest(Request(at.time), self.trails.for_line(self._generates), at)
        self._dropped = [*self._dropped[1 - _MAX_OPEN :], chat]
        self._lose(chat, Loss.HISTORY_DROPPED)

    def _input_too_long(self, event: InputTooLong, at: When) -> None:
        if not event.embedding:
            self._lose(
                OpenRequest(Request(at.time), self.trails.for_line(self._generates), at), Loss.REJECTED
            )
            return
        # Without a poll, all that tells an embedder is that it has no cache.
        trail = self.trails.for_line(lambda r: r.embedding if r.info else not r.frozen().cache)
        if not trail.runner and not trail.suspects:
            trail = self.trails.for_line(lambda runner: True)
        earlier = [] if self._refusing else self._too_long[1 - _MAX_OPEN :]
        self._too_long = [*earlier, (trail, at)]
        self._refusing = False

    def _embedding_answered(self, served: bool) -> None:
        """An input that is too long is cut and sent again, unless the client forbade that."""
        if served:
            cut, self._too_long = [] if self._refusing else self._too_long, []
        else:
            # One refusal can be logged twice, so what is left over counts only if more are refused.
            cut, self._too_long, self._refusing = self._too_long[:1], self._too_long[1:], True
            for trail in self.trails:
                self._refuse(trail, before=math.inf)
        for trail, at in cut:
            lost = OpenRequest(Request(at.time, embedding=True), trail, at)
            self._lose(lost, Loss.EMBEDDING_CUT_TO_CONTEXT if served else Loss.REJECTED)
            self._counts.await_client(lost)

    def _generates(self, runner: RunnerState) -> bool:
        return not self.trails.embeds(runner)

    # Lines of a runner that has not yet named the task

    def _busy(self, event: SlotBusy, _: When) -> None:
        self.trails.names_busy_slots = True
        if event.task and len(same := self._open.get(event.task, [])) == 1:
            same[0].trail.current.expected = True

    def _cache_changed(self, event: PromptCacheState, at: When) -> None:
        self.largest_cache = max(self.largest_cache, event.size * at.listed)
        saving, self._saving = set(self._saving), []
        fitting = self.trails.fitting(
            lambda runner: has_total(runner, event.n_ctx) and self._generates(runner)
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
        trail = self.trails.for_task(event)
        request = Request(at.time, None, event.cells, event.tokens, event.tokens, embedding=event.embedding)
        began = OpenRequest(request, trail, at, event.task)
        self._counts.clients.began()
        self._saving = []
        if event.embedding:
            self._embedding_began(began)
        else:
            self._prompt_began(began)
        self._doubt(began, at.time)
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
        tokens = began.request.kept or 0
        cut = next((c for c in reversed(self._cuts) if abs((c.request.kept or -9) - tokens) <= 1), None)
        for earlier, pending in (
            (cut, self._cuts),
            (self._dropped[-1] if self._dropped else None, self._dropped),
        ):
            if earlier and self.trails.join(earlier.trail, began.trail):
                pending.remove(earlier)
                began.continue_from(earlier)
        shared = self._shared_with(began.trail, tokens)
        shortened = began.task and began.trail.chats.begin(
            began.task[0], tokens, began.request.context or 0, shared
        )
        if shortened and Loss.HISTORY_DROPPED not in began.request.losses:
            self._counts.infer_dropped_history(began)

    def _shared_with(self, trail: Trail, tokens: int) -> dict[int, int]:
        """What a new prompt shares with earlier ones, by their length. Other runners' lines lie between."""
        shared, others = {}, []
        for line in self._compared:
            if isinstance(line, CacheCompared) and abs(line.shared / max(tokens, 1) - line.share) < 0.00051:
                shared[line.length] = line.shared
            elif isinstance(line, SlotCompared) and line.tokens == tokens and line.task:
                shared[trail.lengths.get(line.task[0], 0)] = line.shared
            else:
                others.append(line)
        self._compared.clear()
        if any(isinstance(line, SlotCompared) for line in others) and self._open:
            self._compared += others[-_MAX_OPEN:]
        return shared

    def _embedding_began(self, began: OpenRequest) -> None:
        tokens, retries = began.request.kept or 0, began.trail.retries
        if refused := next(
            (r for r in retries if 0 <= (r.limit or tokens) - tokens <= _SPECIAL_TOKENS), None
        ):
            retries.remove(refused)
            began.limit = refused.limit or tokens
            began.set(sent=refused.request.sent)
            self._lose(began, Loss.EMBEDDING_CUT_TO_BATCH)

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
        running.timed = True
        if event.prefill:
            cached = max((running.request.kept or 0) - event.tokens, 0)
            running.set(evaluated=event.tokens, cached=cached, prefill_seconds=event.seconds, embedding=False)
        else:
            running.set(generated=event.tokens, generation_seconds=event.seconds)
        if not task:
            self._counts.add(running)

    def _joined_late(self, task: Task | None, at: When, cells: int | None = None) -> OpenRequest:
        """For a task whose first lines are not in the log."""
        trail = self.trails.for_line(lambda runner: has_slot(runner, cells) and self._generates(runner))
        running = OpenRequest(Request(at.time, context=cells), trail, at, task)
        if task:
            remember(self._open, task, [*self._open.get(task, ())[-3:], running], _MAX_OPEN)
        return running

    def _shifted(self, event: ContextShifted, at: When) -> None:
        running = self._find(event.task, lambda each: each.request.context == event.cells)
        running = running or self._joined_late(event.task, at, event.cells)
        running.discarded += event.discarded
        self._lose(running, Loss.CONTEXT_SHIFTED, at)

    def _rejected(self, event: PromptRejected, at: When) -> None:
        same_number = (o for task, same in self._open.items() if task[1] == event.task_number for o in same)
        running = next((each for each in same_number if each.request.kept == event.tokens), None)
        if not running:
            trail = self.trails.for_line(lambda runner: has_slot(runner, event.cells))
            running = OpenRequest(Request(at.time, None, event.cells, event.tokens), trail, at)
        running.refused, running.limit = True, event.batch
        if running.request.embedding:
            running.trail.current.retries = [*running.trail.current.retries[1 - _MAX_OPEN :], running]
        else:
            self._lose(running, Loss.REJECTED_BY_BATCH if event.batch else Loss.REJECTED)

    def _ended(self, event: PromptEnded, at: When) -> None:
        running = self._find(event.task, lambda each: each.timed) or self._find(event.task, lambda each: True)
        if not running and not event.truncated:
            return
        running = running or self._joined_late(event.task, at)
        if event.truncated and not running.refused and Loss.CONTEXT_SHIFTED not in running.request.losses:
            running.set(context=running.request.context or (event.tokens and event.tokens + 1))
            self._lose(running, Loss.REPLY_STOPPED, at)
        self._finish(running, event.tokens)
        trail = running.trail.current
        self._doubt(running, at.time, ended=not trail.running)
        for runner in filter(None, [trail.runner] if trail.runner else trail.suspects):
            runner.last_answer = at.time

    def _mlx_prompt(self, event: MlxPrompt, at: When) -> None:
        tokens, cached = event
        request = Request(at.time, None, None, tokens, tokens, cached, max(tokens - cached, 0))
        began = OpenRequest(
            request, self.trails.for_line(lambda runner: runner.facts.engine is Engine.MLX), at
        )
        self._doubt(began, at.time)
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
        if request.embedding and running.refused:
            return  # until it is known whether Ollama sends it again
        if request.embedding and request.context:
            context = trail.runner and trail.runner.facts.context
            if (request.sent or 0) >= (context or request.context) - 1:
                running.set(losses=running.request.losses | {Loss.EMBEDDING_CUT_TO_CONTEXT})
                if Loss.EMBEDDING_CUT_TO_BATCH not in request.losses:
                    self._lose(running, Loss.EMBEDDING_CUT_TO_CONTEXT)
        self._counts.add(running)

    def _refuse(self, trail: Trail, before: float) -> None:
        """Embeddings that were not sent again."""
        for refused in [each for each in trail.retries if (each.request.time or 0) < before]:
            trail.retries.remove(refused)
            self._lose(refused, Loss.REJECTED_BY_BATCH if refused.limit else Loss.REJECTED)
            self._counts.add(refused)

    def _close(self, trail: Trail) -> None:
        for running in list(trail.running.values()):
            self._finish(running, None)
        self._refuse(trail, before=math.inf)
        trail.give_up()

    def _lose(self, running: OpenRequest, loss: Loss, at: When | None = None) -> None:
        self._counts.lose(running, loss, at or running.at)
        if not running.task:
            self._doubt(running, running.at.time, exact=True)

    def _doubt(
        self, running: OpenRequest, when: float | None, exact: bool = False, ended: bool = False
    ) -> None:
        """Has the polls look for the runner of a request. The newest of a trail tells the most."""
        trail = running.trail.current
        if not trail.runner and running.at.counted and when:
            self.doubts += not trail.doubt
            since, until = (when, when) if exact else (when - _LOG_DELAY, time.time())
            trail.doubt = Doubt(since, until, running.request.kept, ended)
