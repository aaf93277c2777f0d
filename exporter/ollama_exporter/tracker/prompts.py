"""Lines about prompts name no model. Each goes to the one model whose context fits it, if only one does."""

from collections import deque
from collections.abc import Callable

from ollama_exporter.records import events as ev
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Count, Cut
from ollama_exporter.records.thresholds import NEARLY_FULL
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.load import Load
from ollama_exporter.tracker.loads import Loads
from ollama_exporter.tracker.moment import Moment

_PADDING = 256
_MAX_TASKS = 1024


def needed_context(prompt: int, trained: int | None) -> int:
    """The next power of two, which leaves room for a reply, or the trained length if that is enough."""
    needed = 1 << prompt.bit_length()
    return min(needed, trained) if trained and trained > prompt else needed


class Prompts:
    def __init__(self, moment: Moment, ledger: Ledger, loads: Loads, remembered: int) -> None:
        self._moment, self._ledger, self._loads = moment, ledger, loads
        # Task numbers restart in each runner, so two runners can have the same one open.
        self._tasks: dict[ev.Task | None, list[Load | None]] = {}
        self._timed_task: ev.Task | None = None
        self.cuts: deque[tuple[Cut, Load | None]] = deque(maxlen=remembered)
        self.seen: set[type] = set()
        self.largest_cache = 0

    def apply(self, event: ev.PromptEvent) -> None:
        self.seen.add(type(event))
        match event:
            case ev.Timing():
                self._timed(event)
            case ev.PromptBegan():
                self._began(event)
            case ev.TimingsFollow(task):
                self._timed_task = task
            case ev.PromptEnded(task):
                self._ended(task)
            case ev.PromptCacheState(size, limit, n_ctx):
                self.largest_cache = max(self.largest_cache, size)
                if load := self._only(lambda load: _has_total(load, n_ctx)):
                    load.prompt_cache = size
                    load.facts = load.facts._replace(prompt_cache_limit=limit)
            case ev.PromptCut():
                self._cut(event)
            case ev.ChatCut():
                tally = self._ledger.of(load := self._only(lambda load: not load.embedding))
                tally.chat_cut(self._moment.time)
                self._record(load, Count.CHAT_CUTS, Trouble.CHAT_CUT)
            case ev.ContextShifted(cells, task):
                load = self._of_task(task) or self._only(lambda m: not m.embedding and _has_slot(m, cells))
                self._record(load, Count.SHIFTS, Trouble.SHIFT, cells=cells)
            case ev.PromptRejected(tokens, cells, number):
                task = next((task for task in reversed(self._tasks) if task and task[1] == number), None)
                load = self._only(lambda load: _has_slot(load, cells)) or self._of_task(task)
                self._record(load, Count.REJECTED, Trouble.REJECTED, tokens, cells)

    def server_restarted(self) -> None:
        self._tasks.clear()

    def _only(self, fits: Callable[[Load], bool]) -> Load | None:
        fitting = [load for load in self._loads.resident.values() if fits(load)]
        # A poll can see a model go before its last lines have been read.
        fitting = [load for load in fitting if load.gone_at is None] or fitting
        if not fitting and (loading := self._loads.loading) and fits(loading):
            return loading  # The line that ends its load was lost.
        return fitting[0] if len(fitting) == 1 else None

    def _of_task(self, task: ev.Task | None) -> Load | None:
        owners = self._tasks.get(task) if task else None
        return owners[0] if owners and len(owners) == 1 else None

    def _record(
        self, load: Load | None, count: Count, trouble: Trouble, tokens: int = 0, cells: int | None = None
    ) -> None:
        tally = self._ledger.of(load)
        self._ledger.count(tally, count)
        self._ledger.note(tally, trouble, tokens, (load and load.facts.context) or cells)

    def _began(self, prompt: ev.PromptBegan) -> None:
        load = self._only(lambda load: _has_slot(load, prompt.cells))
        resident = self._loads.resident.values()
        others = [
            other for other in self._tasks.get(prompt.task, ()) if other is not load and other in resident
        ]
        remember(self._tasks, prompt.task, [*others, load], _MAX_TASKS)
        context = (load and load.facts.context) or prompt.cells
        if not context or (load and load.embedding):
            return
        tally, fill = self._ledger.of(load), prompt.tokens / context
        if self._moment.counted:
            tally.filling().add(fill)
        if NEARLY_FULL < fill <= 1:
            self._ledger.note(tally, Trouble.NEARLY_FULL, prompt.tokens, context)

    def _timed(self, timing: ev.Timing) -> None:
        if not self._moment.counted:
            return
        load = self._of_task(timing.task or self._timed_task) or self._only(lambda load: not load.embedding)
        counts = self._ledger.of(load).counts
        counts[Count.PROMPT_TOKENS if timing.prefill else Count.GENERATED_TOKENS] += timing.tokens
        counts[Count.PREFILL_SECONDS if timing.prefill else Count.GENERATION_SECONDS] += timing.seconds

    def _ended(self, task: ev.Task | None) -> None:
        owners = self._tasks.pop(task, [None])
        for load in self._loads.resident.values() if None in owners else filter(None, owners):
            load.last_answer = self._moment.time

    def _cut(self, event: ev.PromptCut) -> None:
        load = self._only(lambda load: _cuts_at(load, event))
        context = (load and load.facts.context) or _context_behind(event)
        trained = load.facts.trained_context if load else None
        needed = needed_context(event.prompt, trained) if event.prompt else None
        cut = Cut(self._moment.time, None, event.prompt, event.kept, context, needed)
        self.cuts.append((cut, load))
        tally = self._ledger.of(load)
        tally.cut(cut)
        self._record(load, Count.CUTS, Trouble.CUT, event.prompt or 0, context)
        if event.prompt and event.kept:
            self._ledger.count(tally, Count.DROPPED_TOKENS, event.prompt - event.kept)


def _padded(context: int) -> int:
    return -(-context // _PADDING) * _PADDING


def _has_slot(load: Load, cells: int | None) -> bool:
    context = load.facts.context
    if not cells or not context:
        return True
    if load.facts.engine is Engine.LLAMA_SERVER:
        return cells in (context, load.facts.slot_cells, _padded(context))
    return cells == context or (load.facts.engine is None and cells == _padded(context))


def _has_total(load: Load, n_ctx: int | None) -> bool:
    context, slots = load.facts.context, load.facts.parallel
    return not (n_ctx and context and slots) or n_ctx == (load.facts.n_ctx or _padded(context) * slots)


def _cuts_at(load: Load, cut: ev.PromptCut) -> bool:
    context, runner = load.facts.context, load.facts.engine
    if not context or not cut.limit:
        return True
    # llama-server's Ollama keeps one token less than the context, and from 0.30.9 about half of it.
    keeps = range(6) if cut.keep is None else [cut.keep]
    by_llama_server = cut.limit == context - 1 or any(
        cut.limit == context - (context - k) // 2 for k in keeps
    )
    if runner is Engine.LLAMA_SERVER:
        return by_llama_server
    return cut.limit == context or (runner is None and by_llama_server)


def _context_behind(cut: ev.PromptCut) -> int | None:
    """For a cut that fits no known model: contexts are nearly always multiples of 256."""
    if not cut.limit:
        return None
    doubled = 2 * cut.limit - (cut.keep or 0)
    guesses = (cut.limit, cut.limit + 1, doubled, doubled - 1)
    return next((guess for guess in guesses if guess > 0 and guess % _PADDING == 0), None)
