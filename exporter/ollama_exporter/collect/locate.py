"""Where a server's log is, from its process. No engine's socket and no systemd call is needed."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ollama_exporter.collect.target import Target
from ollama_exporter.grammar.hosting import from_cgroup
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.hosting import Manager
from ollama_exporter.records.readings import ServerProcess
from ollama_exporter.sources import journal, outputs, procfs
from ollama_exporter.sources.endpoint import DEFAULT_PORT
from ollama_exporter.sources.journal import Journal, Writer
from ollama_exporter.sources.journal_records import Record

_ENGINES = {Manager.DOCKER: "Docker", Manager.PODMAN: "Podman"}
_SESSION = re.compile(r"/user@(\d+)\.service/|/user-(\d+)\.slice/")
_INNERMOST_UNIT = re.compile(r".*/(?!user@)([^/]+\.service)(?:/|$)")
_LISTENING = re.compile(r'msg="Listening on \S{1,99}:(\d{1,5}) \(version')
_STARTING = 30.0  # seconds
_TO_A_FILE = "start it as `ollama serve >> FILE 2>&1`"


class Place(NamedTuple):
    """A part of the journal, or files: standard error's, then standard output's if that is another."""

    writer: Writer | None = None
    files: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return f"the journal of {self.writer.name}" if self.writer else " and ".join(map(str, self.files))


class Locator:
    def __init__(self, target: Target, unit_is_running: Callable[[], bool]) -> None:
        self._target, self._unit_is_running = target, unit_is_running
        self._usual_writer = Writer.of_unit(target.unit)
        self.usual = Place(self._usual_writer)

    def is_this_hosts_journal(self) -> bool:
        """A directory with nothing from this boot is a copy, of which no process here can tell."""
        if not self._target.journal_directory:
            return True
        try:
            boot = procfs.read(f"{self._target.procfs}/sys/kernel/random/boot_id")
            return bool(self._last(f"_BOOT_ID={boot.strip().replace('-', '')}"))
        except (OSError, SourceError):
            return False

    def locate(self, server: ServerProcess) -> Place:
        """Raises SourceError with the least that would open the log to us."""
        unit, directory = self._target.unit, f"{self._target.procfs}/{server.pid}"
        is_in_unit = unit in server.cgroup.split("/") and not _user_of(server.cgroup)
        # A unit can run Ollama in a container, and still get its output.
        may_be_its_container = server.contained and self._unit_is_running()
        if self._target.unit_was_named:
            if unit in server.cgroup.split("/"):
                return Place(Writer.of_unit(unit, _user_of(server.cgroup)))
            if may_be_its_container:
                return self.usual
            raise SourceError(
                f"Ollama does not run as {unit}, so its log is not there", "leave out --ollama.unit"
            )
        if not server.certain and not (is_in_unit and self._target.endpoint.port == DEFAULT_PORT):
            raise SourceError(
                "until a model is loaded, nothing shows which Ollama on this host is the one at --ollama.url",
                "load one, or give --ollama.unit or --logs.file",
            )
        if files := outputs.files(directory):
            return Place(files=files)
        try:
            return self._of_container(server, directory) or self._of_unit(server, directory)
        except SourceError:
            if is_in_unit and is_starting(server):
                return self.usual
            if may_be_its_container and server.alone and self._has_written(self._usual_writer, server):
                return self.usual
            raise

    def announced_port(self, pid: int) -> int | None:
        """The port that a server said it listens on, if the journal still has its start."""
        if not journal.exists(self._target.journal_directory):
            return None
        writer = Writer(f"process {pid}", (f"_PID={pid}", "_TRANSPORT=stdout"))
        try:
            for head in Journal(self._target.journal_directory, writer).starts():
                for message, _, _ in (entry for batch in head for entry in batch.entries):
                    if found := _LISTENING.search(message):
                        return int(found[1])
        except SourceError:
            pass
        return None

    def _of_container(self, server: ServerProcess, directory: str) -> Place | None:
        hosting = from_cgroup(server.cgroup, self._target.unit)
        if not hosting or not hosting.name or hosting.manager not in _ENGINES:
            return None
        # Anyone can log a container's name, but only as themselves.
        owner, closed = f"_UID={_user_of(server.cgroup) or 0}", None
        try:
            entry = self._last(f"CONTAINER_ID={hosting.name}", owner)
        except SourceError as error:
            entry, closed = {}, error
        if name := entry.get("CONTAINER_NAME"):
            # By its name, which a container keeps when it is made anew.
            engine = [f"_COMM={entry['_COMM']}"] if "_COMM" in entry else []
            return Place(Writer(f"container {name}", (f"CONTAINER_NAME={name}", owner, *engine)))
        if file := outputs.container_log(directory, hosting.name, server.cgroup):
            return Place(files=(file,))
        if closed and hosting.manager is Manager.PODMAN:  # The journal is its default.
            raise closed
        remedy = "make it anew with `--log-driver=journald` (in Compose, `logging: {driver: journald}`)"
        raise SourceError(
            f"the log of {_ENGINES[hosting.manager]} container {hosting.name} is not in a journal or file "
            "that this user may read",
            "give its output with --logs.file"
            if not journal.exists(self._target.journal_directory)
            else f"{remedy}, and {closed.remedy}"
            if closed
            else remedy,
        )

    def _of_unit(self, server: ServerProcess, directory: str) -> Place:
        unit, stream = _innermost_unit(server.cgroup), outputs.stream(directory)
        # Without standard error, the unit's journal has only access lines, which show no fault.
        if unit and stream != outputs.DISCARDED:
            writer = Writer.of_unit(unit, _user_of(server.cgroup))
            try:
                if self._has_written(writer, server):
                    return Place(writer)
            except SourceError:
                # To open the journal would not help with a terminal's or cron's unit.
                if not stream or "ollama" in unit:
                    raise
        if stream and unit and "ollama" in unit:
            raise SourceError(
                f"Ollama writes its log to {stream}",
                f"set StandardError=journal in {unit}, and redirect nothing in its command",
            )
        if stream:
            raise SourceError(f"Ollama writes its log to {stream}", _TO_A_FILE)
        raise SourceError(
            "Ollama's log is not in the journal, and this user cannot see or read the file that it goes to",
            "give that file with --logs.file, and let this user read it",
        )

    def _has_written(self, writer: Writer, server: ServerProcess) -> bool:
        """A unit may send its output to a file, or belong to cron or a supervisor that started Ollama."""
        output = (*writer.terms, "_TRANSPORT=stdout")
        if self._last(*output, f"_PID={server.pid}"):
            return True
        # Through a pipe or a container's client. Each poll adds an access line, so a live log is recent.
        latest = self._last(*output) if "ollama" in writer.name else {}
        return int(latest.get("__REALTIME_TIMESTAMP", 0)) / 1e6 >= server.started

    def _last(self, *terms: str) -> Record:
        directory = self._target.journal_directory
        return journal.last(directory, terms) if journal.exists(directory) else {}


def is_starting(server: ServerProcess) -> bool:
    """Its first lines may not have reached the journal."""
    return time.time() - server.started < _STARTING


def own_unit(server: ServerProcess, place: Place | None) -> str | None:
    """The unit that is Ollama's alone, so that whatever is killed in it is Ollama's."""
    if place and place.writer and place.writer.unit:
        return place.writer.unit
    unit = _innermost_unit(server.cgroup)
    return unit if unit and "ollama" in unit else None


def _innermost_unit(cgroup: str) -> str | None:
    found = _INNERMOST_UNIT.match(cgroup)
    return found[1] if found else None


def _user_of(cgroup: str) -> str | None:
    """From the path, because under PrivateUsers= every other user has the same number."""
    found = _SESSION.search(cgroup)
    return (found[1] or found[2]) if found else None
