"""The journal: Ollama's unit or container, the kernel, and the programs that kill for memory."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.journal_command import Journalctl
from ollama_exporter.sources.journal_records import RUN_FIELDS, Match, Record

BACKLOG = 2_000_000  # entries
HEAD = 1000  # entries within which a server has said all about itself
SYSTEM_DIRECTORIES = (Path("/run/log/journal"), Path("/var/log/journal"))
GRANT = "add the user to the systemd-journal group (usermod -aG systemd-journal USER) and start again"


class Writer(NamedTuple):
    """Which entries are Ollama's own. The first term alone tells them from the system's."""

    name: str
    terms: tuple[str, ...]
    unit: str | None = None

    @classmethod
    def of_unit(cls, unit: str, user: str | None = None) -> "Writer":
        if user:
            return cls(f"user unit {unit}", (f"_SYSTEMD_USER_UNIT={unit}", f"_UID={user}"), unit)
        return cls(unit, (f"_SYSTEMD_UNIT={unit}",), unit)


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


def last(directory: Path | None, match: Match) -> Record:
    backend = _backend(directory, "")
    if not (record := backend.last([match])):
        _check_access(directory, backend, [])
    return record


def system_matches(unit: str, kernel: bool) -> list[Match]:
    """Only fields that journald itself vouches for, so that no user can forge a kill."""
    return [
        notices_of(unit),
        *([f"_COMM={killer}"] for killer in ("systemd-oomd", "earlyoom")),
        *([f"_SYSTEMD_UNIT={killer}.service"] for killer in ("systemd-oomd", "earlyoom")),
        *([["_TRANSPORT=kernel"]] if kernel else []),
    ]


def notices_of(unit: str) -> Match:
    return ["_PID=1", f"UNIT={unit}"]


class Journal:
    """What the journal holds at the first successful `open` is its backlog."""

    def __init__(self, directory: Path | None, writer: Writer | None, system: Sequence[Match] = ()) -> None:
        self._directory, self._own = directory, writer.terms if writer else ()
        self._matches = [*system, *([self._own] if writer else [])]
        self._backend: Backend | None = None
        self._cursor: str | None = None
        self._replayed = False

    def open(self) -> Backend:
        if not self._backend:
            backend = _backend(self._directory, next(iter(self._own), ""))
            _check_access(self._directory, backend, self._matches)
            self._backend, self._cursor = backend, backend.last(self._matches).get("__CURSOR")
        return self._backend

    def close(self) -> None:
        if self._backend:
            self._backend.close()

    def read_whole(self) -> Iterator[LogBatch]:
        backend = self.open()
        if self._cursor:
            yield from backend.backlog(self._matches, self._cursor, None)

    def starts(self) -> Iterator[list[LogBatch]]:
        """The first entries of Ollama's latest run, which the journal finds by its index."""
        backend = self.open()
        last = backend.last([self._own])
        # A container's entries have the run of its engine, which lasts longer.
        names = ("CONTAINER_ID", *RUN_FIELDS)
        fields = {name: last[name] for name in names if isinstance(last.get(name), str)}
        if "_SYSTEMD_INVOCATION_ID" in fields:
            fields.pop("_PID", None)  # The last line may be that of an ExecStartPost=.
        if not fields or not self._cursor:
            return
        run = [*self._own, *(f"{name}={value}" for name, value in fields.items())]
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


def _check_access(directory: Path | None, backend: Backend, matches: Sequence[Match]) -> None:
    """A journal that may not be read looks just like an empty one."""
    if not directory:
        if not backend.last([["_UID=0"], ["_TRANSPORT=kernel"], *matches]):
            raise SourceError("the system journal is closed to this user", GRANT)
        return
    try:
        for file in (*directory.iterdir(), *directory.glob("*/*.journal")):
            if file.suffix == ".journal":
                file.open("rb").close()
    except OSError as error:
        remedy = GRANT if isinstance(error, PermissionError) else "check the path"
        raise SourceError(f"cannot read {error.filename}: {error.strerror}", remedy) from None
