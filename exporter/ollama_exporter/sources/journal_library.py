"""The journal through systemd-python."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from systemd import journal

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import MAX_LINE, LogBatch
from ollama_exporter.sources.journal_records import Match, Record, batch_of
from ollama_exporter.sources.waiting import until_readable

_BATCH = 500
# Every page of a journal file that has been read stays in our RSS until the reader is closed.
_ENTRIES_PER_READER = 4000
_GATHER = 0.2  # seconds. Entries come in bursts, and each waking costs more than many entries do.
_EMPTY_AT_END = 10  # An entry of which no field is left looks like the end, but only once.

# Plain text, as from journalctl. The default UUIDs and dates take longer to make than the entry to read.
_CONVERTERS = dict.fromkeys(journal.DEFAULT_CONVERTERS, bytes.decode) | {
    "MESSAGE": lambda message: message.decode(errors="replace"),
    "__CURSOR": str,
    "__REALTIME_TIMESTAMP": int,
    "__MONOTONIC_TIMESTAMP": tuple,
}


class Library:
    def __init__(self, directory: Path | None, writer: str) -> None:
        self._path, self._writer = str(directory) if directory else None, writer
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def last(self, matches: Sequence[Match]) -> Record:
        with self._open(matches) as reader:
            reader.seek_tail()
            return next(_records(reader, step=-1), {})

    def backlog(self, matches: Sequence[Match], until: str, limit: int | None) -> Iterator[LogBatch]:
        cursor = self._step_back(matches, until, limit) if limit else None
        while True:
            with self._open(matches, cursor) as reader:
                for _ in range(_ENTRIES_PER_READER // _BATCH):
                    batch, cursor = batch_of(islice(_records(reader), _BATCH), self._writer, until)
                    yield batch
                    if cursor in ("", until):
                        return

    def follow(self, matches: Sequence[Match], after: str | None) -> Iterator[tuple[LogBatch, str]]:
        while not self._is_closed:
            with self._open(matches, after, watching=True) as reader:
                count, sizes = 0, _mapped_sizes()
                while count < _ENTRIES_PER_READER and not self._is_closed:
                    batch, cursor = batch_of(islice(_records(reader), _BATCH), self._writer, None)
                    if cursor:
                        yield batch, (after := cursor)
                    size = len(batch.entries) + batch.too_long
                    count += size + 1
                    if size < _BATCH:
                        until_readable(reader.fileno())
                        time.sleep(_GATHER)
                        if _has_shrunk(sizes) or reader.process() == journal.INVALIDATE:
                            break

    def _step_back(self, matches: Sequence[Match], cursor: str, count: int) -> str | None:
        """The cursor about `count` entries earlier, or None if the journal begins before that."""
        for _ in range(max(1, count // _ENTRIES_PER_READER)):
            with self._open(matches, cursor) as reader:
                # A long step stops at the first entry without saying so.
                next(_records(reader, step=1 - _ENTRIES_PER_READER), None)
                if not (record := next(_records(reader, step=-1), None)):
                    return None
                cursor = record["__CURSOR"]
        return cursor

    @contextlib.contextmanager
    def _open(
        self, matches: Sequence[Match], after: str | None = None, watching: bool = False
    ) -> Iterator[journal.Reader]:
        try:
            with journal.Reader(path=self._path, converters=_CONVERTERS) as reader:
                reader.data_threshold = MAX_LINE + 64
                if watching:
                    reader.fileno()  # Changes are reported only from the first call on.
                for match in matches:
                    reader.add_match(*match)
                    reader.add_disjunction()
                if after:
                    reader.seek_cursor(after)
                    # If that entry has been vacuumed, the one found is its successor and still unread.
                    if next(_records(reader), None) and not reader.test_cursor(after):
                        reader.seek_cursor(after)
                yield reader
        except (OSError, ValueError) as error:  # systemd-python's EINVAL is a ValueError
            raise SourceError(
                f"cannot read the journal: {error}", "find the damaged file with `journalctl --verify`"
            ) from None


def _records(reader: journal.Reader, step: int = 1) -> Iterator[Record]:
    """Passes over damaged entries."""
    empty = 0
    while empty < _EMPTY_AT_END:
        try:
            record = reader.get_next(step)
        except (OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):  # libsystemd's own failure, and not one garbled field
                raise
            continue
        empty = 0 if record else empty + 1
        if record:
            yield record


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
