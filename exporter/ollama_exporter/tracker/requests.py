"""Lines about prompts name no model. Each goes to the one model whose context fits it, if only one does."""

from collections import deque
from collections.abc import Callable

from ollama_exporter.records.events.requests import (
    ChatCut,
    ContextShifted,
    PromptBegan,
    PromptCacheState,
    PromptCut,
    PromptEnded,
    PromptEvent,
    PromptRejected,
    Task,
    Timing,
    TimingsFollow,
)
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.request import Request
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Count
from ollama_exporter.records.thresholds import NEARLY_FULL
from ollama_exporter.sizing.cache import PADDING, round_up
from ollama_exporter.sizing.fit import needed_context
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.runner import RunnerState
from ollama_exporter.tracker.runners import Runners
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

_MAX_TASKS = 1024


class Requests:
    def __init__(self, tallies: Tallies, runners: Runners, remembered: int) -> None:
        self._tallies, self._runners = tallies, runners
        # Task numbers restart in each runner, so two runners can have the same one open.
        self._tasks: dict[Task | None, list[RunnerState | None]] = {}
        self._timed_task: Task | None = None
        self.cuts: deque[tuple[Request, RunnerState | None]] = deque(maxlen=remembered)
        self.seen: set[type] = set()
        self.largest_cache = 0

    def apply(self, event: PromptEvent, at: When) -> None:
        self.seen.add(type(event))
        match event:
            case Timing():
                self._timed(event, at)
            case PromptBegan():
                self._began(event, at)
            case TimingsFollow(task):
                self._timed_task = task
            case PromptEnded(task):
                self._ended(task, at)
            case PromptCacheState(size, limit, n_ctx):
                self.largest_cache = max(self.largest_cache, size * at.listed)
                if runner := self._only(lambda runner: _has_total(runner, n_ctx)):
                    runner.prompt_cache = size
                    runner.facts = runner.facts._replace(prompt_cache_limit=limit)
            case PromptCut():
                self._cut(event, at)
            case ChatCut():
                tally = self._tallies.of(runner := self._only(lambda runner: not runner.embedding))
                tally.chat_cut(at.time)
                self._record(at, runner, Count.CHAT_CUTS, Trouble.CHAT_CUT)
            case ContextShifted(cells, task):
                runner = self._of_task(task) or self._only(lambda m: not m.embedding and _has_slot(m, cells))
                self._record(at, runner, Count.SHIFTS, Trouble.SHIFT, cells=cells)
            case PromptRejected(tokens, cells, number):
                task = next((task for task in reversed(self._tasks) if task and task[1] == number), None)
                runner = self._only(lambda runner: _has_slot(runner, cells)) or self._of_task(task)
                self._record(at, runner, Count.REJECTED, Trouble.REJECTED, tokens, cells)

    def server_restarted(self) -> None:
        self._tasks.clear()

    def _only(self, fits: Callable[[RunnerState], bool]) -> RunnerState | None:
        fitting = [runner for runner in self._runners.resident.values() if fits(runner)]
        # A poll can see a model go before its last lines have been read.
        fitting = [runner for runner in fitting if runner.gone_at is None] or fitting
        if not fitting and (loading := self._runners.loading) and fits(loading):
            return loading  # The line that ends its load was lost.
        return fitting[0] if len(fitting) == 1 else None

    def _of_task(self, task: Task | None) -> RunnerState | None:
        owners = self._tasks.get(task) if task else None
        return owners[0] if owners and len(owners) == 1 else None

    def _record(
        self,
        at: When,
        runner: RunnerState | None,
        count: Count,
        trouble: Trouble,
        tokens: int = 0,
        cells: int | None = None,
    ) -> None:
        tally = self._tallies.of(runner)
        tally.counts[count] += at.counted
        self._tallies.note(tally, trouble, at.time, tokens, (runner and runner.facts.context) or cells)

    def _began(self, prompt: PromptBegan, at: When) -> None:
        runner = self._only(lambda runner: _has_slot(runner, prompt.cells))
        resident = self._runners.resident.values()
        others = [
            other for other in self._tasks.get(prompt.task, ()) if other is not runner and other in resident
        ]
        remember(self._tasks, prompt.task, [*others, runner], _MAX_TASKS)
        context = (runner and runner.facts.context) or prompt.cells
        if not context or (runner and runner.embedding):
            return
        tally, fill = self._tallies.of(runner), prompt.tokens / context
        if at.counted:
            tally.filling().add(fill)
        if NEARLY_FULL < fill <= 1:
            self._tallies.note(tally, Trouble.NEARLY_FULL, at.time, prompt.tokens, context)

    def _timed(self, timing: Timing, at: When) -> None:
        if not at.counted:
            return
        runner = self._of_task(timing.task or self._timed_task) or self._only(
            lambda runner: not runner.embedding
        )
        counts = self._tallies.of(runner).counts
        counts[Count.PROMPT_TOKENS if timing.prefill else Count.GENERATED_TOKENS] += timing.tokens
        counts[Count.PREFILL_SECONDS if timing.prefill else Count.GENERATION_SECONDS] += timing.seconds

    def _ended(self, task: Task | None, at: When) -> None:
        owners = self._tasks.pop(task, [None])
        for runner in self._runners.resident.values() if None in owners else filter(None, owners):
            runner.last_answer = at.time

    def _cut(self, event: PromptCut, at: When) -> None:
        runner = self._only(lambda runner: _cuts_at(runner, event))
        context = (runner and runner.facts.context) or _context_behind(event)
        trained = runner.facts.trained_context if runner else None
        needed = needed_context(event.prompt, trained) if event.prompt else None
        cut = Request(at.time, None, context, event.prompt, event.kept, needed)
        if at.listed:
            self.cuts.append((cut, runner))
        tally = self._tallies.of(runner)
        tally.cut(cut)
        self._record(at, runner, Count.CUTS, Trouble.CUT, event.prompt or 0, context)
        if event.prompt and event.kept and at.counted:
            tally.counts[Count.DROPPED_TOKENS] += event.prompt - event.kept


