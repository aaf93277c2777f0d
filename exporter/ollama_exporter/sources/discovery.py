"""Which of the host's processes are Ollama servers, and which of those is ours."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

import psutil

from ollama_exporter.sources import procfs

_SERVE = ("serve", "start")
_DOCKER_PROXY = "docker-proxy"  # one for each published port, which its command line names
_STORED_WEIGHTS = re.compile(r"blobs/(?:sha256|\.ollama-split)-")
# psutil raises the last two for a file that empties as its process ends.
ENDED = (psutil.Error, OSError, IndexError, ValueError)


class OllamaProcess(NamedTuple):
    """A process whose name is one that Ollama's programs have, or one that publishes a container's port."""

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
                name = process.name()
                if "llama" not in name and name != _DOCKER_PROXY:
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

    def servers(self) -> dict[int, OllamaProcess]:
        """Between fork and exec, a runner has its server's command line."""
        return {pid: p for pid, p in self.found.items() if p.is_server and not self.is_server(p.parent)}

    def published(self, port: int) -> set[tuple[str, int]]:
        """The address and port in a container to which Docker passes on a port of the host."""
        flags = (dict(pairwise(process.command)) for process in self.found.values())
        return {
            (given.get("-container-ip", ""), int(given["-container-port"]))
            for given in flags
            if given.get("-host-port") == str(port) and given.get("-container-port", "").isdecimal()
        }

    def runners_of(self, server: int) -> list[OllamaProcess]:
        return [child for child in self.found.values() if child.parent == server and child.is_runner]


class ServerMatch(NamedTuple):
    """Why a server may be the one at our address, strongest first."""

    holds_socket: bool  # or Docker publishes the port to it
    could_hold_socket: bool  # Other users' descriptors can't be read, but a socket's owner can.
    runs_the_models: bool
    in_the_unit: bool
    contained: bool  # Its port may be published under another number.

    @property
    def is_a_guess(self) -> bool:
        return not (self.holds_socket or self.could_hold_socket or self.runs_the_models)


class Choice(NamedTuple):
    server: OllamaProcess
    match: ServerMatch
    certain: bool  # No other server could as well be ours, so its log may be read as ours.


def choose_server(
    table: ProcessTable,
    root: str,
    port: int,
    unit: str,
    answering: bool,
    loaded: Collection[str],
    announced_port: Callable[[int], int | None],
) -> Choice | None:
    """The server behind our address, and the evidence. `loaded` are the weights in /api/ps."""
    matches: dict[int, ServerMatch] = {}
    servers, published = table.servers(), table.published(port)
    for pid, server in servers.items():
        directory = f"{root}/{pid}"
        contained = procfs.in_other_network(directory, root)
        is_published = contained and any(procfs.serves(directory, *inside) for inside in published)
        if contained and published and not is_published and len(servers) > 1:
            continue
        listeners = [] if contained else list(procfs.listeners(directory, port))
        held = procfs.sockets(directory)
        runners = [runner.command for runner in table.runners_of(pid)]
        runs_the_models = _runs(runners, loaded)
        plausible = answering and (runs_the_models or not (runners and loaded))
        could_hold = held is None and any(uid == server.uid for uid, _ in listeners)
        # The servers of one user all could, but each has said where it listens.
        announced = announced_port(pid) if could_hold and len(servers) > 1 else None
        matches[pid] = ServerMatch(
            holds_socket=is_published or announced == port or any(i in (held or ()) for _, i in listeners),
            could_hold_socket=could_hold and announced in (None, port),
            runs_the_models=runs_the_models,
            in_the_unit=plausible and unit in procfs.memory_cgroup(directory).split("/"),
            contained=plausible and contained,
        )
    if (best := _only_best(matches)) is None:
        return None
    match, rivals = matches[best], [other for pid, other in matches.items() if pid != best]
    if not match.is_a_guess:
        certain = all(other[:3] != match[:3] for other in rivals)
    else:  # as for Podman's usual -p 11434:11434, or behind a reverse proxy
        same_port = any(procfs.listeners(f"{root}/{best}", port))
        certain = len(servers) == 1 and (match.in_the_unit or same_port)
    return Choice(servers[best], match, certain)


def _runs(runners: Sequence[Sequence[str]], loaded: Collection[str]) -> bool:
    words = " ".join(word for command in runners for word in command)
    return bool(loaded) and all(weights in words for weights in loaded)


def _only_best(matches: Mapping[int, ServerMatch]) -> int | None:
    best = [pid for pid, match in matches.items() if any(match) and match == max(matches.values())]
    return best[0] if len(best) == 1 else None
