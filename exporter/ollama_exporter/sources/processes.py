"""The server's process and its runners. Everything read here is open to an unprivileged user."""

import os
import time
from collections.abc import Hashable
from pathlib import Path

import psutil

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import ProcessReading, RunnerProcess, ServerProcess
from ollama_exporter.sources import procfs
from ollama_exporter.sources.discovery import Census, Suspect, choose_server

CENSUS_EVERY = 6  # polls, when nothing suggests a change

_TICKS = os.sysconf("SC_CLK_TCK")
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _MAJOR_FAULTS, _USER_TIME, _SYSTEM_TIME, _START_TIME = 0, 1, 9, 11, 12, 19
_OWN_VARIABLES = ("OLLAMA_", "LLAMA_ARG_CACHE_RAM", "CUDA_VISIBLE_", "HIP_VISIBLE_", "ROCR_VISIBLE_")


class Processes:
    def __init__(self, procfs_root: Path, port: int, unit: str) -> None:
        psutil.PROCFS_PATH = self._root = str(procfs_root)
        self._port, self._unit = port, unit
        self._census = Census(self._root)
        self._server: ServerProcess | None = None
        self._proven = False
        self._runners: dict[int, Suspect] = {}
        self._born: dict[int, str] = {}  # A PID whose start time changes has been reused.
        self._situation: Hashable = None
        self._polls_to_census = 0

    def read(self, answering: bool, loaded: frozenset[str], situation: Hashable) -> ProcessReading:
        """`loaded` are the weights that the API lists. A new `situation` means that runners may be new."""
        self._polls_to_census -= 1
        changed = (answering, loaded, situation) != self._situation
        self._situation = (answering, loaded, situation)
        if not changed and self._polls_to_census > 0 and (reading := self._measure(strictly=True)):
            return reading
        self._find(answering, loaded, afresh=False)
        commands = " ".join(" ".join(runner.command) for runner in self._runners.values())
        if changed and answering and not (self._server and all(weights in commands for weights in loaded)):
            self._find(answering, loaded, afresh=True)
        return self._measure(strictly=False) or ProcessReading(None, ())

    def _find(self, answering: bool, loaded: frozenset[str], afresh: bool) -> None:
        self._polls_to_census = CENSUS_EVERY
        try:
            self._census.update(afresh)
        except (OSError, IndexError):  # psutil raises the second for a directory with no process
            raise SourceError(f"cannot list the processes in {self._root}; check --path.procfs") from None
        if self._server and not self._stat(self._server.pid):
            self._server, self._proven = None, False
        servers = [pid for pid, suspect in self._census.suspects.items() if suspect.is_server]
        if not self._server or not (self._proven or servers == [self._server.pid]):
            found, self._proven = choose_server(
                self._census, self._root, self._port, self._unit, answering, loaded
            )
            if found:
                self._server = self._describe(found)

        known = {pid for pid in self._runners if self._stat(pid)}
        server = self._server.pid if self._server else None
        self._runners = {
            pid: suspect
            for pid, suspect in self._census.suspects.items()
            if suspect.is_runner and (pid in known or suspect.parent == server or self._is_abandoned(suspect))
        }
        self._born = {pid: born for pid, born in self._born.items() if pid in known or pid == server}

    def _is_abandoned(self, suspect: Suspect) -> bool:
        """A runner of an earlier server, which init has adopted in the cgroup that ours now has."""
        if not self._server or suspect.parent != 1 or suspect.uid != self._server.uid:
            return False
        cgroup = procfs.memory_cgroup(f"{self._root}/{suspect.process.pid}")
        return suspect.has_ollamas_signature and cgroup == self._server.cgroup

    def _describe(self, server: Suspect) -> ServerProcess | None:
        pid, directory = server.process.pid, f"{self._root}/{server.process.pid}"
        try:
            variables = server.process.environ().items()
            environment = {name: value for name, value in variables if name.startswith(_OWN_VARIABLES)}
        except (psutil.Error, OSError):
            environment = None
        self._born.pop(pid, None)
        try:
            started, cgroup = server.process.create_time(), procfs.memory_cgroup(directory)
        except (psutil.Error, OSError):
            return None
        contained = procfs.in_other_network(directory, self._root)
        return ServerProcess(pid, server.uid, started, 0, cgroup, contained, environment)

    def _measure(self, strictly: bool) -> ProcessReading | None:
        """With `strictly`, None as soon as a process has gone."""
        server = self._server
        if server:
            figures = self._figures(server.pid)
            if not figures and strictly:
                return None
            server = server._replace(resident=procfs.number(figures[1], "VmRSS") or 0) if figures else None
        runners = []
        for pid, suspect in self._runners.items():
            if not (figures := self._figures(pid)):
                if strictly:
                    return None
                continue
            stat, status = figures
            runners.append(
                RunnerProcess(
                    pid=pid,
                    command=suspect.command,
                    abandoned=not server or int(stat[_PARENT]) != server.pid,
                    age=time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat[_START_TIME]) / _TICKS,
                    resident=procfs.number(status, "VmRSS") or 0,
                    anonymous=procfs.number(status, "RssAnon") or 0,
                    swap=procfs.number(status, "VmSwap") or 0,
                    major_faults=int(stat[_MAJOR_FAULTS]),
                    cpu_seconds=(int(stat[_USER_TIME]) + int(stat[_SYSTEM_TIME])) / _TICKS,
                )
            )
        return ProcessReading(server, tuple(runners))

    def _figures(self, pid: int) -> tuple[list[str], str] | None:
        # psutil has neither major faults nor, for another user's process, swap.
        try:
            status = procfs.read(f"{self._root}/{pid}/status")
        except OSError:
            return None
        # The start time is checked last, so that it vouches for the status too.
        stat = self._stat(pid)
        return (stat, status) if stat and "VmRSS" in status else None

    def _stat(self, pid: int) -> list[str] | None:
        """None for a process that has ended, or whose PID is now another's."""
        try:
            fields = procfs.read(f"{self._root}/{pid}/stat").rpartition(")")[2].split()
        except OSError:
            return None
        if len(fields) <= _START_TIME or fields[_STATE] in "ZX":
            return None
        return fields if self._born.setdefault(pid, fields[_START_TIME]) == fields[_START_TIME] else None
