"""The daemon: a thread for each log, and scheduled jobs that poll, retry and feed the watchdog."""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial

from ollama_exporter.collect import service
from ollama_exporter.collect.feeds import Feed
from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.collect.outages import Outages
from ollama_exporter.collect.schedule import Schedule
from ollama_exporter.collect.target import Target
from ollama_exporter.records.readings import SourceState
from ollama_exporter.tracker.logs import OLLAMA_LOGS

log = logging.getLogger(__name__)

_FIRST_POLL_WAIT = 0.3  # seconds, so that the first scrape has figures unless Ollama is slow
_SETTLE = 0.1  # between a line and the poll it calls for: Ollama lists a model just after it logs the load
_FOLLOW_UP = 1.0
_RETRY = 1.0
_LONGEST_POLL = 60.0  # Every call in a poll has a timeout, and together they are shorter.


class Daemon:
    def __init__(self, target: Target, interval: float) -> None:
        self._interval = interval
        self._monitor = Monitor(target)
        self.tracker = self._monitor.tracker
        self._schedule = Schedule()
        self._polled, self._last_poll = threading.Event(), time.monotonic()
        self._outages, self._outages_lock = Outages(), threading.Lock()
        self._acted_on = self.tracker.hints()
        self._followed: list[Feed] = []
        self._logged: list[str] | None = None

    def start(self) -> None:
        for feed in self._monitor.feeds:
            self.tracker.set_replaying(feed.name, True)
        self._schedule.start()
        self._schedule.every(self._interval, self._poll, executor="polls")
        self._polled.wait(_FIRST_POLL_WAIT)
        self._schedule.within(0, "new logs", self._follow_new_feeds)

    def start_watchdog(self) -> None:
        if seconds := service.watchdog_seconds():
            self._schedule.every(seconds / 4, self._feed_watchdog)

    def is_ready(self) -> bool:
        return self._polled.is_set() and all(feed.has_spoken for feed in self._monitor.feeds)

    def is_alive(self) -> bool:
        return time.monotonic() - self._last_poll < 2 * self._interval + _LONGEST_POLL

    def _feed_watchdog(self) -> None:
        if self.is_alive():
            service.notify("WATCHDOG=1")

    def _poll(self) -> None:
        self._acted_on = self.tracker.hints()
        self._monitor.poll()
        self._last_poll = time.monotonic()
        self._polled.set()
        if self._monitor.feeds != self._followed:
            self._schedule.within(0, "new logs", self._follow_new_feeds)
        self._review()

    def _review(self) -> None:
        """Adds a poll when the log calls for one, and logs the sources that have failed or recovered."""
        has_news = self.tracker.hints() != self._acted_on
        if has_news or self.tracker.is_unsettled():
            self._schedule.within(_SETTLE if has_news else _FOLLOW_UP, "poll", self._poll, executor="polls")
        with self._outages_lock:
            states = self.tracker.sources()
            self._outages.update(states)
            if self.is_ready():
                self._name_the_log([state for state in states if state.source in OLLAMA_LOGS])

    def _name_the_log(self, states: Sequence[SourceState]) -> None:
        names = [state.detail for state in states if not state.problem]
        if names == self._logged:
            return
        self._logged = names
        for name in names:
            log.info("reading Ollama's log", extra={"fields": {"log": name}})
        if not states:
            log.warning(
                "no log to read, so cut prompts and loads go unseen; give Ollama's output with --logs.file"
            )

    def _follow_new_feeds(self) -> None:
        # The first poll finds whose log the journal has, and the user and cgroup that a kill is judged by.
        feeds = self._monitor.feeds if self._polled.is_set() else self._monitor.named_feeds
        for index, feed in enumerate(feeds):
            if feed not in self._followed:
                self.tracker.set_replaying(feed.name, True)
                self._follow(feed, feeds[:index] if "kernel" in feed.sources else ())
        self._followed = feeds

    def _follow(self, feed: Feed, after: Sequence[Feed] = ()) -> None:
        if feed.is_stopped:
            return
        if any(self.tracker.is_replaying(other.name) for other in after):
            self._schedule.within(_SETTLE, feed.name, partial(self._follow, feed, after))
        else:
            threading.Thread(target=self._read, args=(feed,), name=feed.name, daemon=True).start()

    def _read(self, feed: Feed) -> None:
        feed.run(self.tracker, on_batch=self._review)
        self._review()
        if not feed.is_stopped:
            self._schedule.within(_RETRY, feed.name, partial(self._follow, feed))
