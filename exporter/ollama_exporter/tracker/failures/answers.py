"""The share of inference requests that fail."""

from collections import Counter, deque

from ollama_exporter.records import routes
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.failures import FailingRequests
from ollama_exporter.records.thresholds import FAILED_REQUESTS, FAILING, FAILING_WINDOW
from ollama_exporter.tracker.when import When

_NO_FAULT = ("499", "503")  # A client that left; a full queue, which is a finding of its own.
_RUN = 3  # failures that are enough in a saved log where nothing succeeded
_SLICE = 30  # seconds of the window that expire together

_Failed = tuple[str, str] | None  # the route and status, or None for any other answer


class Answers:
    def __init__(self) -> None:
        self._all: Counter[_Failed] = Counter()
        self._slices: deque[tuple[float, Counter[_Failed]]] = deque(maxlen=FAILING_WINDOW // _SLICE)
        self._worst: FailingRequests | None = None

    def apply(self, answer: Answered, at: When) -> None:
        if answer.route not in routes.INFERENCE or not at.listed:
            return
        failed = (
            (answer.route, answer.code) if answer.code >= "400" and answer.code not in _NO_FAULT else None
        )
        start = (at.time or 0) // _SLICE * _SLICE
        if not self._slices or start != self._slices[-1][0]:
            self._worst = self._worst_stretch()
            self._slices.append((start, Counter()))
        self._slices[-1][1][failed] += 1
        self._all[failed] += 1

    def failing(self, now: float | None) -> FailingRequests | None:
        """A saved log has no `now`, and days of good answers must not hide its bad hour."""
        if now:
            return _judged(self._window(now))
        fewest = FAILED_REQUESTS if self._all[None] else _RUN
        return _judged(self._all, fewest) or self._worst_stretch()

    def _window(self, end: float) -> Counter[_Failed]:
        window: Counter[_Failed] = Counter()
        for start, answers in self._slices:
            if abs(end - start) < FAILING_WINDOW:
                window.update(answers)
        return window

    def _worst_stretch(self) -> FailingRequests | None:
        if not self._slices or not any(self._slices[-1][1]):
            return self._worst
        end = self._slices[-1][0]
        latest = _judged(self._window(end))
        if latest and (not self._worst or sum(latest.failed.values()) >= sum(self._worst.failed.values())):
            return latest._replace(until=end + _SLICE)
        return self._worst


def _judged(answers: Counter[_Failed], fewest: int = FAILED_REQUESTS) -> FailingRequests | None:
    total = answers.total()
    if total - answers[None] < max(fewest, FAILING * total):
        return None
    return FailingRequests(total, {kind: count for kind, count in answers.items() if kind})
