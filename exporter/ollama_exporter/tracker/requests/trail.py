"""The trail that a runner leaves in the log, whose lines name no model.

A runner numbers its tasks from 0, and takes a number for each step of work too. So the size of one task
tells the number of the next. A trail that fits several runners has suspects, and its counts wait until one
is left.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ollama_exporter.records.events.requests import Checkpoint, PromptCacheState, PromptSaved, Task
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.tracker.requests.activity import Doubt
from ollama_exporter.tracker.requests.chats import Chats
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.when import When

Counting = Callable[[RunnerState | None], None]

# How well a new task fits a trail.
IMPOSSIBLE, GAP, POSSIBLE, DRAFTED, CLOSE, EXACT = -9, 0, 1, 2, 3, 4
_EXPECTED = 2  # added when a line has shown that this runner is about to start one
_SLACK = 3  # numbers that go to cancellations, or that lines read out of order hide
_ENDS = itertools.count(1)
_SAVES = 8
_MAX_WAITING = 1000
_MAX_CHECKPOINTS = 1024


@dataclass(eq=False, slots=True)
class OpenRequest:
    """A request while lines can still add to it."""

    request: Request
    trail: "Trail"
    at: When
    task: Task | None = None
    batches: int = 0
    timed: bool = False
    refused: bool = False
    discarded: int = 0  # by context shifts
    limit: int | None = None  # the batch that it exceeded
    earlier: tuple["OpenRequest", ...] = ()  # what Ollama logged of it before the runner had it

    def set(self, **fields: Any) -> None:
        self.request = self.request._replace(**fields)

    def continue_from(self, earlier: "OpenRequest") -> None:
        self.earlier += (earlier,)
        self.set(
            sent=earlier.request.sent or self.request.sent,
            losses=self.request.losses | earlier.request.losses,
        )


class Trail:
    def __init__(
        self, runner: RunnerState | None, suspects: Iterable[RunnerState | None] = (), whole: bool = True
    ) -> None:
        """A suspect of None is a runner whose load is not in the log."""
        self.runner = runner
        # For each, its own trail's `breaks` if it was idle while this one had a task.
        self.suspects: dict[RunnerState | None, int | None] = dict.fromkeys(suspects)
        self.breaks = 0
        self.cells: int | None = None
        self.embeds: bool | None = None
        self.last = -1
        self.next: int | None = 0 if runner and runner.announced and whole else None
        self.expected = False
        self.running: dict[int, OpenRequest] = {}  # by slot
        self.lengths: dict[int, int] = {}  # of the prompt left in each slot
        self.checkpoints: dict[int, dict[int, int]] = {}  # each slot's, as bytes by position
        self.prompt_cache: PromptCacheState | None = None
        self.saves: deque[PromptSaved] = deque(maxlen=_SAVES)
        self.chats = Chats()
        self.released = 0  # its last task's place among all that have ended
        # The runners that it fitted equally, in the order in which their slots were last used.
        self.tied: tuple[RunnerState, ...] = ()
        self.last_used: int | None = None
        self.waiting: list[Counting] = []
        self.waiting_since = 0.0  # on the monotonic clock
        self.doubt: Doubt | None = None
        self.merged_into: Trail | None = None

    @property
    def current(self) -> "Trail":
        return self.merged_into.current if self.merged_into else self

    def fit(self, task: Task, names_busy_slots: bool) -> int:
        """Newer runners name their busy slots before each task. One that has not is not starting this one."""
        slot, number = task
        if number <= self.last - (_SLACK if self.running else 0):
            return IMPOSSIBLE
        if slot in self.running or (self.running and names_busy_slots and not self.expected):
            return GAP
        if self.running or self.next is None:
            return POSSIBLE + _EXPECTED * self.expected
        if self.goes_on_with(task):
            return (EXACT if number == self.next else CLOSE) + _EXPECTED * self.expected
        # With a draft model, one step can give several tokens.
        if number < self.next and self.runner and self.runner.facts.has_draft:
            return DRAFTED + _EXPECTED * self.expected
        may_draft = not self.runner or not self.runner.announced
        return POSSIBLE + _EXPECTED * self.expected if number < self.next and may_draft else GAP

    def expects(self, task: Task) -> bool:
        return not self.running and task[1] == self.next and (self.expected or self.last < 0)

    def goes_on_with(self, task: Task) -> bool:
        return not self.running and self.next is not None and abs(task[1] - self.next) <= _SLACK

    def end(self, task: Task, ended: OpenRequest, left: int | None) -> None:
        slot, number = task
        del self.running[slot]
        steps = max(ended.batches, 1) + max(ended.request.generated - 1, 0)
        self.next = max(self.next or 0, number + 1 + steps)
        self.released = next(_ENDS)
        self.chats.end(slot, left, Loss.CONTEXT_SHIFTED in ended.request.losses)
        if left is not None:
            self.lengths[slot] = left

    def note_checkpoint(self, slot: int, event: Checkpoint) -> None:
        held = self.checkpoints.setdefault(slot, {})
        held.pop(event.tokens, None)
        if event.held:
            # A prompt from the cache brings checkpoints of its own, of which only the number is logged.
            kept = list(held.items())[max(len(held) + 1 - event.held, 0) :]
            unseen = [(-n, event.size) for n in range(len(kept) + 1, min(event.held, _MAX_CHECKPOINTS))]
            self.checkpoints[slot] = dict([*unseen, *kept, (event.tokens, event.size)])
        self.publish()

    def publish(self) -> None:
        """Tells the runner, whose record outlives this trail, what it holds in host memory."""
        if not (runner := self.runner):
            return
        if self.checkpoints:
            runner.checkpoints = sum(sum(held.values()) for held in self.checkpoints.values())
        if state := self.prompt_cache:
            runner.prompt_cache = state.size
            if runner.facts.prompt_cache_limit != state.limit:
                runner.facts = runner.facts._replace(prompt_cache_limit=state.limit)

    def count(self, counting: Counting) -> None:
        """Now, or when its runner is known."""
        trail = self.current
        if trail.runner:
            counting(trail.runner)
            return
        if not trail.waiting:
            trail.waiting_since = time.monotonic()
        trail.waiting.append(counting)
        if len(trail.waiting) > _MAX_WAITING or not any(trail.suspects):
            trail.give_up()

    def give_up(self) -> None:
        """Two runners can serve one name, and then it does not matter which it was."""
        names = {suspect and suspect.name for suspect in self.suspects}
        runner = next(iter(self.suspects)) if len(names) == 1 and None not in names else None
        waiting, self.waiting = self.waiting, []
        for counting in waiting:
            counting(runner)

    def absorb(self, other: "Trail") -> None:
        other.merged_into = self
        if other.last >= 0:
            self.breaks += 1
            self.cells, self.embeds = other.cells, other.embeds
            self.next = max(self.next or 0, other.next or 0)
            self.expected |= other.expected
            self.running |= other.running
            self.lengths = (
                self.lengths | other.lengths if other.last > self.last else other.lengths | self.lengths
            )
            self.last = max(self.last, other.last)
            self.checkpoints |= other.checkpoints
            self.saves += other.saves
            self.chats.absorb(other.chats)
            self.prompt_cache = other.prompt_cache or self.prompt_cache
            self.publish()
        for counting in other.waiting:
            self.count(counting)
        other.waiting = []
