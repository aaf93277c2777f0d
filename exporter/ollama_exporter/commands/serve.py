"""The daemon: a thread that polls, one for each log, one that serves, and this one, which minds them."""

import argparse
import contextlib
import faulthandler
import gc
import os
import signal
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

from ollama_exporter import __version__, service
from ollama_exporter.feeds import Feed
from ollama_exporter.logs import Outages, log
from ollama_exporter.options import Target
from ollama_exporter.schedule import Schedule
from ollama_exporter.survey import Survey
from ollama_exporter.web.address import format_address, listen
from ollama_exporter.web.routes import routes
from ollama_exporter.web.server import WebServer

_FIRST_POLL_WAIT = 0.3  # seconds, so that the first scrape has figures unless Ollama is slow
_SETTLE = 0.1  # between a line and the poll it calls for: Ollama lists a model just after it logs the load
_FOLLOW_UP = 1.0
_RETRY = 1.0


class Daemon:
    def __init__(self, target: Target, interval: float) -> None:
        self._interval = interval
        self._survey = Survey(target)
        self.tracker = self._survey.tracker
        self.schedule = Schedule(self._poll, interval)
        self._polled = threading.Event()
        self._attention = threading.Event()
        self._outages, self._outages_lock = Outages(), threading.Lock()
        self._acted_on = self.tracker.hints()
        self._followed: list[Feed] = []

    def start(self) -> None:
        for feed in self._survey.feeds:
            self.tracker.set_replaying(feed.name, True)
        self.schedule.start()
        # A kill is judged by the server's user and cgroup, which the first poll finds.
        self._polled.wait(_FIRST_POLL_WAIT)
        self._follow_new_feeds()
        if all(feed.sources == ("kernel",) for feed in self._survey.feeds):
            log.warning(
                "no log to read, so cut prompts and loads go unseen; give Ollama's output with --logs.file"
            )

    def _follow_new_feeds(self) -> None:
        for feed in self._survey.feeds[len(self._followed) :]:
            earlier = list(self._followed) if feed.sources == ("kernel",) else []
            self._followed.append(feed)
            self.tracker.set_replaying(feed.name, True)
            threading.Thread(target=self._follow, args=(feed, earlier), name=feed.name, daemon=True).start()

    def is_ready(self) -> bool:
        return self._polled.is_set() and all(feed.has_spoken for feed in self._survey.feeds)

    def mind(self) -> NoReturn:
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
        self._survey.poll()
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


def run(arguments: argparse.Namespace, target: Target) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    faulthandler.enable()  # A crash in a C library would otherwise leave no trace.
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        daemon = Daemon(target, arguments.poll_interval)
        served = routes(
            daemon.tracker,
            target,
            arguments.web_telemetry_path,
            daemon.is_ready,
            lambda: daemon.schedule.is_alive,
        )
        server = WebServer(arguments.web_listen_address, served, arguments.web_config_file)
        running.callback(server.close)

        addresses = ",".join(map(format_address, server.addresses))
        fields = {"version": __version__, "address": addresses, "ollama": target.endpoint.url}
        proxy = None
        if arguments.proxy_listen_address:
            from ollama_exporter.proxy.server import Proxy

            sock = listen(arguments.proxy_listen_address)
            fields["proxy"] = format_address(sock.getsockname()[:2])
            proxy = Proxy(sock, target.endpoint, daemon.tracker)
            running.callback(proxy.close)
        log.info("listening", extra={"fields": fields})
        gc.freeze()  # What was imported is never garbage, and need not be searched for any.
        daemon.start()
        if proxy:
            proxy.start()
        server.start()
        service.stay_in_memory()
        service.notify("READY=1")
        daemon.mind()
    service.notify("STOPPING=1")
    log.info("stopped")
    os._exit(0)  # Nothing is stored, and a poll or a read may be blocked.
