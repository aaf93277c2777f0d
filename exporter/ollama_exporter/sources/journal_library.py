"""The journal through systemd-python. Its underscore calls are ten times as fast as iterating."""

import contextlib
import os
import select
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from systemd import _reader

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import ACCESS_MARK, MAX_LINE, Entry, LogBatch, Origin
from ollama_exporter.sources.journal import Match, cursor_time

_BATCH = 500
# Every page of a journal file that has been read stays in our RSS until the reader is closed.
_ENTRIES_PER_READER = 4000
_GATHER = 0.2  # seconds. Entries come in bursts, and each waking costs more than many entries do.


class Library:
    def __init__(self, directory: Path | None, unit: str) -> None:
        self._directory, self._unit = directory, unit.encode()

    def last(self, matches: Sequence[Match]) -> str | None:
        with self._reader(matches) as reader:
            reader.seek_tail()
            return reader._get_cursor() if reader._previous() else None

    def last_fields(self, matches: Sequence[Match], names: Sequence[str]) -> dict[str, str]:
        with self._reader(matches) as reader:
            reader.seek_tail()
            fields = {name: _field(reader._get, name) for name in names} if reader._previous() else {}
        return {name: value.decode(errors="replace") for name, value in fields.items() if value}

    def backlog(self, matches: Sequence[Match], until: str, limit: int | None) -> Iterator[LogBatch]:
        cursor = self._step_back(matches, until, limit) if limit else None
        # Comparing every entry's cursor would be slow, but a cursor holds its entry's time.
        end = (cursor_time(until), until)
        while cursor != until:
            with self._reader(matches, cursor) as reader:
                for _ in range(_ENTRIES_PER_READER // _BATCH):
                    batch, cursor = self._batch(reader, end)
                    yield batch
                    if cursor in (None, until):
                        return

    def follow(self, matches: Sequence[Match], after: str | None) -> Iterator[tuple[LogBatch, str]]:
        while True:
            with self._reader(matches, after, watching=True) as reader:
                count, sizes = 0, _mapped_sizes()
                while count < _ENTRIES_PER_READER:
                    batch, cursor = self._batch(reader, None)
                    size = len(batch.entries) + len(batch.access_lines) + batch.too_long
                    if cursor:
                        yield batch, (after := cursor)
                    count += size + 1
                    if size < _BATCH:
                        select.select([reader], [], [])
                        time.sleep(_GATHER)
                        if _has_shrunk(sizes) or reader.process() == _reader.INVALIDATE:
                            break

    def _step_back(self, matches: Sequence[Match], cursor: str, count: int) -> str | None:
        """The cursor about `count` entries earlier, or None if the journal begins before that."""
        for _ in range(max(1, count // _ENTRIES_PER_READER)):
            with self._reader(matches, cursor) as reader:
                if not reader._previous(_ENTRIES_PER_READER - 1) or not reader._previous():
                    return None
                cursor = reader._get_cursor()
        return cursor

    def _batch(self, reader: Any, end: tuple[int, str] | None) -> tuple[LogBatch, str | None]:
        """The next entries, and the cursor of the last, which is None if there was none."""
        entries: list[Entry] = []
        access_lines: list[str] = []
        too_long, uid, count = 0, None, 0
        advance, field, realtime = reader._next, reader._get, reader._get_realtime
        while count < _BATCH and advance():
            count += 1
            message = _field(field, "MESSAGE").decode(errors="replace")
            if len(message) > MAX_LINE:
                too_long += 1
            elif message.startswith(ACCESS_MARK):
                access_lines.append(message)
            elif _field(field, "_SYSTEMD_UNIT") == self._unit:
                entries.append((message, Origin.OLLAMA, realtime() / 1e6))
                if uid is None and (user := _field(field, "_UID")).isdigit():
                    uid = int(user)
            else:
                entries.append((message, Origin.SYSTEM, realtime() / 1e6))
            if end and realtime() == end[0] and reader._get_cursor() == end[1]:
                break
        batch = LogBatch(end is None, entries=entries, access_lines=access_lines, too_long=too_long, uid=uid)
        return batch, reader._get_cursor() if count else None

    @contextlib.contextmanager
    def _reader(
        self, matches: Sequence[Match], after: str | None = None, watching: bool = False
    ) -> Iterator[Any]:
        try:
            flags, path = (0, str(self._directory)) if self._directory else (_reader.LOCAL_ONLY, None)
            with _reader._Reader(flags, path) as reader:
                reader.data_threshold = MAX_LINE + 64
                if watching:
                    reader.fileno()  # Changes are reported only from the first call on.
                for match in matches:
                    for term in match:
                        reader.add_match(term)
                    reader.add_disjunction()
                if after:
                    reader.seek_cursor(after)
                    # If that entry has been vacuumed, the one found is its successor and still unread.
                    if reader._next() and not reader.test_cursor(after):
                        reader.seek_cursor(after)
                yield reader
        except (OSError, ValueError) as error:  # systemd-python's EINVAL is a ValueError
            raise SourceError(
                f"cannot read the journal: {error}; find the damaged file with `journalctl --verify`"
            ) from None


def _mapped_sizes() -> dict[int, int]:
    """The size of each journal file that this process has open, by descriptor."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().suffix.startswith(".journal"):
                sizes[int(link.name)] = link.stat().st_size
    return sizes


def _has_shrunk(sizes: dict[int, int]) -> bool:
    """libsystemd maps its files, and reading past the new end of a truncated one would be a SIGBUS."""
    for descriptor, before in sizes.items():
        try:
            sizes[descriptor] = os.fstat(descriptor).st_size
        except OSError:  # libsystemd has closed a damaged file.
            return True
        if sizes[descriptor] < before:
            return True
    return False


def _field(get: Any, name: str) -> bytes:
    try:
        value: bytes = get(name)
    except (KeyError, OSError, ValueError):  # missing, or in a damaged part of the file
        return b""
    return value
