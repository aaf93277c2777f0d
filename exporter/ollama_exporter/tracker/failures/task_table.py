"""The kernel's list of processes, which comes with each of its OOM reports."""

from typing import NamedTuple

from ollama_exporter.records.events.kills import Holder, ProcessKilled, TaskListed
from ollama_exporter.records.units import KIB
from ollama_exporter.tracker.failures.victims import has_ollamas_name

_MAX_OLLAMAS = 256
_USUAL_PAGE = 4 * KIB


class Place(NamedTuple):
    """A victim's place among its server's runners, the oldest first."""

    number: int
    runners: int


class TaskTable:
    def __init__(self) -> None:
        self._ollamas: list[TaskListed] = []
        self._largest: TaskListed | None = None

    def add(self, task: TaskListed) -> None:
        if has_ollamas_name(task.comm):
            self._ollamas = [*self._ollamas[1 - _MAX_OLLAMAS :], task]
        elif not self._largest or task.pages > self._largest.pages:
            self._largest = task

    def largest_other(self, victim: ProcessKilled) -> Holder | None:
        own, other = self._row(victim), self._largest
        if not own or not other:
            return None
        # The table counts pages, whose size shows where the victim's size is also given in kB.
        ratio = (victim.virtual_size or 0) / max(own.virtual_pages, 1)
        page = round(ratio) * KIB if round(ratio) in (16, 64) else _USUAL_PAGE
        return Holder(other.pid, other.comm, other.pages * page)

    def place(self, victim: ProcessKilled) -> Place | None:
        if not (own := self._row(victim)):
            return None
        # Tasks are listed in the order of their start, so a server comes before runners of its name.
        alike = [task for task in self._ollamas if (task.uid, task.comm) == (own.uid, own.comm)]
        runners = alike[1:] if own.comm in ("ollama", ".ollama-wrapped") else alike
        return Place(runners.index(own), len(runners)) if own in runners else None

    def _row(self, victim: ProcessKilled) -> TaskListed | None:
        return next((task for task in self._ollamas if task.pid == victim.pid), None)
