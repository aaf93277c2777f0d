"""Reads saved logs into a tracker, with no server to ask."""

import contextlib
import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from ollama_exporter.collect import trust
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.grammar.repeats import Repeats
from ollama_exporter.records.errors import SourceError, UserError
from ollama_exporter.records.events.startup import ServerStarted
from ollama_exporter.records.logs import AccessOnly, Decoded, LogBatch
from ollama_exporter.records.period import format_time
from ollama_exporter.records.readings import SourceState
from ollama_exporter.sources.journal import Journal, Writer, system_matches
from ollama_exporter.sources.saved import read_whole, unreadable
from ollama_exporter.tracker import Tracker

Progress = Callable[[Path, int, int | None], None]  # the log, and bytes done of how many

_BATCHES_TO_DATE = 50
_JOURNAL_FILE = b"LPKSHHRH"
_ARCHIVES = {b"\xfd7zXZ": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat", b"BZh": "bzcat", b"PK\x03\x04": "unzip -p"}


def read_saved_logs(paths: Sequence[Path], unit: str, tracker: Tracker, progress: Progress) -> list[str]:
    """Returns why the logs cannot be trusted in full. Raises UserError if they show nothing.

    The tracker's period bounds what is reported.
    """
    paths = list({os.path.realpath(path): path for path in paths}.values())
    starts = {path: _start(path, unit) if len(paths) > 1 else math.inf for path in paths}
    ordered, repeats = sorted(paths, key=starts.__getitem__), Repeats() if len(paths) > 1 else None
    problems: list[SourceError] = []
    read: dict[str, Decoder] = {}
    server_starts: dict[str, float] = {}  # the first in each log
    reaches_period = False
    for number, path in enumerate(ordered, 1):
        if repeats:
            repeats.begin_again()
            # One whose start is unknown may repeat any line.
            later = (starts[other] if starts[other] < math.inf else -math.inf for other in ordered[number:])
            repeats.needed_from = min(later, default=math.inf)
        name = "standard input" if str(path) == "-" else str(path)
        decoder = read[name] = Decoder(time.time(), repeats)
        try:
            for batch in _batches(path, unit, progress):
                decoded = decoder.decode(batch)
                tracker.consume("file", str(path), decoded, counted=True)
                if len(paths) > 1 and (started := _server_start(decoded)):
                    server_starts.setdefault(name, started)
                times = (decoder.latest or None, *(when for when, _ in decoded.events if not reaches_period))
                reaches_period = reaches_period or any(map(tracker.period.holds, times))
        except SourceError as error:
            if not decoder.saw_ollama and not decoder.saw_kernel:
                raise
            problems.append(error)
        if decoder.runs_backwards:
            raise UserError(f"{path} has its newest lines first; save it without -r, or pass it through tac")

    if not any(decoder.saw_ollama or decoder.saw_kernel for decoder in read.values()):
        if any(count.cut for count in tracker.snapshot().log_counts.values()):
            raise trust.cut_too_short(next(iter(read)), unit)
        raise trust.nothing_in(next(iter(read)), unit)
    if not reaches_period:
        latest = max(decoder.latest for decoder in read.values())
        last = f"its last time is {format_time(latest)}" if latest else "its lines have no times"
        raise UserError(f"the log has no line {tracker.period}, and {last}; check --since and --until")
    problems += _judge(read, unit, tracker)
    problems += _side_by_side(read, server_starts)
    tracker.end_of_backlog()
    tracker.name_the_rest()
    return [f"{problem}." for problem in problems]


def _judge(read: dict[str, Decoder], unit: str, tracker: Tracker) -> Iterator[SourceError]:
    """Reports which sources the logs amount to, and yields what is wrong with them."""
    for name, decoder in read.items():
        if decoder.saw_text and not decoder.saw_ollama and not decoder.saw_kernel:
            yield trust.nothing_in(name, unit)
        if decoder.writers.mixed and len(decoder.writers.hosts) < 2:
            yield trust.several_servers(name, decoder.writers.mixed)
    if len(hosts := sorted({host for decoder in read.values() for host in decoder.writers.hosts})) > 1:
        yield trust.several_servers(" with ".join(read), [f"host {host}" for host in hosts])
    if any(decoder.saw_kernel for decoder in read.values()):
        tracker.report("kernel", SourceState("kernel"))
    if any(decoder.saw_stderr for decoder in read.values()):
        tracker.report("file", SourceState("file"))
    elif names := [name for name, decoder in read.items() if decoder.saw_access]:
        tracker.report("file", AccessOnly.of("file", trust.access_only(names[0])))


def _server_start(decoded: Decoded) -> float | None:
    return next((when for when, event in decoded.events if isinstance(event, ServerStarted)), None)


def _side_by_side(read: dict[str, Decoder], server_starts: dict[str, float]) -> Iterator[SourceError]:
    """A server's logs follow one another, and a start that two of them share has been counted only once."""
    for first, second in pairwise(sorted(server_starts, key=server_starts.__getitem__)):
        if server_starts[second] < read[first].latest - 1:
            yield trust.side_by_side(first, second)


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


def _batches(path: Path, unit: str, progress: Progress) -> Iterator[LogBatch]:
    try:
        if path.is_dir():
            for batch in Journal(path, Writer.of_unit(unit), system_matches(unit, kernel=True)).read_whole():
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
