"""The journal: Ollama's unit, the kernel, and the programs that kill for memory."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.journal_command import Journalctl
from ollama_exporter.sources.journal_records import RUN_FIELDS, Match, Record

BACKLOG = 2_000_000  # entries
HEAD = 1000  # entries within which a server has said all about itself
SYSTEM_DIRECTORIES = (Path("/run/log/journal"), Path("/var/log/journal"))
GRANT = "add the user to the systemd-journal group (usermod -aG systemd-journal USER) and start again"


class Backend(Protocol):
    def last(self, matches: Sequence[Match]) -> Record:
        """The newest entry that matches. It is empty if none does."""

    def backlog(self, matches: Sequence[Match], until: str, limit: int | None) -> Iterator[LogBatch]:
        """The last `limit` entries, up to and including a cursor."""

    def follow(self, matches: Sequence[Match], after: str | None) -> Iterator[tuple[LogBatch, str]]:
        """Entries as they come, with the cursor of each batch's last."""

    def close(self) -> None:
        """From another thread: ends `follow`, at the latest when the journal next changes."""


def exists(directory: Path | None) -> bool:
    """Whether this host has a journal, and a way to read it."""
    if directory:
        return True
    return Path("/run/systemd/journal/socket").exists() or any(
        next(path.glob("*/*.journal"), None) for path in SYSTEM_DIRECTORIES
    )


def _backend(directory: Path | None, writer: str) -> Backend:
    """`writer` is the FIELD=value that Ollama's own entries have."""
    if find_spec("systemd") and find_spec("systemd.journal"):
        from ollama_exporter.sources.journal_library import Library

        return Library(directory, writer)
    if not shutil.which("journalctl"):
        raise SourceError("reading the journal needs journalctl or systemd-python", "install either")
    return Journalctl(directory, writer)


class Journal:
    """What the journal holds at the first successful `open` is its backlog."""

    def __init__(self, directory: Path | None, unit: str, *, ollama: bool, kernel: bool) -> None:
        self._directory, self._unit = directory, unit
        # Only fields that journald itself vouches for, so that no user can forge a kill.
        self._matches: list[Match] = [
            ["_PID=1", f"UNIT={unit}"],
            *([f"_COMM={killer}"] for killer in ("systemd-oomd", "earlyoom")),
            *([f"_SYSTEMD_UNIT={killer}.service"] for killer in ("systemd-oomd", "earlyoom")),
            *([[f"_SYSTEMD_UNIT={unit}"]] if ollama else []),
            *([["_TRANSPORT=kernel"]] if kernel else []),
        ]
        self._backend: Backend | None = None
        self._cursor: str | None = None
        self._replayed = False

    def open(self) -> Backend:
        if not self._backend:
            backend = _backend(self._directory, f"_SYSTEMD_UNIT={self._unit}")
            self._check_access(backend)
            self._backend, self._cursor = backend, backend.last(self._matches).get("__CURSOR")
        return self._backend

    def read_whole(self) -> Iterator[LogBatch]:
        backend = self.open()
        if self._cursor:
            yield from backend.backlog(self._matches, self._cursor, None)

    def starts(self) -> Iterator[list[LogBatch]]:
        """The first entries of the unit's latest run, which the journal finds by its index."""
        backend, unit = self.open(), f"_SYSTEMD_UNIT={self._unit}"
        last = backend.last([[unit]])
        fields = {name: last[name] for name in RUN_FIELDS if isinstance(last.get(name), str)}
        if "_SYSTEMD_INVOCATION_ID" in fields:
            fields.pop("_PID", None)  # The last line may be that of an ExecStartPost=.
        if not fields or not self._cursor:
            return
        run = [unit, *(f"{name}={value}" for name, value in fields.items())]
        head, entries = [], 0
        for batch in backend.backlog([run], self._cursor, None):
            head.append(batch)
            if (entries := entries + len(batch.entries)) >= HEAD:
                break
        yield head

    def follow(self) -> Iterator[LogBatch]:
        """Yields an empty live batch once it has caught up. Can be called again after an error."""
        backend = self.open()
        if self._cursor and not self._replayed:
            self._replayed = True
            yield from backend.backlog(self._matches, self._cursor, BACKLOG)
        self._replayed = True
        yield LogBatch(live=True)
        for batch, cursor in backend.follow(self._matches, self._cursor):
            self._cursor = cursor
            yield batch

    def _check_access(self, backend: Backend) -> None:
        """A journal that may not be read looks just like an empty one."""
        if not self._directory:
            if not backend.last([["_UID=0"], ["_TRANSPORT=kernel"], *self._matches]):
                raise SourceError("the system journal is closed to this user", GRANT)
            return
        try:
            for file in (*self._directory.iterdir(), *self._directory.glob("*/*.journal")):
                if file.suffix == ".journal":
                    file.open("rb").close()
        except OSError as error:
            remedy = GRANT if isinstance(error, PermissionError) else "check the path"
            raise SourceError(f"cannot read {error.filename}: {error.strerror}", remedy) from None
