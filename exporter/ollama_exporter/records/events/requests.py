"""What is logged about a request."""

from typing import NamedTuple

Task = tuple[int, int]  # llama-server's slot and task numbers, which restart in each runner


class PromptCut(NamedTuple):
    """A line cut off by a pager can lack its numbers."""

    limit: int | None
    prompt: int | None
    keep: int | None
    kept: int | None


class ChatCut(NamedTuple):
    pass


class ContextShifted(NamedTuple):
    cells: int | None
    task: Task | None
    discarded: int = 0


class PromptRejected(NamedTuple):
    """By llama-server, for its context or its batch. Ollama tries an embedding again, cut to the batch."""

    tokens: int
    cells: int | None
    batch: int | None
    task_number: int


class InputTooLong(NamedTuple):
    """A runner's refusal before 0.30. Ollama tries an embedding again, cut to the context."""

    embedding: bool


class RunnerAsked(NamedTuple):
    """The debug log names the weights as a request gets its runner, and as it gives it back."""

    weights: str
    done: bool


class SlotBusy(NamedTuple):
    """A runner that is choosing a slot for a new task passes over this one."""

    task: Task | None


class SlotReused(NamedTuple):
    last_used: int  # on a clock that all runners of a host share


class SlotCompared(NamedTuple):
    task: Task | None
    shared: int  # tokens with which both the slot's prompt and the new one begin
    tokens: int  # in the new one


class CacheCompared(NamedTuple):
    length: int  # of a prompt in the cache
    shared: int
    share: float  # of the new prompt


class PromptSaved(NamedTuple):
    tokens: int
    size: int


class PromptBegan(NamedTuple):
    tokens: int
    cells: int
    task: Task | None
    embedding: bool


class BatchBegan(NamedTuple):
    task: Task | None
    done: int  # Before a task's first batch, these tokens came from the cache.


class Checkpoint(NamedTuple):
    task: Task | None
    tokens: int
    size: int
    held: int | None  # how many the slot has now, or None when this one is erased


class MlxPrompt(NamedTuple):
    tokens: int
    cached: int


class Timing(NamedTuple):
    prefill: bool
    tokens: int
    seconds: float
    task: Task | None


class TimingsFollow(NamedTuple):
    """Older builds name the task on one line and print its timings on the next."""

    task: Task | None


class PromptEnded(NamedTuple):
    task: Task | None
    tokens: int | None  # left in the slot
    truncated: bool


class PromptCacheState(NamedTuple):
    size: int
    limit: float
    n_ctx: int | None


# What a runner logs of each task. A change to Ollama may hide all of these.
TaskEvent = (
    SlotBusy
    | SlotReused
    | SlotCompared
    | CacheCompared
    | PromptSaved
    | PromptCacheState
    | PromptBegan
    | BatchBegan
    | Checkpoint
    | Timing
    | TimingsFollow
    | PromptEnded
    | MlxPrompt
)
PromptEvent = TaskEvent | PromptCut | ChatCut | ContextShifted | PromptRejected | InputTooLong | RunnerAsked


class Answered(NamedTuple):
    """A line of the access log."""

    route: str
    code: str
    seconds: float
    client: str

    @property
    def reached_a_runner(self) -> bool:
        """Whether it may have, to judge by its status."""
        return self.code in ("200", "400", "499", "500")
