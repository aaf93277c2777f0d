"""The daemon's only timer: APScheduler, made to go by delays and not by the time of day."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger


class _Delay(BaseTrigger):  # type: ignore[misc]
    """An interval trigger would list every run that a step of the clock, or a suspend, has skipped."""

    def __init__(self, seconds: float, repeats: bool) -> None:
        self.delay, self._repeats = timedelta(seconds=seconds), repeats

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        return now + self.delay if self._repeats or not previous else None


class _Jobs(MemoryJobStore):  # type: ignore[misc]
    def get_next_run_time(self) -> Any:
        """A job is further off than its delay only when the clock has been set back. It then runs at once."""
        for job in self.get_all_jobs():
            if job.next_run_time > (now := datetime.now(UTC)) + job.trigger.delay:
                job.modify(next_run_time=now)
        return super().get_next_run_time()


class Schedule:
    """Polls have a thread to themselves, so they never overlap, and a slow one holds up nothing else."""

    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(1), "polls": ThreadPoolExecutor(1)},
            jobstores={"default": _Jobs()},
            # A job that falls due while it runs waits its turn, however late that is.
            job_defaults={"max_instances": 2, "misfire_grace_time": None},
            timezone="UTC",
        )

    def start(self) -> None:
        self._scheduler.start()

    def every(self, seconds: float, job: Callable[[], None], executor: str = "default") -> None:
        """The first run is at once."""
        self._scheduler.add_job(
            job, _Delay(seconds, True), executor=executor, next_run_time=datetime.now(UTC)
        )

    def within(self, seconds: float, name: str, job: Callable[[], None], executor: str = "default") -> None:
        """Runs the job once after this delay, unless one of its name is due sooner."""
        trigger, due = _Delay(seconds, False), self._scheduler.get_job(name)
        if not due or due.next_run_time > datetime.now(UTC) + trigger.delay:
            self._scheduler.add_job(job, trigger, id=name, executor=executor, replace_existing=True)
