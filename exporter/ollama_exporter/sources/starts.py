"""Finds where the server started in a log file, without reading the rest."""

import os
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.lines import CHUNK, Lines
from ollama_exporter.sources.logfile import BACKLOG
from ollama_exporter.sources.saved import unreadable

_START = b"server config"  # in the first line that a server logs
_HEAD = 4 * CHUNK  # bytes within which it has said all about itself
SEARCH_STEP = 4 * CHUNK


def starts(path: Path) -> Iterator[list[LogBatch]]:
    """What follows each line that may be a server's first, newest first. The rest is not parsed."""
    try:
        with path.open("rb") as stream:
            file, size = stream.fileno(), os.fstat(stream.fileno()).st_size
            for end in range(size, max(size - BACKLOG, 0), -SEARCH_STEP):
                begin = max(end - SEARCH_STEP, 0)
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
