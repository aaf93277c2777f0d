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


class PromptRejected(NamedTuple):
    tokens: int
    cells: int | None
    task_number: int


class PromptBegan(NamedTuple):
    tokens: int
    cells: int
    task: Task | None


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


class PromptCacheState(NamedTuple):
    size: int
    limit: float
    n_ctx: int | None


PromptEvent = (
    PromptCut
    | ChatCut
    | ContextShifted
    | PromptRejected
    | PromptBegan
    | Timing
    | TimingsFollow
    | PromptEnded
    | PromptCacheState
)


class Answered(NamedTuple):
    """A line of the access log."""

    route: str
    code: str
    seconds: float
    client: str
