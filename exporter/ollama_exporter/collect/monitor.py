"""One look at a live server, for the commands that do not stay."""

import time

from ollama_exporter.collect.feeds import file_feeds, system_feeds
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
        self.feeds = file_feeds(target)
        self._reads_system_logs = False
        self._open_system_logs()

    def _open_system_logs(self) -> None:
        if not self._reads_system_logs and (self.poller.is_local or self._target.journal_directory):
            self._reads_system_logs = True
            self.feeds += system_feeds(self._target, self.poller)

    def poll(self, search: bool = False) -> None:
        hints = self.tracker.hints()
        seen = self.poller.poll(hints._replace(search=search or hints.search))
        self._open_system_logs()
        foreign = (state for feed in self.feeds for state in feed.foreign_state(self._target.unit))
        self.tracker.observe(seen._replace(states=(*seen.states, *foreign)))

    def read_settings(self) -> None:
        """One poll, and of the logs only the server's latest start."""
        self.poll()
        for feed in self.feeds:
            if feed.sources[0] in OLLAMA_LOGS:
                self.tracker.set_replaying(feed.name, True)
                feed.read_start(self.tracker)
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
