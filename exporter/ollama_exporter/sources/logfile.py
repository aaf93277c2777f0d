"""A log file, followed across rotation and truncation, or a pipe."""

import contextlib
import gzip
import io
import os
import select
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.records.units import MIB
from ollama_exporter.sources.lines import CHUNK, Lines

BACKLOG = 256 * MIB
PAUSE = 0.25  # seconds between looks at a file
ROTATION_GRACE = 2.0  # seconds for which the path may be missing
HISTORY_PAUSE = 1.5  # A pipe that is silent for this long has delivered its history.
HISTORY_TIME = 5.0  # After this long, any pause will do: a busy server never makes a long one.

_START = b"server config"  # in the first line that a server logs
_HEAD = 4 * CHUNK  # bytes within which it has said all about itself
_SEARCH_STEP = 4 * CHUNK
_BRIEF_PAUSE = 0.02
_FINGERPRINT = 256
_GZIP = b"\x1f\x8b"


def unreadable(path: Path, error: OSError) -> SourceError:
    remedy = "let this user read it" if isinstance(error, PermissionError) else "check the path"
    return SourceError(f"cannot read {path}: {error.strerror}", remedy)


def read_whole(stream: io.BufferedReader, name: Path) -> Iterator[LogBatch]:
    """A saved log, plain or gzipped, to its end."""
    lines = Lines()
    reader = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
    try:
        while chunk := reader.read1(CHUNK):
            yield lines.feed(chunk, live=False)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SourceError(f"{name} is a damaged or incomplete gzip file", "read the rest with zcat") from None
    yield lines.finish(live=False)


def starts(path: Path) -> Iterator[list[LogBatch]]:
    """What follows each line that may be a server's first, newest first. The rest is not parsed."""
    try:
        with path.open("rb") as stream:
            file, size = stream.fileno(), os.fstat(stream.fileno()).st_size
            for end in range(size, max(size - BACKLOG, 0), -_SEARCH_STEP):
                begin = max(end - _SEARCH_STEP, 0)
                block = os.pread(file, end - begin + len(_START) - 1, begin)
                while (found := block.rfind(_START)) >= 0:
                    yield _head(file, begin + found)
                    block = block[:found]
    except OSError as error:
        raise unreadable(path, error) from None


def _head(file: int, position: int) -> list[LogBatch]:
    before = os.pread(file, min(position, CHUNK), max(position - CHUNK, 0))
    line, lines = position - len(before.rpartition(b"\n")[2]), Lines()
    return [lines.feed(os.pread(file, CHUNK, at), live=False) for at in range(line, line + _HEAD, CHUNK)]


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
            overlap = len(self._last_read)
            data = os.pread(self.stream.fileno(), overlap + wanted, self._position - overlap)
            # The size alone would miss a file that was truncated and has outgrown our position since.
            if not data.startswith(self._last_read) or (not live and len(data) == overlap):
                self._position, self._backlog_end, self._lines, self._last_read = 0, 0, Lines(), b""
                continue
            if len(data) == overlap:
                return
            self._position += len(data) - overlap
            self._last_read = data[-_FINGERPRINT:]
            yield self._lines.feed(data[overlap:], live)


class LogFile:
    """What the file holds when this is made is its backlog."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._current: _OpenFile | None = None
        self._rotated: _OpenFile | None = None
        self._next_is_backlog = True
        with contextlib.suppress(OSError):  # Following it fails the same way, and reports why.
            self._open()

    def follow(self) -> Iterator[LogBatch]:
        """Yields an empty live batch once it has caught up. Can be called again after an error."""
        try:
            if self._path.suffix == ".gz":
                yield from self._read_archive()
            caught_up, missing_since = False, None
            while True:
                # A writer that was not told of the rotation goes on writing to the old file.
                for file in filter(None, (self._rotated, self._current)):
                    yield from file.drain()
                try:
                    if not self._current or not os.path.samestat(self._path.stat(), self._current.identity):
                        self._open()
                        continue
                    missing_since = None
                except FileNotFoundError:
                    self._next_is_backlog = False
                    missing_since = missing_since or time.monotonic()
                    if not caught_up or time.monotonic() - missing_since > ROTATION_GRACE:
                        raise
                if not caught_up:
                    caught_up = True
                    yield LogBatch(live=True)
                time.sleep(PAUSE)
        except OSError as error:
            raise unreadable(self._path, error) from None

    def _open(self) -> None:
        opened = _OpenFile(self._path, self._next_is_backlog)
        if self._rotated:
            self._rotated.stream.close()
        self._rotated, self._current, self._next_is_backlog = self._current, opened, False

    def _read_archive(self) -> Iterator[LogBatch]:
        if self._next_is_backlog or self._current:
            with self._path.open("rb") as stream:
                self._current, self._next_is_backlog = None, False
                yield from read_whole(stream, self._path)
        yield LogBatch(live=True)
        select.select([], [], [])  # Nothing is ever added to it.


class LogPipe:
    """Standard input or a named pipe. `docker logs -f` and its like begin with their history."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._live = False

    @staticmethod
    def suits(path: Path) -> bool:
        return str(path) in ("-", "/dev/stdin") or (os.access(path, os.F_OK) and path.is_fifo())

    def follow(self) -> Iterator[LogBatch]:
        named = str(self._path) not in ("-", "/dev/stdin")
        try:
            # Opened for writing too, a named pipe outlives each of its writers.
            mode = os.O_RDWR if os.access(self._path, os.W_OK) else os.O_RDONLY
            descriptor = os.open(self._path, mode) if named else os.dup(0)
        except OSError as error:
            raise unreadable(self._path, error) from None
        try:
            yield from self._read(descriptor)
        finally:
            os.close(descriptor)
        raise SourceError(
            f"the log on {self._path if named else 'standard input'} has ended",
            "start again, or follow a file",
        )

    def _read(self, descriptor: int) -> Iterator[LogBatch]:
        lines, began = Lines(), time.monotonic()
        while True:
            pause = HISTORY_PAUSE if time.monotonic() - began < HISTORY_TIME else _BRIEF_PAUSE
            if not self._live and not select.select([descriptor], [], [], pause)[0]:
                self._live = True
                yield LogBatch(live=True)
            if not (chunk := os.read(descriptor, CHUNK)):
                break
            batch = lines.feed(chunk, self._live)
            yield batch._replace(dated=not self._live)
        if (last := lines.finish(self._live)).text:
            yield last._replace(dated=not self._live)
