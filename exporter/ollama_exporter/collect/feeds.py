"""Which logs to read for a server, and the way from each to the tracker."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from ollama_exporter.collect.poller import Poller, explain
from ollama_exporter.collect.target import Target
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.events import Timed
from ollama_exporter.records.events.loads import LoadStarted
from ollama_exporter.records.events.requests import Answered, ChatCut, PromptCut
from ollama_exporter.records.events.startup import ServerEvent, ServerSettings
from ollama_exporter.records.logs import Decoded, LogBatch, Origin
from ollama_exporter.records.readings import SourceState
from ollama_exporter.sources import journal, kmsg
from ollama_exporter.sources.logfile import LogFile, LogPipe, starts
from ollama_exporter.tracker import Tracker

_IN_CONTAINER = Path("/run/systemd/container")  # where journald does not read the kernel's messages
_STARTS_TRIED = 50
_ZONED = (PromptCut, ChatCut, LoadStarted, ServerSettings)


class Feed:
    """One log. `sources` are the names under which its state is reported."""

    def __init__(
        self,
        name: str,
        sources: tuple[str, ...],
        follow: Callable[[], Iterator[LogBatch]],
        is_foreign: Callable[[], bool] = lambda: False,
        starts: Callable[[], Iterator[list[LogBatch]]] | None = None,
    ) -> None:
        self.name, self.sources, self._follow, self._is_foreign = name, sources, follow, is_foreign
        self._starts = starts
        self._started = time.time()
        self._decoder = Decoder(self._started)
        self._past_history = False
        self._problem: str | None = ""
        self.has_spoken = False

    @property
    def has_no_ollama_line(self) -> bool:
        return self.sources == ("file",) and not self._problem and not self._decoder.saw_ollama

    def run(
        self, tracker: Tracker, backlog_only: bool = False, on_batch: Callable[[], None] = lambda: None
    ) -> None:
        """Returns when the log fails, having reported why. With `backlog_only`, the backlog is counted."""
        try:
            with contextlib.closing(self._follow()) as batches:  # type: ignore[type-var]
                for batch in batches:
                    self._report(tracker, None)
                    self._deliver(tracker, batch, backlog_only)
                    self.has_spoken = True
                    if batch.live or self._past_history:
                        tracker.set_replaying(self.name, False)
                        if backlog_only:
                            return
                        on_batch()
        except Exception as error:
            self._report(tracker, explain(error))
        self.has_spoken = True
        tracker.set_replaying(self.name, False)

    def read_start(self, tracker: Tracker) -> None:
        """Only what the server said of itself when it last started. Pipes and archives are read whole."""
        if not self._starts:
            self.run(tracker, backlog_only=True)
            if sum(count.lines for count in tracker.snapshot().log_counts.values()):
                self._report(tracker, None)  # A pipe that ends has said all that was wanted.
            return
        try:
            for head in () if self._is_foreign() else islice(self._starts(), _STARTS_TRIED):
                decoded = (timed for batch in head for timed in self._decoder.decode(batch).events)
                # The loads that followed the start may be long gone.
                events = [timed for timed in decoded if isinstance(timed[1], ServerEvent)]
                if any(isinstance(event, ServerSettings) for _, event in events):
                    tracker.consume(self.sources[0], self.name, Decoded(events, 0, 0), counted=False)
                    break
        except Exception as error:
            self._report(tracker, explain(error))

    def foreign_state(self, unit: str) -> tuple[SourceState, ...]:
        """Checked at each poll, because a log that is not Ollama's may never have a line."""
        if "journal" not in self.sources or not self._is_foreign():
            return ()
        problem = (
            f"Ollama does not run as {unit}, so its log is not there; name its unit with --ollama.unit, "
            "or give its output with --logs.file"
        )
        return (SourceState("journal", problem),)

    def _report(self, tracker: Tracker, problem: str | None) -> None:
        if problem != self._problem:
            self._problem = problem
            for source in self.sources:
                tracker.report(f"{self.name} {source}", SourceState(source, problem))

    def _deliver(self, tracker: Tracker, batch: LogBatch, count_backlog: bool) -> None:
        if self._is_foreign():
            entries = [entry for entry in batch.entries if entry[1] is Origin.SYSTEM]
            batch = LogBatch(batch.live, entries=entries)
        live = batch.live or self._past_history
        decoded = self._decoder.decode(batch, time.time() if live else None)
        if batch.dated and not live:
            old, new = _split_by_date(decoded, self._started)
            if new:
                tracker.consume(self.sources[0], self.name, Decoded(old, 0, 0), count_backlog)
                decoded, live, self._past_history = decoded._replace(events=new), True, True
        tracker.consume(self.sources[0], self.name, decoded, live or count_backlog)


def _split_by_date(decoded: Decoded, started: float) -> tuple[list[Timed], list[Timed]]:
    """What came before a time, and what since. Only Ollama's own timestamps have a zone to go by."""
    events = decoded.events
    zoned = (
        n for n, (when, event) in enumerate(events) if isinstance(event, _ZONED) and (when or 0) >= started
    )
    first = next(zoned, len(events))
    since = events[first:]
    stale = [timed for timed in since if isinstance(timed[1], Answered) and (timed[0] or 0) < started - 1]
    return events[:first] + stale, [timed for timed in since if timed not in stale]


def file_feeds(target: Target) -> list[Feed]:
    """What the files hold at this moment is their backlog."""
    feeds = []
    for path in target.log_files:
        log = LogPipe(path) if LogPipe.suits(path) else LogFile(path)
        search = partial(starts, path) if isinstance(log, LogFile) and path.suffix != ".gz" else None
        feeds.append(Feed(f"file {path}", ("file",), log.follow, starts=search))
    return feeds


def system_feeds(target: Target, poller: Poller) -> list[Feed]:
    """The journal and the kernel's ring. The kernel's messages come from one of them, never both."""
    directory, wants_kernel = target.journal_directory, "kernel" in target.collectors
    has_journal = journal.exists(directory) and "journal" in target.collectors
    ollama = has_journal and not target.log_files
    kernel = has_journal and wants_kernel and bool(directory or not _IN_CONTAINER.exists())
    reader = journal.Journal(directory, target.unit, ollama=ollama, kernel=kernel)
    if (ollama or kernel) and not _opens(reader) and not directory and kmsg.is_readable():
        kernel = False
        reader = journal.Journal(directory, target.unit, ollama=ollama, kernel=kernel)

    feeds = []
    if ollama or kernel:
        sources = ("journal",) * ollama + ("kernel",) * kernel
        is_foreign = poller.runs_outside_unit if ollama and not directory else lambda: False
        feeds.append(Feed("journal", sources, reader.follow, is_foreign, reader.starts))
    if wants_kernel and not kernel and poller.is_local and kmsg.DEVICE.exists():
        feeds.append(Feed("kmsg", ("kernel",), kmsg.follow))
    return feeds


def _opens(reader: journal.Journal) -> bool:
    try:
        reader.open()
    except SourceError:  # Following it fails the same way, and reports why.
        return False
    return True
