"""The server's process and its runners. Everything read here is open to an unprivileged user."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from types import MappingProxyType

import psutil

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import ProcessReading, RunnerProcess, ServerProcess
from ollama_exporter.sources import procfs
from ollama_exporter.sources.discovery import ENDED, OllamaProcess, ProcessTable, choose_server

SCAN_EVERY = 6  # polls, when nothing suggests a change

_OWN_VARIABLES = (
    "OLLAMA_",
    "LLAMA_ARG_CACHE_RAM",
    "LLAMA_ARG_CTX_CHECKPOINTS",
    "CUDA_VISIBLE_",
    "HIP_VISIBLE_",
    "ROCR_VISIBLE_",
)


class Processes:
    def __init__(
        self,
        procfs_root: Path,
        port: int,
        unit: str,
        announced_port: Callable[[int], int | None] = lambda pid: None,
    ) -> None:
        """`announced_port` asks the log where the server with a PID listens."""
        self._announced_port = announced_port
        psutil.PROCFS_PATH = self._root = str(procfs_root)
        self._port, self._unit = port, unit
        self._table = ProcessTable()
        self._server: OllamaProcess | None = None
        self._environment: Mapping[str, str] | None = None
        self._proven = self._guessed = self._certain = False
        self._runners: list[OllamaProcess] = []
        self._situation: Hashable = None
        self._polls_to_scan = 0

    def read(self, answering: bool, loaded: frozenset[str], situation: Hashable) -> ProcessReading:
        """`loaded` are the weights that the API lists. A new `situation` means that runners may be new."""
        self._polls_to_scan -= 1
        changed = (answering, loaded, situation) != self._situation
        self._situation = (answering, loaded, situation)
        if self._forget_ended() or changed or self._polls_to_scan <= 0:
            self._scan(answering, loaded, afresh=False)
        commands = " ".join(word for runner in self._runners for word in runner.command)
        if changed and answering and not (self._server and all(weights in commands for weights in loaded)):
            self._scan(answering, loaded, afresh=True)
        server = self._measure_server(self._server) if self._server else None
        runners = (self._measure_runner(runner) for runner in self._runners)
        return ProcessReading(server, tuple(filter(None, runners)))

    def _forget_ended(self) -> bool:
        """Whether any had ended."""
        before = (self._server, self._runners)
        if self._server and not _is_running(self._server.process):
            self._server, self._proven, self._certain = None, False, False
        self._runners = [runner for runner in self._runners if _is_running(runner.process)]
        return (self._server, self._runners) != before

    def _scan(self, answering: bool, loaded: frozenset[str], afresh: bool) -> None:
        self._polls_to_scan = SCAN_EVERY
        try:
            self._table.update(afresh)
        except (OSError, IndexError):  # psutil raises the second for a directory with no process
            raise SourceError(f"cannot list the processes in {self._root}", "check --path.procfs") from None
        found = self._table.found.values()
        is_the_only_one = self._certain and list(self._table.servers().values()) == [self._server]
        if not (self._proven or is_the_only_one):
            self._choose(answering, loaded)
        known = [runner.process for runner in self._runners]
        self._runners = [
            p
            for p in found
            if p.is_runner and not self._is_anothers(p) and (p.process in known or self._is_ours(p))
        ]

    def _choose(self, answering: bool, loaded: frozenset[str]) -> None:
        chosen = choose_server(
            self._table, self._root, self._port, self._unit, answering, loaded, self._announced_port
        )
        # What its models once showed still holds after they are unloaded.
        if chosen and (chosen.certain or not self._certain):
            self._server, match, self._certain = chosen
            self._proven, self._guessed = match.holds_socket, match.is_a_guess
            self._environment = _environment(self._server.process)

    def unit_has_another_server(self) -> bool:
        others = (server for server in self._table.servers().values() if server != self._server)
        return any(self._unit in self._cgroup(server).split("/") for server in others)

    def _is_anothers(self, runner: OllamaProcess) -> bool:
        """The child of another server that is running, even of one that we took for ours."""
        ours = self._server and self._server.process.pid
        return runner.parent != ours and self._table.is_server(runner.parent)

    def _is_ours(self, runner: OllamaProcess) -> bool:
        """The server's child, or that of an earlier server, which init has adopted in the same cgroup."""
        if not (server := self._server):
            return False
        return runner.parent == server.process.pid or (
            runner.parent == 1
            and runner.uid == server.uid
            and runner.was_started_by_ollama
            and self._cgroup(runner) == self._cgroup(server)
        )

    def _cgroup(self, found: OllamaProcess) -> str:
        return procfs.memory_cgroup(f"{self._root}/{found.process.pid}")

    def _measure_server(self, server: OllamaProcess) -> ServerProcess | None:
        process = server.process
        try:
            started, cgroup = process.create_time(), self._cgroup(server)
            resident = procfs.number(procfs.read(f"{self._root}/{process.pid}/status"), "VmRSS") or 0
        except ENDED:
            return None
        contained = procfs.in_other_network(f"{self._root}/{process.pid}", self._root)
        return ServerProcess(
            process.pid,
            server.uid,
            started,
            resident,
            cgroup,
            contained,
            self._environment,
            self._guessed,
            self._certain,
            alone=len(self._table.servers()) == 1,
        )

    def _measure_runner(self, runner: OllamaProcess) -> RunnerProcess | None:
        process, directory = runner.process, f"{self._root}/{runner.process.pid}"
        try:
            with process.oneshot():
                parent, cpu = process.ppid(), process.cpu_times()
            # psutil has swap only from smaps, which is closed to other users. `status` has every size.
            status, (major_faults, age) = procfs.read(f"{directory}/status"), procfs.faults_and_age(directory)
        except ENDED:
            return None
        # A process that is ending has no memory left. The last check vouches for all that was read.
        if "VmRSS" not in status or not _is_running(process):
            return None
        return RunnerProcess(
            pid=process.pid,
            command=runner.command,
            abandoned=not self._table.is_server(parent),
            age=age,
            resident=procfs.number(status, "VmRSS") or 0,
            anonymous=procfs.number(status, "RssAnon") or 0,
            swap=procfs.number(status, "VmSwap") or 0,
            major_faults=major_faults,
            cpu_seconds=cpu.user + cpu.system,
        )


def _environment(process: psutil.Process) -> Mapping[str, str] | None:
    try:
        variables = process.environ().items()
    except ENDED:  # Another user's is closed.
        return None
    return MappingProxyType({name: value for name, value in variables if name.startswith(_OWN_VARIABLES)})


def _is_running(process: psutil.Process) -> bool:
    """False too when its PID is now another's."""
    try:
        return process.is_running() and process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except ENDED:
        return False
