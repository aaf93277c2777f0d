"""Polls at an interval, and sooner when asked."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

_LONGEST_POLL = 60.0  # Every call in a poll has a timeout, and together they are shorter.


class _FromNow(BaseTrigger):  # type: ignore[misc]
    """An interval trigger would list every run that a step of the clock, or a suspend, has skipped."""

    def __init__(self, seconds: float) -> None:
        self._interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        return now + self._interval


class Schedule:
    def __init__(self, poll: Callable[[], None], interval: float) -> None:
        self._poll, self._interval = poll, interval
        self._ended = time.monotonic()
        # That executor runs jobs in the scheduler's own thread, so polls cannot overlap.
        self._scheduler = BackgroundScheduler(executors={"default": DebugExecutor()}, timezone="UTC")
        self._job = self._scheduler.add_job(
            self._run,
            _FromNow(interval),
            coalesce=True,
            misfire_grace_time=None,
            next_run_time=datetime.now(UTC),
        )

    def start(self) -> None:
        self._scheduler.start()

    def hurry(self) -> None:
        """Blocks until a poll that is under way has ended."""
        self._job.modify(next_run_time=datetime.now(UTC))

    @property
    def is_late(self) -> bool:
        """As when the wall clock, by which the scheduler goes, has been set back."""
        return time.monotonic() - self._ended > self._interval + 1

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self._ended < 2 * self._interval + _LONGEST_POLL

    def _run(self) -> None:
        self._poll()
        self._ended = time.monotonic()
