"""A request: one task on a runner."""

from enum import StrEnum, auto
from typing import NamedTuple


class Loss(StrEnum):
    """The ways in which a request loses text. Each has its own evidence and its own remedy."""

    PROMPT_CUT = auto()
    HISTORY_DROPPED = auto()
    HISTORY_INFERRED = auto()
    EMBEDDING_CUT_TO_BATCH = auto()
    EMBEDDING_CUT_TO_CONTEXT = auto()
    REPLY_STOPPED = auto()
    CONTEXT_SHIFTED = auto()
    REJECTED = auto()
    REJECTED_BY_BATCH = auto()


# Nothing shows how much these lost, only that the context was too small.
_UNMEASURED = {Loss.HISTORY_DROPPED, Loss.HISTORY_INFERRED, Loss.EMBEDDING_CUT_TO_CONTEXT, Loss.REPLY_STOPPED}


class Request(NamedTuple):
    """None is unknown."""

    time: float | None
    model: str | None = None
    context: int | None = None  # in force at the time
    sent: int | None = None  # prompt tokens before any cut
    kept: int | None = None  # those that the runner was given
    cached: int = 0  # those of them that it had already
    evaluated: int = 0
    generated: int = 0
    prefill_seconds: float = 0
    generation_seconds: float = 0
    embedding: bool = False
    losses: frozenset[Loss] = frozenset()
    client: str | None = None
    weights: str | None = None  # which stand in for a model that has no name

    @property
    def is_unmeasured(self) -> bool:
        return not _UNMEASURED.isdisjoint(self.losses)

    @property
    def needed_tokens(self) -> int:
        """The prompt before any cut, and the reply. One that is unmeasured needed at least this."""
        return max((self.sent or 0) + self.generated, (self.context or 0) + 1 if self.is_unmeasured else 0)


class Traffic(NamedTuple):
    """The tokens of context that a model's requests needed."""

    requests: int
    p50: int
    p99: int
    most: int
    unmeasured: int  # requests that needed more than their context, by an unknown amount

    @property
    def context(self) -> int:
        """The power of two that holds 99% of them."""
        return max(1 << (self.p99 - 1).bit_length(), 256)

    @property
    def is_lower_bound(self) -> bool:
        return self.unmeasured > self.requests / 100
