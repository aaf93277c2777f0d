"""What the kernel, systemd and earlyoom log about a kill."""

from enum import StrEnum, auto
from typing import NamedTuple


class Killer(StrEnum):
    KERNEL = auto()
    CGROUP = auto()
    OOMD = auto()
    EARLYOOM = auto()


class OomReportBegan(NamedTuple):
    killer: Killer | None


class ProcessKilled(NamedTuple):
    """The kernel names a victim twice: in a summary, which has the cgroup, and as it kills."""

    pid: int
    comm: str
    killer: Killer | None
    uid: int | None = None
    cgroup: str | None = None
    virtual_size: int | None = None
    resident: int | None = None


class TaskListed(NamedTuple):
    """A row of the table in the kernel's report."""

    pid: int
    uid: int
    comm: str
    virtual_pages: int
    pages: int  # resident or in swap


class Holder(NamedTuple):
    pid: int
    comm: str
    size: int


class GroupDoomed(NamedTuple):
    cgroup: str


class UnitKilled(NamedTuple):
    """systemd or systemd-oomd reports a kill in a unit, without naming a process."""

    unit: str
    killer: Killer
    by_systemd: bool


class UnitFailed(NamedTuple):
    unit: str


KillEvent = OomReportBegan | TaskListed | ProcessKilled | GroupDoomed | UnitKilled | UnitFailed
