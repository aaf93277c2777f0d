"""A request: one task on a runner."""

from typing import NamedTuple


class Request(NamedTuple):
    """None is unknown."""

    time: float | None
    model: str | None
    context: int | None
    sent: int | None  # prompt tokens, before any cut
    kept: int | None
    needed: int | None  # the context that would have held it
