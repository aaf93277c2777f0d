"""Tells from the polls which runner served a request: its CPU time grows, and then its expiry moves."""

import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from ollama_exporter.records.readings import Observation
from ollama_exporter.tracker.runners.runner import RunnerState

_BUSY = 0.025  # CPU seconds between two polls
_FOREVER = (2**63 - 1) / 1e9  # what a negative keep-alive adds to the time
_PRECISION = 0.05
_PATIENCE = 60.0
_REMEMBERED = 32


@dataclass(slots=True)
class Doubt:
    """A request that was under way at some moment from `since` to `until`."""

    since: float
    until: float
    tokens: int | None
    ended: bool = False  # The runner has logged its end, and no other task since.
    read: float = field(default_factory=time.monotonic)
    polls: int = 0
    durations: list[float] = field(default_factory=list)  # of the answered requests that may be this one


@dataclass(slots=True)
class _Seen:
    expires: float | None
    cpu: float | None
    busy: bool = False
    idled: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))  # from, to


class Activity:
    def __init__(self) -> None:
        self._seen: dict[RunnerState, _Seen] = {}
        self._first_poll = self._last_poll = 0.0
        self._last_answer = 0.0
        self._overlapping = False

    def observe(self, seen: Observation, runners: Sequence[RunnerState]) -> None:
        before, self._seen = self._seen, {}
        for runner in runners:
            expires, cpu = runner.ps and runner.ps.expires, runner.process and runner.process.cpu_seconds
            state = self._seen[runner] = before.get(runner) or _Seen(None, 0.0)
            state.busy = cpu is not None and state.cpu is not None and cpu - state.cpu > _BUSY
            if expires and expires != state.expires and self._last_poll:
                state.idled.append(_idle_between(expires, self._last_poll, seen.time))
            state.expires, state.cpu = expires, cpu
        self._first_poll, self._last_poll = self._first_poll or seen.time, seen.time

    def answered(self, doubts: Iterable[Doubt], seconds: float) -> None:
        now = time.time()
        self._overlapping |= now - seconds < self._last_answer - 1
        self._last_answer = now
        for doubt in doubts:
            if not doubt.durations or now - seconds < doubt.until:
                doubt.durations.append(seconds)

    def judge(self, doubt: Doubt, suspects: Collection[RunnerState | None]) -> tuple[list[RunnerState], bool]:
        """After a poll: the runners that it may have been, if that is known, and whether to poll again."""
        doubt.polls += 1
        states = {runner: self._seen[runner] for runner in suspects if runner in self._seen}
        if len(states) < len(suspects) or not self._first_poll < doubt.since > self._last_poll - _PATIENCE:
            return [], False  # The polls did not see all that happened.
        idled = {r: [span for span in state.idled if span[1] > doubt.since] for r, state in states.items()}
        if doubt.ended and doubt.polls > 1 and not self._overlapping and any(idled.values()):
            return [runner for runner in states if idled[runner]], False
        active = [runner for runner, state in states.items() if idled[runner] or state.busy]
        sees_cpu = all(state.cpu is not None for state in states.values())
        # One that is still at work may be the one, and only its CPU time would show that it is.
        at_work = any(state.busy and not idled[runner] for runner, state in states.items())
        if sees_cpu and len(active) == 1 and (not at_work or doubt.polls > 1):
            return active, False
        if doubt.since < doubt.until:
            return active if sees_cpu and doubt.polls > 1 else [], doubt.polls < 2
        hidden_work = not sees_cpu and self._overlapping and not all(idled.values())
        if at_work or hidden_work or doubt.polls < 2 or not doubt.durations:
            return [], True
        if len(doubt.durations) == 1:
            # It was the only request at that moment, and had begun by then.
            end = doubt.until + doubt.durations[0] + _PRECISION
            active = [runner for runner in active if any(span[0] < end for span in idled[runner])]
        return active, False


def _idle_between(expires: float, earlier: float, later: float) -> tuple[float, float]:
    """The expiry is when a runner went idle, plus a keep-alive that is nearly always whole minutes."""
    expires -= _FOREVER if expires - later > _FOREVER / 2 else 0
    moment = later + _PRECISION - (later + _PRECISION - expires) % 60
    return (moment, moment) if later - 60 < earlier - 1 < moment else (earlier, later)
