"""One look at a live server, for the commands that do not stay."""

import time
from collections.abc import Collection

from ollama_exporter.collect.attachment import Attachment
from ollama_exporter.collect.feeds import Feed, file_feeds, system_feeds
from ollama_exporter.collect.poller import Poller
from ollama_exporter.collect.target import Target
from ollama_exporter.grammar.repeats import Repeats
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.logs import OLLAMA_LOGS

_SEARCH_TIME = 10.0
_PAUSE = 1.0  # seconds between polls that tell swapped from thrashing, or unloading from orphaned


class Monitor:
    def __init__(self, target: Target, remembered: int = 100, period: Period = ALL_TIME) -> None:
        self._target = target
        self.poller = Poller(target)
        self.tracker = Tracker(target.unit, remembered=remembered, reserve=target.reserve, period=period)
        self.named_feeds = file_feeds(target)
        self._system_feeds: list[Feed] | None = None
        self._attachment: Attachment | None = None
        self._open_system_logs()

    @property
    def feeds(self) -> list[Feed]:
        """Ollama's log comes before the kernel's, whose kills need its loads to find their model."""
        found = self._attachment.feeds if self._attachment else []
        return [*self.named_feeds, *found, *(self._system_feeds or ())]

    def _open_system_logs(self) -> None:
        target, locator = self._target, self.poller.locator
        if self._system_feeds is not None or not (self.poller.is_local or target.journal_directory):
            return
        self._system_feeds = system_feeds(target, self.poller.is_local)
        if "journal" in target.collectors and not target.log_files and locator.is_this_hosts_journal():
            usual = next((feed for feed in self._system_feeds if "journal" in feed.sources), None)
            self._attachment = Attachment(target, locator, self.tracker, usual)

    def poll(self, search: bool = False) -> None:
        hints = self.tracker.hints()
        seen = self.poller.poll(hints._replace(search=search or hints.search))
        self._open_system_logs()
        if self._attachment:
            self._attachment.update(seen.processes, self.poller.unit_is_anothers())
            seen = seen._replace(service=self._attachment.service)
        self.tracker.observe(seen)

    def read_settings(self, models: Collection[str] = ()) -> None:
        """One poll, and of the logs only the server's latest start, unless one of `models` is loaded."""
        self.poll()
        with_loads = any(runner.name in models for runner in self.tracker.snapshot().loaded)
        for feed in self.feeds:
            if feed.sources[0] in OLLAMA_LOGS:
                self.tracker.set_replaying(feed.name, True)
                feed.read_start(self.tracker, whole=with_loads)
                self.tracker.set_replaying(feed.name, False)

    def examine(self) -> None:
        """Polls, reads the backlog of every log, and polls again as often as that calls for."""
        for feed in self.feeds:
            self.tracker.set_replaying(feed.name, True)
        # Advice must allow for models that are not loaded: a kill unloads them, and a setting reaches them.
        self.poll(search=True)
        repeats = Repeats()
        for feed in self.feeds:
            if len(self._target.log_files) > 1:
                feed.share(repeats)
            feed.run(self.tracker, backlog_only=True)
        self.tracker.end_of_backlog()
        deadline = time.monotonic() + _SEARCH_TIME
        while self.tracker.snapshot().up and self.tracker.is_unsettled() and time.monotonic() < deadline:
            time.sleep(0 if self.tracker.hints().search else _PAUSE)
            self.poll()
        if any(model.process and model.process.swap for model in self.tracker.snapshot().loaded):
            time.sleep(_PAUSE)
            self.poll()
        self.tracker.name_the_rest()
