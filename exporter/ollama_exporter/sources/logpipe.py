"""A log on standard input or in a named pipe."""

import contextlib
import fcntl
import os
import sys
import termios
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.lines import CHUNK, Lines
from ollama_exporter.sources.saved import unreadable
from ollama_exporter.sources.waiting import until_readable

FIRST_PAUSE = 1.5  # seconds. `docker logs -f` and its like take a while to begin with their history.
PAUSE = 0.1  # A pipe that is silent for this long has no more for now.

_STDIN = ("-", "/dev/stdin")


class LogPipe:
    """What standard input holds when this is made is its backlog."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._named = str(path) not in _STDIN
        self._backlog = 0
        with contextlib.suppress(OSError):  # as for /dev/null
            if not self._named:
                self._backlog = int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)

    @staticmethod
    def suits(path: Path) -> bool:
        return str(path) in _STDIN or (os.access(path, os.F_OK) and path.is_fifo())

    def follow(self) -> Iterator[LogBatch]:
        """Yields an empty live batch at each pause."""
        try:
            # Opened for writing too, a named pipe outlives each of its writers.
            mode = os.O_RDWR if os.access(self._path, os.W_OK) else os.O_RDONLY
            descriptor = os.open(self._path, mode) if self._named else os.dup(0)
        except OSError as error:
            raise unreadable(self._path, error) from None
        try:
            yield from self._read(descriptor)
        finally:
            os.close(descriptor)
        raise SourceError(
            f"the log on {self._path if self._named else 'standard input'} has ended",
            "start again, or follow a file",
        )

    def _read(self, descriptor: int) -> Iterator[LogBatch]:
        lines, pause, read = Lines(), FIRST_PAUSE, 0
        while True:
            if not until_readable(descriptor, pause):
                pause = PAUSE
                yield LogBatch(live=True)
            backlog = self._backlog
            if not (chunk := os.read(descriptor, min(backlog or CHUNK, CHUNK))):
                break
            read, self._backlog = read + len(chunk), backlog and backlog - len(chunk)
            yield lines.feed(chunk, live=not backlog)._replace(more=len(chunk) != backlog)
        if read:
            yield lines.finish(live=True)
