"""Keeps the feeds on the log of the server at our address, as that server comes, goes and moves."""

import time

from ollama_exporter.collect.feeds import OLLAMAS_LOG, Feed, file_feed, journal_feed
from ollama_exporter.collect.locate import Locator, Place, is_starting, own_unit
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import Foreign
from ollama_exporter.records.readings import ProcessReading, ServerProcess, Service
from ollama_exporter.sources import journal
from ollama_exporter.tracker import Tracker

_START_PRECISION = 2.0  # seconds. /proc counts a process's start from a boot time in whole seconds.
_ANOTHERS = SourceError(
    "the Ollama at --ollama.url was not found on this host, and the one that runs here is another",
    "check --ollama.url, or give --ollama.unit or --logs.file",
)


class Attachment:
    """`usual` is the feed with the journal of --ollama.unit, which is read until the log proves elsewhere."""

    def __init__(self, target: Target, locator: Locator, tracker: Tracker, usual: Feed | None) -> None:
        self._target, self._locator, self._tracker, self._usual = target, locator, tracker, usual
        self._started = time.time()
        self._place = locator.usual if usual else None
        self._located: tuple[int, float] | None = None  # the server that `_place` is known to be right for
        self._has_read = False
        self.feeds: list[Feed] = []
        self.service: Service | None = None

    def update(self, processes: ProcessReading | None, unit_is_anothers: bool) -> None:
        """While the server is down, its log stays the one that it had."""
        if server := processes and processes.server:
            if (server.pid, server.started) != self._located:
                self._look_for(server)
        elif unit_is_anothers and not self._located:
            self.service = Service(None)
            self._detach(_ANOTHERS)
        self._has_read |= self._place is not None

    def _look_for(self, server: ServerProcess) -> None:
        place = None
        try:
            place = self._locator.locate(server)
        except SourceError as error:
            self._detach(error)
        else:
            if not (place == self._locator.usual and is_starting(server)):
                self._located = server.pid, server.started
            if place != self._place:
                self._attach(place, server)
        if not self._target.unit_was_named:
            self.service = Service(own_unit(server, place))

    def _attach(self, place: Place, server: ServerProcess) -> None:
        self._stop()
        # What an earlier server wrote may have been read already, from its own log.
        since = server.started - _START_PRECISION if self._has_read else 0.0
        directory = self._target.journal_directory
        if place.writer and journal.exists(directory):
            self.feeds = [journal_feed(self._target, place.writer)]
        else:
            self.feeds = [file_feed(path, is_held=True) for path in place.files]
        for feed in self.feeds:
            feed.found_late(self._started, since, str(place) if feed is self.feeds[0] else None)
            self._tracker.set_replaying(feed.name, True)
        self._place = place

    def _detach(self, error: SourceError) -> None:
        self._stop()
        source = "journal" if journal.exists(self._target.journal_directory) else "file"
        self._tracker.report(OLLAMAS_LOG, Foreign.of(source, error))

    def _stop(self) -> None:
        if self._usual:
            self._usual.leave_out_ollama()
        for feed in self.feeds:
            feed.stop()
            self._tracker.set_replaying(feed.name, False)
        self._place, self.feeds = None, []
