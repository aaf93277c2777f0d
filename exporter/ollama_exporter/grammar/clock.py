"""Gives each event the time at which its line was written. llama.cpp's lines carry none of their own."""

import re
from datetime import datetime
from functools import lru_cache

from ollama_exporter.records.events import Event, Timed
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.requests import (
    Answered,
    CacheCompared,
    PromptBegan,
    PromptEnded,
    PromptRejected,
    PromptSaved,
    SlotCompared,
)
from ollama_exporter.records.logs import ACCESS_MARK
from ollama_exporter.records.times import Inferred, iso_time, local_time, prefix_time

_ZONE = re.compile(r"time=[\dT:.-]{19,29}(Z|[+-]\d\d:\d\d) level=")
_STAMP = slice(len(ACCESS_MARK), len(ACCESS_MARK) + 21)
_ZONE_STEP = 900  # seconds. Every zone is a multiple of this from UTC.
_FURTHEST_ZONE = 26 * 3600
_JUST_NOW = 3.0
_MAX_WAITING = 10_000
_OPENS_A_REQUEST = (SlotCompared, CacheCompared, PromptSaved, PromptBegan, PromptRejected)

_local_time, _prefix_time = lru_cache(8)(local_time), lru_cache(8)(prefix_time)


class Clock:
    """For one log. `started` is when its reading began, and gives a year to timestamps that have none."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._zone: str | None = None  # the server's, or "" if it is ours
        self._shift = 0.0  # by which access lines were seen to be off
        self._anchor: tuple[str, float] | None = None
        self._now: float | None = None
        self._before: float | None = None
        self._waiting: list[Event] = []
        self._events: list[Timed] = []
        self.latest = 0.0

    def begin(self, text: str, now: float | None) -> None:
        """Access lines are in the server's zone, which only its other lines state."""
        self._now = now
        if (zoned := _ZONE.search(text)) and self._zone is None:
            self._learn_zone(zoned[0][len("time=") : -len(" level=")])
        if now is None or zoned or (last := text.rfind(ACCESS_MARK)) < 0:
            return
        # Without one, a line that has just come and is a whole zone from now shows which.
        if stated := _local_time(text[last:][_STAMP], self._zone or ""):
            shift = round((now - stated) / _ZONE_STEP) * _ZONE_STEP
            furthest = _FURTHEST_ZONE if self._zone is None else 3600  # as summer time begins or ends
            if abs(now - stated - shift) < _JUST_NOW and abs(shift) <= furthest:
                self._shift = shift

    def of_server_line(self, own: str, prefix: str) -> float | None:
        if time := iso_time(own):
            if not (self._zone and own.endswith(self._zone)):
                self._learn_zone(own)
            self._anchor, self._shift = (prefix, time) if prefix else None, 0
        return time

    def of_access_line(self, line: str, prefix: str) -> float | None:
        if self._zone is None and prefix.endswith("Z"):
            return self.of_prefix(prefix)
        if time := _local_time(line[_STAMP], self._zone or ""):
            time += self._shift
            self._anchor = self._anchor or ((prefix, time) if prefix else None)
        return time

    def of_prefix(self, prefix: str) -> float | None:
        time = _prefix_time(prefix, self._started) if prefix else None
        # A line with both kinds of timestamp shows which zone and year the prefixes are in.
        if time and self._anchor and (anchor := _prefix_time(self._anchor[0], self._started)):
            return time + round((self._anchor[1] - anchor) / _ZONE_STEP) * _ZONE_STEP
        return time

    def add(self, time: float | None, event: Event | None) -> None:
        if time:
            if self._waiting:
                self._date_waiting(time, isinstance(event, Answered))
            self._before = self.latest = time
        if event is None:
            return
        if time:
            self._events.append((time, event))
        else:
            self._waiting.append(event)

    def drop_undelivered(self) -> None:
        """Kills stay, because the tracker knows a process that it has seen killed."""
        self._events = [timed for timed in self._events if isinstance(timed[1], KillEvent)]
        self._waiting = [event for event in self._waiting if isinstance(event, KillEvent)]

    def end(self, more: bool) -> list[Timed]:
        """With `more`, the undated lines at the end of some history wait for the next line with a time."""
        is_history = self._now is None or (self._before is not None and self._before < int(self._started))
        if not (more and is_history) or len(self._waiting) > _MAX_WAITING:
            self._date_waiting(None if is_history else self._now)
        if not more and self._now is not None:
            self._before = None  # What comes after a pause may be hours later.
        events, self._events = self._events, []
        return events

    def _date_waiting(self, after: float | None, by_answer: bool = False) -> None:
        """Hours can pass before a request, but its access line comes as it ends, or a moment earlier."""
        ends = [n for n, event in enumerate(self._waiting) if isinstance(event, PromptEnded)]
        answered = ends[-1] if ends and not by_answer else -1
        time = self._before or (after if self._now else None)
        time = time and Inferred(time)
        if after and after == self._now and after - (time or 0) < _JUST_NOW:
            time = after
        for number, event in enumerate(self._waiting):
            if after and number > answered and isinstance(event, _OPENS_A_REQUEST):
                time = after if after == self._now else Inferred(max(after, time or 0))
            # An undated kill was pasted in from another log.
            self._events.append((time if self._now or not isinstance(event, KillEvent) else None, event))
        self._waiting = []

    def _learn_zone(self, stamp: str) -> None:
        zone = "Z" if stamp.endswith("Z") else stamp[-6:]
        if zone[0] not in "Z+-" or not (time := iso_time(stamp)):
            return
        # Our own rules know when summer time ends, which an offset does not.
        is_ours = datetime.fromtimestamp(time) == datetime.fromisoformat(stamp).replace(tzinfo=None)
        self._zone = "" if is_ours else zone
