"""Reads saved logs into a tracker, with no server to ask."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ollama_exporter.errors import SourceError, UserError
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.sources.journal import Journal
from ollama_exporter.sources.logfile import read_whole, unreadable
from ollama_exporter.sources.readings import LogBatch, SourceState
from ollama_exporter.tracker import Tracker

Progress = Callable[[Path, int, int | None], None]  # the log, and bytes done of how many

_JOURNAL_FILE = b"LPKSHHRH"
_ARCHIVES = {b"\xfd7zXZ": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat", b"BZh": "bzcat", b"PK\x03\x04": "unzip -p"}


def read_saved_logs(paths: Sequence[Path], unit: str, tracker: Tracker, progress: Progress) -> list[str]:
    """Returns what could not be read. Raises UserError if that is everything."""
    problems, recognised = [], False
    for path in dict.fromkeys(paths):
        decoder = Decoder(time.time())
        try:
            for batch in _batches(path, unit, progress):
                tracker.consume("file", str(path), decoder.decode(batch), counted=True)
            if not decoder.recognised:
                problems.append(_nothing_in(path, unit))
        except SourceError as error:
            if not decoder.recognised:
                raise
            problems.append(str(error))
        recognised = recognised or decoder.recognised
    if not recognised:
        raise UserError(problems[0])
    tracker.report("saved", SourceState("file"))
    tracker.end_of_backlog()
    tracker.name_the_rest()
    return problems


def _nothing_in(path: Path, unit: str) -> str:
    name = "standard input" if str(path) == "-" else path
    return (
        f"{name} has no line of Ollama's or the kernel's, so it shows nothing either way; "
        f"save a log with `journalctl -u {unit} --no-pager` or `docker logs NAME 2>&1`"
    )


def _batches(path: Path, unit: str, progress: Progress) -> Iterator[LogBatch]:
    try:
        if path.is_dir():
            for batch in Journal(path, unit, ollama=True, kernel=True).read_whole():
                progress(path, 0, None)
                yield batch
            return
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
            assert isinstance(stream, io.BufferedReader)
            _check_is_text(stream.peek(8), path)
            size = os.fstat(stream.fileno()).st_size if stream.seekable() else None
            for batch in read_whole(stream, path):
                progress(path, stream.tell() if size else 0, size)
                yield batch
    except OSError as error:
        raise unreadable(path, error) from None


def _check_is_text(start: bytes, path: Path) -> None:
    if start.startswith(_JOURNAL_FILE):
        raise SourceError(f"{path} is one file of a journal; give the directory that holds it")
    for magic, unpack in _ARCHIVES.items():
        if start.startswith(magic):
            raise SourceError(
                f"{path} is compressed, but not with gzip; use `{unpack} FILE | ollama-exporter doctor -`"
            )
