"""A log file, followed across rotation and truncation."""

import contextlib
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.logs import LogBatch
from ollama_exporter.records.units import MIB
from ollama_exporter.sources.inotify import Changes
from ollama_exporter.sources.lines import CHUNK, Lines
from ollama_exporter.sources.saved import read_whole, unreadable

BACKLOG = 256 * MIB
PAUSE = 2.0  # seconds between looks at a file of which inotify reports nothing
WATCHED_PAUSE = 15.0  # Where it does report, it misses only a path that has come to lead elsewhere.
ROTATION_GRACE = 2.0  # seconds for which the path may be missing

_GATHER = 0.1  # seconds. Lines come in bursts, and each waking costs more than many lines do.
_FINGERPRINT = 256


class _OpenFile:
    def __init__(self, path: Path, is_backlog: bool) -> None:
        self.stream = path.open("rb")
        self.identity = os.fstat(self.stream.fileno())
        self._backlog_end = self.identity.st_size if is_backlog else 0
        self._position = max(0, self._backlog_end - BACKLOG)
        self._lines = Lines(mid_line=self._position > 0)
        self._last_read = b""

    def drain(self) -> Iterator[LogBatch]:
        while True:
            live = self._position >= self._backlog_end
            wanted = CHUNK if live else min(CHUNK, self._backlog_end - self._position)
            overlap, rewound = len(self._last_read), not self._last_read
            data = os.pread(self.stream.fileno(), overlap + wanted, self._position - overlap)
            # The size alone would miss a file that was truncated and has outgrown our position since.
            if not data.startswith(self._last_read) or (not live and len(data) == overlap):
                self._position, self._backlog_end, self._lines, self._last_read = 0, 0, Lines(), b""
                continue
            if len(data) == overlap:
                return
            self._position += len(data) - overlap
            self._last_read = data[-_FINGERPRINT:]
            end = os.fstat(self.stream.fileno()).st_size if live else self._backlog_end
            yield self._lines.feed(data[overlap:], live)._replace(more=self._position < end, rewound=rewound)


class LogFile:
    """What the file holds when this is made is its backlog.

    One that `is_held` open by the server is still its log when its name is gone.
    """

    def __init__(self, path: Path, is_held: bool = False) -> None:
        self._path, self._is_held = path, is_held
        self._current: _OpenFile | None = None
        self._rotated: _OpenFile | None = None
        self._changes: Changes | None = None
        self._next_is_backlog = True
        self._is_stopped = False
        with contextlib.suppress(OSError):  # Following it fails the same way, and reports why.
            self._open()

    def follow(self) -> Iterator[LogBatch]:
        """Yields an empty live batch once it has caught up. Can be called again after an error."""
        try:
            if self._path.suffix == ".gz":
                yield from self._read_archive()
            caught_up, missing_since = False, None
            while not self._is_stopped:
                # A writer that was not told of the rotation goes on writing to the old file.
                for file in filter(None, (self._rotated, self._current)):
                    yield from file.drain()
                awaits_successor = False
                try:
                    if not self._current or not os.path.samestat(self._path.stat(), self._current.identity):
                        self._open()
                        continue
                    missing_since = None
                except FileNotFoundError:
                    self._next_is_backlog = False
                    missing_since = missing_since or time.monotonic()
                    awaits_successor = caught_up and time.monotonic() - missing_since <= ROTATION_GRACE
                    if not awaits_successor and not (self._is_held and self._current):
                        raise
                if not caught_up:
                    caught_up = True
                    yield LogBatch(live=True)
                changes = self._changes
                if awaits_successor or not changes or changes.wait(WATCHED_PAUSE if changes.works else PAUSE):
                    time.sleep(_GATHER)
        except OSError as error:
            raise unreadable(self._path, error) from None

    def stop(self) -> None:
        """From another thread: ends `follow` at its next look."""
        self._is_stopped = True

    def __del__(self) -> None:
        """A removed container's log takes up its space for as long as it is open."""
        for file in filter(None, (self._rotated, self._current)):
            file.stream.close()
        if self._changes:
            self._changes.close()

    def _open(self) -> None:
        opened = _OpenFile(self._path, self._next_is_backlog)
        if self._rotated:
            self._rotated.stream.close()
        self._rotated, self._current, self._next_is_backlog = self._current, opened, False
        if self._changes:
            self._changes.close()
        self._changes = Changes(file.stream.fileno() for file in (self._rotated, opened) if file)

    def _read_archive(self) -> Iterator[LogBatch]:
        if self._next_is_backlog or self._current:
            with self._path.open("rb") as stream:
                self._current, self._next_is_backlog = None, False
                yield from read_whole(stream, self._path)
        yield LogBatch(live=True)
        select.select([], [], [])  # Nothing is ever added to it.
