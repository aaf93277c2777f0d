"""The scheduler, on real threads."""

import threading
import time
from datetime import datetime, timedelta

import pytest
from apscheduler.schedulers import base

from ollama_exporter.collect import schedule as module
from ollama_exporter.collect.schedule import Schedule


@pytest.fixture
def schedule():
    schedule = Schedule()
    schedule.start()
    yield schedule
    schedule._scheduler.remove_all_jobs()  # waits for the round that is under way
    schedule._scheduler.shutdown(wait=False)


def test_a_job_can_be_brought_forward_but_not_put_off(schedule):
    ran = threading.Event()
    for delay in (3600, 0.5, 3600):
        schedule.within(delay, "job", ran.set)
    assert ran.wait(20)


def test_a_poll_that_is_asked_for_during_another_follows_it(schedule):
    steps, done, other = [], threading.Event(), threading.Event()

    def first():
        schedule.within(0, "poll", lambda: (steps.append("second"), done.set()), "polls")
        schedule.within(0.1, "watchdog", other.set)
        steps.append("first" if other.wait(20) else "the other job was held up")

    schedule.within(0, "poll", first, "polls")
    assert done.wait(30)
    assert steps == ["first", "second"]


@pytest.mark.parametrize("hours", [-3, 24 * 3650])
def test_a_retry_is_not_lost_when_the_clock_steps(schedule, monkeypatch, hours):
    class Stepped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=hours)

    ran = threading.Event()
    schedule.within(0.5, "retry", ran.set)
    time.sleep(0.1)  # so that the scheduler is asleep
    for user in (base, module):
        monkeypatch.setattr(user, "datetime", Stepped)
    assert ran.wait(20)
