"""The daemon: a thread that polls, one for each log, and the main one, which supervises them."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

from ollama_exporter.collect import service
from ollama_exporter.collect.feeds import Feed
from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.collect.outages import Outages
from ollama_exporter.collect.schedule import Schedule
from ollama_exporter.collect.target import Target

log = logging.getLogger(__name__)

_FIRST_POLL_WAIT = 0.3  # seconds, so that the first scrape has figures unless Ollama is slow
_SETTLE = 0.1  # between a line and the poll it calls for: Ollama lists a model just after it logs the load
_FOLLOW_UP = 1.0
_RETRY = 1.0


class Daemon:
    def __init__(self, target: Target, interval: float) -> None:
        self._interval = interval
        self._monitor = Monitor(target)
        self.tracker = self._monitor.tracker
        self.schedule = Schedule(self._poll, interval)
        self._polled = threading.Event()
        self._attention = threading.Event()
        self._outages, self._outages_lock = Outages(), threading.Lock()
        self._acted_on = self.tracker.hints()
        self._followed: list[Feed] = []

    def start(self) -> None:
        for feed in self._monitor.feeds:
            self.tracker.set_replaying(feed.name, True)
        self.schedule.start()
        # A kill is judged by the server's user and cgroup, which the first poll finds.
        self._polled.wait(_FIRST_POLL_WAIT)
        self._follow_new_feeds()
        if all(feed.sources == ("kernel",) for feed in self._monitor.feeds):
            log.warning(
                "no log to read, so cut prompts and loads go unseen; give Ollama's output with --logs.file"
            )

    def _follow_new_feeds(self) -> None:
        for feed in self._monitor.feeds[len(self._followed) :]:
            earlier = list(self._followed) if feed.sources == ("kernel",) else []
            self._followed.append(feed)
            self.tracker.set_replaying(feed.name, True)
            threading.Thread(target=self._follow, args=(feed, earlier), name=feed.name, daemon=True).start()

    def is_ready(self) -> bool:
        return self._polled.is_set() and all(feed.has_spoken for feed in self._monitor.feeds)

    def supervise(self) -> NoReturn:
        """Brings a poll forward when the log calls for one, and feeds systemd's watchdog."""
        watchdog = service.watchdog_seconds()
        pause = min(self._interval + 1, watchdog / 4 or self._interval + 1)
        while True:
            if self._attention.wait(pause):
                time.sleep(_SETTLE if self._has_news() else _FOLLOW_UP)
                self._attention.clear()
                self.schedule.hurry()
            elif self.schedule.is_late:
                self.schedule.hurry()
            self._follow_new_feeds()
            if watchdog and self.schedule.is_alive:
                service.notify("WATCHDOG=1")

    def _has_news(self) -> bool:
        return self.tracker.hints() != self._acted_on

    def _poll(self) -> None:
        self._acted_on = self.tracker.hints()
        self._monitor.poll()
        self._polled.set()
        self._review()

    def _review(self) -> None:
        if self._has_news() or self.tracker.is_unsettled():
            self._attention.set()
        with self._outages_lock:
            self._outages.update(self.tracker.sources())

    def _follow(self, feed: Feed, earlier: Sequence[Feed]) -> None:
        # A kill in the kernel's backlog needs the loads in Ollama's to find its model.
        while any(self.tracker.is_replaying(other.name) for other in earlier):
            time.sleep(_SETTLE)
        while True:
            feed.run(self.tracker, on_batch=self._review)
            self._review()
            time.sleep(_RETRY)
