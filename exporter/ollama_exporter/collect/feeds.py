"""Which logs to read for a server, and the way from each to the tracker."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from ollama_exporter.collect import trust
from ollama_exporter.collect.poller import Poller, as_source_error
from ollama_exporter.collect.target import Target
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.grammar.repeats import Repeats
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.events import Timed
from ollama_exporter.records.events.startup import ServerEvent, ServerSettings
from ollama_exporter.records.logs import AccessOnly, Decoded, Foreign, KernelOnly, LogBatch, Origin
from ollama_exporter.records.readings import SourceState
from ollama_exporter.sources import journal, kmsg
from ollama_exporter.sources.logfile import LogFile
from ollama_exporter.sources.logpipe import LogPipe
from ollama_exporter.sources.starts import starts
from ollama_exporter.tracker import Tracker

_IN_CONTAINER = Path("/run/systemd/container")  # where journald does not read the kernel's messages
_STARTS_TRIED = 50


class Feed:
    """One log. `sources` are the names under which its state is reported."""

    def __init__(
        self,
        name: str,
        sources: tuple[str, ...],
        follow: Callable[[], Iterator[LogBatch]],
        is_foreign: Callable[[], bool] = lambda: False,
        starts: Callable[[], Iterator[list[LogBatch]]] | None = None,
        repeats: Repeats | None = None,
    ) -> None:
        self.name, self.sources, self._follow, self._is_foreign = name, sources, follow, is_foreign
        self._starts = starts
        self._started = time.time()
        self._decoder = Decoder(self._started, repeats)
        self._has_caught_up = False
        self._problem: str | None = ""
        self.has_spoken = False

    def run(
        self, tracker: Tracker, backlog_only: bool = False, on_batch: Callable[[], None] = lambda: None
    ) -> None:
        """Returns when the log fails, having reported why. With `backlog_only`, the backlog is counted."""
        try:
            with contextlib.closing(self._follow()) as batches:  # type: ignore[type-var]
                for batch in batches:
                    self._deliver(tracker, batch, backlog_only)
                    self.has_spoken = True
                    # A busy server's log may never pause.
                    is_current = not batch.more or self._decoder.latest >= self._started
                    self._has_caught_up |= batch.live and is_current
                    if self._has_caught_up:
                        tracker.set_replaying(self.name, False)
                        if backlog_only:
                            self._deliver(tracker, LogBatch(live=True), backlog_only)  # what was held back
                            return
                        on_batch()
        except Exception as error:
            self._report(tracker, as_source_error(error))
        self.has_spoken = True
        tracker.set_replaying(self.name, False)

    def share(self, repeats: Repeats) -> None:
        """For files that are read in turn, of which one may repeat another."""
        repeats.begin_again()
        self._decoder = Decoder(self._started, repeats)

    def read_start(self, tracker: Tracker) -> None:
        """Only what the server said of itself when it last started. Pipes and archives are read whole."""
        if not self._starts:
            self.run(tracker, backlog_only=True)
            if self._decoder.saw_text:
                self._judge(tracker)  # A pipe that ends has said all that was wanted.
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
            self._report(tracker, as_source_error(error))

    def foreign_state(self, unit: str) -> tuple[SourceState, ...]:
        """Checked at each poll, because a log that is not Ollama's may never have a line."""
        if "journal" not in self.sources or not self._is_foreign():
            return ()
        problem = (
            f"Ollama does not run as {unit}, so its log is not there; name its unit with --ollama.unit, "
            "or give its output with --logs.file"
        )
        return (SourceState("journal", problem),)

    def _report(
        self, tracker: Tracker, error: SourceError | None, kind: type[SourceState] = SourceState
    ) -> None:
        if (problem := str(error) if error else None) != self._problem:
            self._problem = problem
            for source in self.sources:
                tracker.report(f"{self.name} {source}", kind.of(source, error))

    def _judge(self, tracker: Tracker) -> None:
        """An empty file is only quiet. So is one with access lines alone, until a request has run a model."""
        decoder, name = self._decoder, self.name.removeprefix("file ")
        name = "standard input" if name == "-" else name
        if self.sources != ("file",):
            self._report(tracker, None)
        elif decoder.saw_text and not decoder.saw_ollama:
            self._report(tracker, trust.foreign(name), KernelOnly if decoder.saw_kernel else Foreign)
        elif decoder.saw_inference and not decoder.saw_stderr:
            self._report(tracker, trust.access_only(name), AccessOnly)
        elif decoder.writers.are_mixed_now:
            self._report(tracker, trust.several_servers(name, decoder.writers.mixed))
        else:
            self._report(tracker, None)

    def _deliver(self, tracker: Tracker, batch: LogBatch, count_backlog: bool) -> None:
        if self._is_foreign():
            entries = [entry for entry in batch.entries if entry[1] is Origin.SYSTEM]
            batch = LogBatch(batch.live, entries=entries)
        decoded = self._decoder.decode(batch, time.time() if batch.live else None)
        self._judge(tracker)
        source, counted = self.sources[0], batch.live or count_backlog
        # The journal and the kernel date each entry as it arrives.
        if batch.live and not count_backlog and not batch.entries:
            for is_new, events in groupby(decoded.events, self._is_new):
                tracker.consume(source, self.name, Decoded(list(events), 0, 0), is_new)
            decoded = decoded._replace(events=[])
        tracker.consume(source, self.name, decoded, counted)

    def _is_new(self, timed: Timed) -> bool:
        """A line counts if it was written after the start. Access lines give only the second."""
        written = timed[0] or 0
        return written >= (self._started if written % 1 else int(self._started))


def file_feeds(target: Target) -> list[Feed]:
    """What the files hold at this moment is their backlog."""
    feeds = []
    for path in {os.path.realpath(path): path for path in target.log_files}.values():
        log = LogPipe(path) if LogPipe.suits(path) else LogFile(path)
        search = partial(starts, path) if isinstance(log, LogFile) and path.suffix != ".gz" else None
        repeats = Repeats(followed=True, piped=isinstance(log, LogPipe))
        feeds.append(Feed(f"file {path}", ("file",), log.follow, starts=search, repeats=repeats))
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
