"""What the findings need, and the changes that the advice makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Command(Enum):
    STATUS = auto()
    RESTART = auto()
    CHECK_DRIVER = auto()
    STOP_MODEL = auto()
    END_PROCESS = auto()
    SHOW_LOG = auto()
    SHOW_KERNEL_LOG = auto()
    SHOW_PROCESSES = auto()
    PLAN = auto()


@dataclass(frozen=True)
class MoreContext:
    model: str | None
    tokens: int  # It needs more than this. 0 is unknown.
    context: int | None  # that which was too small


@dataclass(frozen=True)
class LessContext:
    """The model's traffic would be held by a smaller context."""

    model: str
    tokens: int  # the most that it needs
    context: int


@dataclass(frozen=True)
class MoreBatch:
    """An embedding was cut to the batch, which no context cures."""

    model: str | None
    tokens: int
    batch: int


@dataclass(frozen=True)
class LessMemory:
    """At this context the model was killed, swapped, spilled or failed to load."""

    model: str | None
    context: int | None
    under_limit: bool = False  # of a cgroup, which could be raised instead
    on_gpu: bool = False  # It was GPU memory that fell short.


@dataclass(frozen=True)
class GpuHeadroom:
    """A model that had loaded ran out of GPU memory in a request."""

    model: str | None
    context: int | None


@dataclass(frozen=True)
class MoreSlots:
    """Requests were turned away from a full queue."""


@dataclass(frozen=True)
class SmallerPromptCache:
    mib: int  # the most that is safe for each runner
    under_limit: bool = False


@dataclass(frozen=True)
class FewerCheckpoints:
    model: str | None
    under_limit: bool = False


@dataclass(frozen=True)
class OneContext:
    """Clients disagree with each other or, without `lowest`, with the model's own context."""

    model: str | None
    context: int
    lowest: int | None = None


@dataclass(frozen=True)
class ServerVariable:
    advice: str
    name: str
    value: str | int


@dataclass(frozen=True)
class Step:
    """Something to do that changes no setting."""

    advice: str
    command: Command | None = None
    operand: str | None = None


Need = (
    MoreContext
    | LessContext
    | MoreBatch
    | LessMemory
    | GpuHeadroom
    | MoreSlots
    | SmallerPromptCache
    | FewerCheckpoints
    | OneContext
    | ServerVariable
    | Step
)


class Change(NamedTuple):
    advice: str
    commands: str = ""
    outcome: str = ""  # what it holds and costs


class Prescription(NamedTuple):
    """The one set of changes for a server."""

    changes: Mapping[Need, Change]
