"""Whether a killed process was Ollama's."""

import re
from enum import Enum, auto

from ollama_exporter.records.events.kills import ProcessKilled
from ollama_exporter.records.readings import ProcessReading
from ollama_exporter.tracker.bounded import remember

_SHARED_NAMES = ("llama-server", "llama-quantize")  # Most processes so named are not Ollama's.
_CONTAINER = re.compile(r"docker|containerd|kubepods|libpod|crio|lxc")
_USUAL_UNITS = re.compile(r"(?:ollama(?:@.*|[-_]?(?:gpu)?\d+)?|snap\.ollama\..*)\.service")
_ABOVE_NAMESPACE = re.compile(r"^(?:/\.\.)+")
_FIRST_LOGIN_UID = 1000
_UNMAPPED_UID = 65534  # Under PrivateUsers=, /proc shows every other user as this one.
_REMEMBERED = 1024


def has_ollamas_name(comm: str) -> bool:
    return comm in ("ollama", "ollama_llama_se", "ollama-mlx", *_SHARED_NAMES) or comm.startswith(".ollama")


class Verdict(Enum):
    OURS = auto()
    PRESUMED = auto()
    OTHER = auto()


class Victims:
    def __init__(self, unit: str, saved_log: bool) -> None:
        """Whoever hands in a saved log says that it is about Ollama, so there less proof will do."""
        self.unit: str | None = unit
        self._saved_log = saved_log
        self._pids: dict[int, None] = {}
        self._cgroups: dict[str, None] = {}
        self._uids: dict[int, None] = {}
        self._known_since = 0.0

    def runs_as(self, uid: int) -> None:
        remember(self._uids, uid, None, _REMEMBERED)

    def observe(self, processes: ProcessReading) -> None:
        for process in filter(None, (*processes.runners, processes.server)):
            remember(self._pids, process.pid, None, _REMEMBERED)
        if server := processes.server:
            self._known_since = self._known_since or server.started
            if server.uid != _UNMAPPED_UID:
                self.runs_as(server.uid)
            # Inside a cgroup namespace, only the end of the path that the kernel logs is seen.
            if cgroup := _ABOVE_NAMESPACE.sub("", server.cgroup).rstrip("/"):
                remember(self._cgroups, cgroup, None, _REMEMBERED)

    def holds_ollama(self, unit_or_cgroup: str) -> bool:
        parts = unit_or_cgroup.split("/")
        return self.unit in parts or (self._saved_log and any(map(_USUAL_UNITS.fullmatch, parts)))

    def is_above_ollama(self, cgroup: str) -> bool:
        return any(f"{own}/".startswith(f"{cgroup}/") for own in self._cgroups)

    def judge(self, victim: ProcessKilled, when: float | None, loading: bool) -> Verdict:
        if victim.cgroup and self.holds_ollama(victim.cgroup):
            return Verdict.OURS
        if not has_ollamas_name(victim.comm):
            return Verdict.OTHER
        if victim.pid in self._pids:
            return Verdict.OURS
        if victim.uid is not None and self._uids and victim.uid not in self._uids:
            return Verdict.OTHER
        if victim.cgroup and self._cgroups:
            if victim.cgroup.endswith(tuple(self._cgroups)):
                return Verdict.OURS
            # A container gets a new cgroup when it restarts, so an earlier server's is not known.
            contained = _CONTAINER.search(victim.cgroup) and any(map(_CONTAINER.search, self._cgroups))
            if not (contained and when and when < self._known_since):
                return Verdict.OTHER
        in_another_service = victim.cgroup and victim.cgroup.endswith(".service")
        if victim.comm not in _SHARED_NAMES:
            return Verdict.OTHER if in_another_service and not self._saved_log else Verdict.OURS
        if in_another_service:
            return Verdict.OTHER
        # Root runs every container's llama-server, but a service account runs only its own.
        if victim.uid and victim.uid in self._uids and victim.uid < _FIRST_LOGIN_UID:
            return Verdict.OURS
        as_a_service = (
            _CONTAINER.search(victim.cgroup) if victim.cgroup else (victim.uid or 0) < _FIRST_LOGIN_UID
        )
        return Verdict.PRESUMED if loading or (self._saved_log and as_a_service) else Verdict.OTHER
