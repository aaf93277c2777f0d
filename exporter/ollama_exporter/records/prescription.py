"""What the findings need, and the changes that the advice makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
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


class Place(StrEnum):
    """Where a setting is made. A client's wins over a Modelfile's, and that over the server's."""

    CLIENT = auto()
    MODELFILE = auto()
    SERVER = auto()


class Setting(NamedTuple):
    place: Place
    model: str | None  # None for the server, and for a model that could not be named
    name: str
    value: str | int


class Change(NamedTuple):
    """One need's part of the prescription."""

    advice: str
    commands: str = ""
    outcome: str = ""  # what it holds and costs
    settings: tuple[Setting, ...] = ()
    how: str = ""  # the server takes them, where the commands alone do not say


class Action(NamedTuple):
    """The settings that are made in one place."""

    advice: str
    commands: str
    settings: tuple[Setting, ...]
    cures: tuple[str, ...] = ()  # the names of findings


class Prescription(NamedTuple):
    """The one set of changes for a server."""

    changes: Mapping[Need, Change]
    actions: tuple[Action, ...] = ()  # in the order in which to take them
    cost: int | None = None  # bytes more than now, or fewer if negative
    spare: int | None = None  # what is then left beside the reserve, where memory is tightest
    notes: tuple[str, ...] = ()  # what it leaves uncured, and what is not known

    @property
    def settings(self) -> list[Setting]:
        return [setting for action in self.actions for setting in action.settings]

    def steps(self, change: Change) -> list[int]:
        """The numbers of the actions that carry out a change."""
        wanted = set(change.settings)
        return [n for n, action in enumerate(self.actions, 1) if not wanted.isdisjoint(action.settings)]
