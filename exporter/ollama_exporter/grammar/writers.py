"""Who wrote the lines of one log, where their prefixes say."""

import re

from ollama_exporter.grammar import access, server
from ollama_exporter.records.logs import ACCESS_MARK

_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")
_MAX_WRITERS = 16
_RECENT = 1000  # of Ollama's own lines


class Writers:
    def __init__(self) -> None:
        self._ollamas: list[str] = []
        self._turns: dict[bool, list[str]] = {False: [], True: []}  # for each stream, the latest last
        self._since_mixed = _RECENT
        self.hosts: list[str] = []
        self.mixed: list[str] = []  # those that took turns. One that follows another has only replaced it.

    @property
    def are_mixed_now(self) -> bool:
        return self._since_mixed < _RECENT

    def is_ollama(self, writer: str, message: str, *, is_container: bool, host: str = "") -> bool:
        """Someone's own llama-server prints the same lines as Ollama's, so it matters who wrote one."""
        is_known, is_access = writer in self._ollamas, message.startswith(ACCESS_MARK)
        if (is_known or access.has_ollamas_route(message)) if is_access else server.is_ollamas(message):
            if not is_known:
                self._ollamas = [*self._ollamas[1 - _MAX_WRITERS :], writer]
            self._take_turn(f"{writer} on {host}" if host else writer, self._turns[is_access])
            self.note_host(host)
            return True
        # In an extract, it may print none of its own lines first.
        is_container = is_container or bool(_CONTAINER_ID.fullmatch(writer))
        return (
            is_known or "ollama" in writer or (is_container and "llama" not in writer and not self._ollamas)
        )

    def note_host(self, host: str) -> None:
        name = host if host.replace(".", "").isdecimal() else host.partition(".")[0]
        if name and name not in self.hosts and name != "localhost" and len(self.hosts) < _MAX_WRITERS:
            self.hosts.append(name)

    def _take_turn(self, name: str, turns: list[str]) -> None:
        self._since_mixed += 1
        if turns and turns[-1] == name:
            return
        if name in turns:
            self.mixed, self._since_mixed = sorted(turns[turns.index(name) :]), 0
            turns.remove(name)
        turns[:] = [*turns[1 - _MAX_WRITERS :], name]
