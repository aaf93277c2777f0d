"""What is logged when something goes wrong."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class Reason(StrEnum):
    """Why a runner crashed. Where its lines give several, the first of these is the cause."""

    GPU_MEMORY = auto()
    HOST_MEMORY = auto()
    ILLEGAL_ACCESS = auto()
    GPU_ERROR = auto()
    ASSERTION = auto()
    OTHER = auto()
    KILLED = auto()


class Panic(Enum):
    RECOVERED = auto()  # Go's HTTP server outlives a panic in one request.
    UNCAUGHT = auto()  # It ends a runner or the server.


class ErrorPrinted(NamedTuple):
    """A bare line, which names no process. Its text has nothing that could be a prompt's."""

    reason: Reason
    text: str
    fatal: bool = False  # A runner prints it only as it dies.
    needed: int | None = None  # the bytes that it could not allocate
    panic: Panic | None = None


class RunnerStack(NamedTuple):
    """A frame in a panic's trace, which shows that the panic was a runner's and not the server's."""


class Noticed(Enum):
    """How the server learned of a runner's end."""

    EXIT = auto()  # It says so only if the runner ever printed an error.
    IN_REQUEST = auto()
    AT_NEXT_REQUEST = auto()  # which then loads the model again


class RunnerLost(NamedTuple):
    noticed: Noticed
    reason: Reason | None  # None if an unload or a stop can end a runner in the same way
    text: str
    port: int | None = None
    weights: str | None = None


class ErrorLogged(NamedTuple):
    """An error that ends no process, and that no other rule knows."""

    text: str
    quotes_output: bool = False  # The model's own text follows, line breaks and all.


class ServerStopping(NamedTuple):
    """systemd signals the runners along with the server."""

    unit: str | None  # None where systemd gives only the description of Ollama's unit


class ServerAborted(NamedTuple):
    """systemd saw it die of a fault, or could not start it."""

    unit: str
    status: str


FailureEvent = ErrorPrinted | RunnerStack | RunnerLost | ErrorLogged | ServerStopping | ServerAborted
