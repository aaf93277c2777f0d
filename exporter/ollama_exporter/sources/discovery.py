"""Which of the host's processes are Ollama servers, and which of those is ours."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import psutil

from ollama_exporter.sources import procfs

_SERVE = ("serve", "start")
_STORED_WEIGHTS = re.compile(r"blobs/(?:sha256|\.ollama-split)-")
# psutil raises the last two for a file that empties as its process ends.
ENDED = (psutil.Error, OSError, IndexError, ValueError)


class OllamaProcess(NamedTuple):
    """A process whose name is one that Ollama's programs have."""

    process: psutil.Process
    parent: int
    uid: int
    command: tuple[str, ...]

    @property
    def is_server(self) -> bool:
        # Under an interpreter or an emulator, the program is not the first word.
        pairs = zip(self.command[:3], self.command[1:], strict=False)
        return any(PurePath(program).name.startswith("ollama") and verb in _SERVE for program, verb in pairs)

    @property
    def is_runner(self) -> bool:
        return "--model" in self.command

    @property
    def was_started_by_ollama(self) -> bool:
        """Whether its command line shows that Ollama started it, now that no parent does."""
        own_program = PurePath(self.command[0]).name.startswith("ollama")
        as_ollama_calls_it = {"--no-webui", "--offline", "--no-log-prefix"} <= set(self.command)
        return own_program or (as_ollama_calls_it and any(map(_STORED_WEIGHTS.search, self.command)))


class ProcessTable:
    """Keeps the list of Ollama's processes current, and looks at every other process only once."""

    def __init__(self) -> None:
        self._others: set[int] = set()
        self.found: dict[int, OllamaProcess] = {}

    def update(self, afresh: bool) -> None:
        """`afresh` looks at all of them again, for a PID that was reused between two updates."""
        present = set(psutil.pids())
        self._others = set() if afresh else self._others & present
        found = {}
        for pid in present - self._others:
            try:
                process = psutil.Process(pid)
                if "llama" not in process.name():
                    self._others.add(pid)
                    continue
                with process.oneshot():
                    found[pid] = OllamaProcess(
                        process, process.ppid(), process.uids().real, tuple(process.cmdline())
                    )
            except ENDED:
                continue
        self.found = found

    def is_server(self, pid: int) -> bool:
        return pid in self.found and self.found[pid].is_server

    def runners_of(self, server: int) -> list[OllamaProcess]:
        return [child for child in self.found.values() if child.parent == server and child.is_runner]


class ServerMatch(NamedTuple):
    """Why a server may be the one at our address, strongest first."""

    holds_socket: bool
    could_hold_socket: bool  # Other users' descriptors can't be read, but a socket's owner can.
    runs_the_models: bool
    in_the_unit: bool
    contained: bool  # Its port may be published under another number.

    @property
    def is_a_guess(self) -> bool:
        return not (self.holds_socket or self.could_hold_socket or self.runs_the_models)


def choose_server(
    table: ProcessTable, root: str, port: int, unit: str, answering: bool, loaded: Collection[str]
) -> tuple[OllamaProcess, ServerMatch] | None:
    """The server behind our address, and the evidence. `loaded` are the weights in /api/ps."""
    matches: dict[int, ServerMatch] = {}
    for pid, server in table.found.items():
        # Between fork and exec, a runner has its server's command line.
        parent = table.found.get(server.parent)
        if not server.is_server or (parent and parent.is_server):
            continue
        directory = f"{root}/{pid}"
        contained = procfs.in_other_network(directory, root)
        listeners = [] if contained else list(procfs.listeners(directory, port))
        held = procfs.sockets(directory)
        runners = [runner.command for runner in table.runners_of(pid)]
        runs_the_models = _runs(runners, loaded)
        plausible = answering and (runs_the_models or not (runners and loaded))
        matches[pid] = ServerMatch(
            holds_socket=any(inode in (held or ()) for _, inode in listeners),
            could_hold_socket=held is None and any(uid == server.uid for uid, _ in listeners),
            runs_the_models=runs_the_models,
            in_the_unit=plausible and unit in procfs.memory_cgroup(directory).split("/"),
            contained=plausible and contained,
        )
    best = _only_best(matches)
    return None if best is None else (table.found[best], matches[best])


def _runs(runners: Sequence[Sequence[str]], loaded: Collection[str]) -> bool:
    words = " ".join(word for command in runners for word in command)
    return bool(loaded) and all(weights in words for weights in loaded)


def _only_best(matches: Mapping[int, ServerMatch]) -> int | None:
    best = [pid for pid, match in matches.items() if any(match) and match == max(matches.values())]
    return best[0] if len(best) == 1 else None
