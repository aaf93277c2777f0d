"""How a server is run, which decides how its settings are changed."""

from enum import StrEnum, auto
from typing import NamedTuple


class Manager(StrEnum):
    SYSTEM_UNIT = auto()
    USER_UNIT = auto()
    DOCKER = auto()
    COMPOSE = auto()
    PODMAN = auto()
    KUBERNETES = auto()
    SHELL = auto()
    MACOS = auto()
    HOMEBREW = auto()
    WINDOWS = auto()
    UNKNOWN = auto()


class Hosting(NamedTuple):
    manager: Manager = Manager.UNKNOWN
    name: str | None = None  # of the unit, container, Compose service or pod


APPS = (Manager.MACOS, Manager.WINDOWS)  # Their slider sets the context, over OLLAMA_CONTEXT_LENGTH.
