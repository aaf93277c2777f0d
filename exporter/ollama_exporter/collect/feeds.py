"""Which logs to read for a server, and the way from each to the tracker."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from ollama_exporter.collect import trust
from ollama_exporter.collect.poller import as_source_error
from ollama_exporter.collect.target import Target
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.grammar.repeats import Repeats
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.events import Timed
from ollama_exporter.records.events.startup import ServerEvent, ServerSettings
from ollama_exporter.records.logs import AccessOnly, Decoded, Foreign, KernelOnly, LogBatch, Origin
from ollama_exporter.records.readings import SourceState
from ollama_exporter.sources import journal, kmsg
from ollama_exporter.sources.journal import Journal, Writer
from ollama_exporter.sources.logfile import LogFile
from ollama_exporter.sources.logpipe import LogPipe
from ollama_exporter.sources.starts import starts
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.logs import OLLAMA_LOGS

OLLAMAS_LOG = "found"  # The state of a log that was not named is kept here, so that the next replaces it.

_IN_CONTAINER = Path("/run/systemd/container")  # where journald does not read the kernel's messages
_STARTS_TRIED = 50


class Feed:
    """One log. `sources` are the names under which its state is reported."""

    def __init__(
        self,
        name: str,
        sources: tuple[str, ...],
        follow: Callable[[], Iterator[LogBatch]],
        starts: Callable[[], Iterator[list[LogBatch]]] | None = None,
        repeats: Repeats | None = None,
        detail: str = "",
        stop: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.sources, self._follow, self._stop = name, sources, follow, stop
        self._starts, self._detail = starts, detail
        self._reports_as: str | None = OLLAMAS_LOG if "journal" in sources else name
        self._started = time.time()
        self._since: float | None = None
        self._leaves_out_ollama = self.is_stopped = False
        self._decoder = Decoder(self._started, repeats)
        self._has_caught_up = False
        self._problem: str | None = ""
        self.has_spoken = False
        self.earliest: float | None = None  # the first time that Ollama's log has shown

    def found_late(self, started: float, since: float, detail: str | None) -> None:
        """Its backlog counts from `started`, and is passed over before `since`.

        Without a `detail`, another feed speaks for it.
        """
        self._started, self._since = started, since
        self._reports_as, self._detail = OLLAMAS_LOG if detail else None, detail or ""

    def leave_out_ollama(self) -> None:
        """The unit is not our server's, so only the system's entries are still of use."""
        self._leaves_out_ollama = True

    def stop(self) -> None:
        self.is_stopped = self._leaves_out_ollama = True
        self._stop()

    def run(
        self, tracker: Tracker, backlog_only: bool = False, on_batch: Callable[[], None] = lambda: None
    ) -> None:
        """Returns when the log fails, having reported why. With `backlog_only`, the backlog is counted."""
        try:
            with contextlib.closing(self._follow()) as batches:  # type: ignore[type-var]
                for batch in batches:
                    if self.is_stopped:
                        return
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
        if not self.is_stopped:
            tracker.set_replaying(self.name, False)

    def share(self, repeats: Repeats) -> None:
        """For files that are read in turn, of which one may repeat another."""
        repeats.begin_again()
        self._decoder = Decoder(self._started, repeats)

    def read_start(self, tracker: Tracker, whole: bool = False) -> None:
        """Only what the server said of itself when it last started. Pipes and archives are read whole."""
        if whole or not self._starts:
            self.run(tracker, backlog_only=True)
            if self._decoder.saw_text:
                self._judge(tracker)  # A pipe that ends has said all that was wanted.
            return
        try:
            for head in () if self._leaves_out_ollama else islice(self._starts(), _STARTS_TRIED):
                decoded = (timed for batch in head for timed in self._decoder.decode(batch).events)
                # The loads that followed the start may be long gone.
                events = [timed for timed in decoded if isinstance(timed[1], ServerEvent)]
                if any(isinstance(event, ServerSettings) for _, event in events):
                    tracker.consume(self.sources[0], self.name, Decoded(events, 0, 0), counted=False)
                    break
        except Exception as error:
            self._report(tracker, as_source_error(error))

    def _report(
        self, tracker: Tracker, error: SourceError | None, kind: type[SourceState] = SourceState
    ) -> None:
        if (problem := str(error) if error else None) == self._problem:
            return
        self._problem = problem
        for source in self.sources:
            if source == "kernel":
                tracker.report(f"{self.name} {source}", kind.of(source, error))
            elif self._reports_as and not self._leaves_out_ollama:
                tracker.report(self._reports_as, kind.of(source, error)._replace(detail=self._detail))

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
        if self._leaves_out_ollama:
            entries = [entry for entry in batch.entries if entry[1] is Origin.SYSTEM]
            batch = LogBatch(batch.live, entries=entries)
        decoded = self._decoder.decode(batch, time.time() if batch.live else None)
        self._judge(tracker)
        if not (self.earliest or self._leaves_out_ollama) and self.sources[0] in OLLAMA_LOGS:
            times = (self._decoder.latest, *(when for when, _ in decoded.events))
            self.earliest = min(filter(None, times), default=None)
        source, counted = self.sources[0], batch.live or count_backlog
        if since := self._since:
            decoded = decoded._replace(events=[timed for timed in decoded.events if (timed[0] or 0) >= since])
        # The journal and the kernel date each entry as it arrives.
        is_mixed = not batch.entries if batch.live else self._since is not None
        if is_mixed and not count_backlog:
            for is_new, events in groupby(decoded.events, self._is_new):
                tracker.consume(source, self.name, Decoded(list(events), 0, 0), is_new)
            decoded = decoded._replace(events=[])
        tracker.consume(source, self.name, decoded, counted)

    def _is_new(self, timed: Timed) -> bool:
        """A line counts if it was written after the start. Access lines give only the second."""
        written = timed[0] or 0
        return written >= (self._started if written % 1 else int(self._started))


def file_feeds(target: Target) -> list[Feed]:
    return [file_feed(path) for path in {os.path.realpath(path): path for path in target.log_files}.values()]


def file_feed(path: Path, is_held: bool = False) -> Feed:
    """What the file holds at this moment is its backlog."""
    name, detail = f"file {path}", "standard input" if str(path) == "-" else str(path)
    if LogPipe.suits(path):
        repeats = Repeats(followed=True, piped=True)
        return Feed(name, ("file",), LogPipe(path).follow, repeats=repeats, detail=detail)
    log, search = LogFile(path, is_held), partial(starts, path) if path.suffix != ".gz" else None
    return Feed(name, ("file",), log.follow, search, Repeats(followed=True), detail, log.stop)


def journal_feed(target: Target, writer: Writer) -> Feed:
    """For entries other than those of the system's feed, which has the notices about --ollama.unit."""
    notices = [journal.notices_of(writer.unit)] if writer.unit and writer.unit != target.unit else []
    reader = Journal(target.journal_directory, writer, notices)
    return Feed(f"journal of {writer.name}", ("journal",), reader.follow, reader.starts, stop=reader.close)