def _has_slot(runner: RunnerState, cells: int | None) -> bool:
    context = runner.facts.context
    if not cells or not context:
        return True
    if runner.facts.engine is Engine.LLAMA_SERVER:
        return cells in (context, runner.facts.slot_cells, round_up(context, PADDING))
    return cells == context or (runner.facts.engine is None and cells == round_up(context, PADDING))


def _has_total(runner: RunnerState, n_ctx: int | None) -> bool:
    context, slots = runner.facts.context, runner.facts.parallel
    return not (n_ctx and context and slots) or n_ctx == (
        runner.facts.n_ctx or round_up(context, PADDING) * slots
    )


def _cuts_at(runner: RunnerState, cut: PromptCut) -> bool:
    context, engine = runner.facts.context, runner.facts.engine
    if not context or not cut.limit:
        return True
    # llama-server's Ollama keeps one token less than the context, and from 0.30.9 about half of it.
    keeps = range(6) if cut.keep is None else [cut.keep]
    by_llama_server = cut.limit == context - 1 or any(
        cut.limit == context - (context - k) // 2 for k in keeps
    )
    if engine is Engine.LLAMA_SERVER:
        return by_llama_server
    return cut.limit == context or (engine is None and by_llama_server)


def _context_behind(cut: PromptCut) -> int | None:
    """For a cut that fits no known model: contexts are nearly always multiples of 256."""
    if not cut.limit:
        return None
    doubled = 2 * cut.limit - (cut.keep or 0)
    guesses = (cut.limit, cut.limit + 1, doubled, doubled - 1)
    return next((guess for guess in guesses if guess > 0 and guess % PADDING == 0), None)
