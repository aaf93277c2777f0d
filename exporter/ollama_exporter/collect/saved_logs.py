"""Reads saved logs into a tracker, with no server to ask."""

import contextlib
import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records.errors import SourceError, UserError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.records.readings import SourceState
from ollama_exporter.sources.journal import Journal
from ollama_exporter.sources.logfile import read_whole, unreadable
from ollama_exporter.tracker import Tracker

Progress = Callable[[Path, int, int | None], None]  # the log, and bytes done of how many

_BATCHES_TO_DATE = 50
_JOURNAL_FILE = b"LPKSHHRH"
_ARCHIVES = {b"\xfd7zXZ": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat", b"BZh": "bzcat", b"PK\x03\x04": "unzip -p"}


def read_saved_logs(paths: Sequence[Path], unit: str, tracker: Tracker, progress: Progress) -> list[str]:
    """Returns what could not be read. Raises UserError if that is everything."""
    problems, saw_ollama, saw_kernel = [], False, False
    ordered = sorted(dict.fromkeys(paths), key=lambda path: _start(path, unit)) if len(paths) > 1 else paths
    for path in ordered:
        decoder = Decoder(time.time())
        try:
            for batch in _batches(path, unit, progress):
                tracker.consume("file", str(path), decoder.decode(batch), counted=True)
            if not decoder.saw_ollama and not decoder.saw_kernel:
                problems.append(_nothing_in(path, unit))
        except SourceError as error:
            if not decoder.saw_ollama and not decoder.saw_kernel:
                raise
            problems.append(str(error))
        if decoder.runs_backwards:
            raise UserError(f"{path} has its newest lines first; save it without -r, or pass it through tac")
        if len(decoder.writers) > 1:
            writers = ", ".join(decoder.writers)
            problems.append(
                f"{path} was read as one server's log, but has lines of {writers}; give each alone."
            )
        saw_ollama, saw_kernel = saw_ollama or decoder.saw_ollama, saw_kernel or decoder.saw_kernel
    if not saw_ollama and not saw_kernel:
        raise UserError(problems[0])
    for source, seen in (("file", saw_ollama), ("kernel", saw_kernel)):
        if seen:
            tracker.report(source, SourceState(source))
    tracker.end_of_backlog()
    tracker.name_the_rest()
    return problems


def _start(path: Path, unit: str) -> float:
    """Rotated logs are listed newest first. One without Ollama's lines comes last, when loads are known."""
    if str(path) == "-" or not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113
        return math.inf  # A pipe can be read only once.
    decoder = Decoder(time.time())
    with contextlib.suppress(SourceError):
        for batch in islice(_batches(path, unit, lambda *_: None), _BATCHES_TO_DATE):
            times = [when for when, _ in decoder.decode(batch).events if when]
            if times and decoder.saw_ollama:
                return min(times)
    return math.inf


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
