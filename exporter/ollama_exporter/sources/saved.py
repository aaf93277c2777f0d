"""A saved log, read once to its end."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.lines import CHUNK, Lines

_GZIP = b"\x1f\x8b"


def unreadable(path: Path, error: OSError) -> SourceError:
    remedy = "let this user read it" if isinstance(error, PermissionError) else "check the path"
    return SourceError(f"cannot read {path}: {error.strerror}", remedy)


def read_whole(stream: io.BufferedReader, name: Path) -> Iterator[LogBatch]:
    """Plain or gzipped."""
    lines = Lines()
    reader = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
    try:
        while chunk := reader.read1(CHUNK):
            yield lines.feed(chunk, live=False)._replace(more=True)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield LogBatch(live=False)
        raise SourceError(f"{name} is a damaged or incomplete gzip file", "read the rest with zcat") from None
    yield lines.finish(live=False)
