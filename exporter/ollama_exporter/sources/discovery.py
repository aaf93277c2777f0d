"""Which of the host's processes are Ollama servers, and which of those is ours."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import psutil

from ollama_exporter.sources import procfs

_SERVE = ("serve", "start")


class Suspect(NamedTuple):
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
    def has_ollamas_signature(self) -> bool:
        """Whether its command line shows that Ollama started it, now that no parent does."""
        own_program = PurePath(self.command[0]).name.startswith("ollama")
        as_ollama_calls_it = {"--no-webui", "--offline", "--no-log-prefix"} <= set(self.command)
        return own_program or (as_ollama_calls_it and any("blobs/sha256-" in word for word in self.command))


class Census:
    """Keeps the list of suspects current, and looks at every other process only once."""

    def __init__(self, procfs_root: str) -> None:
        self._root = procfs_root
        self._cleared: set[int] = set()
        self.suspects: dict[int, Suspect] = {}

    def update(self, afresh: bool) -> None:
        """`afresh` looks at all of them again, for a PID that was reused between two updates."""
        present = set(psutil.pids())
        self._cleared = set() if afresh else self._cleared & present
        suspects = {}
        for pid in present - self._cleared:
            try:
                if "llama" not in procfs.read(f"{self._root}/{pid}/stat").rpartition(")")[0]:
                    self._cleared.add(pid)
                    continue
                process = psutil.Process(pid)
                with process.oneshot():
                    suspects[pid] = Suspect(
                        process, process.ppid(), process.uids().real, tuple(process.cmdline())
                    )
            except (OSError, psutil.Error, IndexError):  # It ended, perhaps in the middle of a read.
                continue
        self.suspects = suspects

    def runners_of(self, server: int) -> list[Suspect]:
        return [s for s in self.suspects.values() if s.parent == server and s.is_runner]


class Evidence(NamedTuple):
    """Why a server may be the one at our address, strongest first."""

    holds_socket: bool
    could_hold_socket: bool  # Other users' descriptors can't be read, but a socket's owner can.
    runs_the_models: bool
    in_the_unit: bool
    contained: bool  # Its port may be published under another number.


def choose_server(
    census: Census, root: str, port: int, unit: str, answering: bool, loaded: Collection[str]
) -> tuple[Suspect | None, bool]:
    """The server behind our address, and whether that is proven. `loaded` are the weights in /api/ps."""
    weighed: dict[int, Evidence] = {}
    for pid, server in census.suspects.items():
        # Between fork and exec, a runner has its server's command line.
        parent = census.suspects.get(server.parent)
        if not server.is_server or (parent and parent.is_server):
            continue
        directory = f"{root}/{pid}"
        contained = procfs.in_other_network(directory, root)
        listeners = [] if contained else list(procfs.listeners(directory, port))
        held = procfs.sockets(directory)
        runners = [runner.command for runner in census.runners_of(pid)]
        runs_the_models = _runs(runners, loaded)
        plausible = answering and (runs_the_models or not (runners and loaded))
        weighed[pid] = Evidence(
            holds_socket=any(inode in (held or ()) for _, _, inode in listeners),
            could_hold_socket=held is None and any(uid == server.uid for _, uid, _ in listeners),
            runs_the_models=runs_the_models,
            in_the_unit=plausible and unit in procfs.memory_cgroup(directory).split("/"),
            contained=plausible and contained,
        )
    best = _only_best(weighed)
    return (None, False) if best is None else (census.suspects[best], weighed[best].holds_socket)


def _runs(runners: Sequence[Sequence[str]], loaded: Collection[str]) -> bool:
    words = " ".join(word for command in runners for word in command)
    return bool(loaded) and all(weights in words for weights in loaded)


def _only_best(weighed: Mapping[int, Evidence]) -> int | None:
    best = [pid for pid, evidence in weighed.items() if any(evidence) and evidence == max(weighed.values())]
    return best[0] if len(best) == 1 else None