def system_feeds(target: Target, is_local: bool) -> list[Feed]:
    """The journal and the kernel's ring. The kernel's messages come from one of them, never both."""
    directory, wants_kernel = target.journal_directory, "kernel" in target.collectors
    has_journal = journal.exists(directory) and "journal" in target.collectors
    writer = Writer.of_unit(target.unit) if has_journal and not target.log_files else None
    kernel = has_journal and wants_kernel and bool(directory or not _IN_CONTAINER.exists())
    reader = Journal(directory, writer, journal.system_matches(target.unit, kernel))
    if (writer or kernel) and not _opens(reader) and not directory and kmsg.is_readable():
        kernel = False
        reader = Journal(directory, writer, journal.system_matches(target.unit, kernel))

    feeds = []
    if writer or kernel:
        sources = ("journal",) * bool(writer) + ("kernel",) * kernel
        detail = f"the journal of {target.unit}"
        feeds.append(Feed("journal", sources, reader.follow, reader.starts, detail=detail))
    if wants_kernel and not kernel and is_local and kmsg.DEVICE.exists():
        feeds.append(Feed("kmsg", ("kernel",), kmsg.follow))
    return feeds


def _opens(reader: Journal) -> bool:
    try:
        reader.open()
    except SourceError:  # Following it fails the same way, and reports why.
        return False
    return True
