"""The proxy's latest requests, and which of them a line of the log is about."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.tracker.requests.activity import Doubt

_REMEMBERED = 1024
_LOG_DELAY = 2.5  # seconds after a request's end in which its lines are read
_REFUSAL_WAIT = 2 * _LOG_DELAY
_PRECISION = 0.001  # of the times in Ollama's log
_TRANSIT = 0.25  # seconds by which a request can last longer at the proxy than in Ollama


class ProxyClient(NamedTuple):
    product: str = "other"  # from a fixed list
    address: str = ""

    def __str__(self) -> str:
        return self.address if self.product == "other" else f"{self.address} ({self.product})".strip()


@dataclass(eq=False, slots=True)
class Passed:
    """A request for inference that has ended."""

    model: str
    client: ProxyClient
    began: float
    ended: float
    tokens: int | None  # of its one prompt
    context: int | None = None
    checked: bool = False  # for dropped history, and no inference from the log has been set aside for it


class _Running(NamedTuple):
    model: str
    client: ProxyClient
    began: float


class _Logged(NamedTuple):
    time: float
    exact: bool
    name: Callable[[str], None]  # tells the log's count its model


class ProxyRequests:
    def __init__(self, weights: Callable[[str], str | None]) -> None:
        self._weights = weights
        self._passed: deque[Passed] = deque(maxlen=_REMEMBERED)
        self._running: list[_Running] = []
        self._dropping: Counter[str] = Counter()  # running chats that are known to have lost history
        # A runner's refusal shows in the log and in the reply. Whichever comes first waits for the other.
        self._logged_refusals: deque[_Logged] = deque(maxlen=_REMEMBERED)
        self._refused: deque[Passed] = deque()

    def began(self, model: str, client: ProxyClient) -> None:
        self._running.append(_Running(model, client, time.time()))

    def ended(self, began_as: str, passed: Passed, dropped: bool) -> None:
        alike = [each for each in self._running if each.client == passed.client and each.model == began_as]
        self._running.remove(min(alike, key=lambda each: abs(each.began - passed.began)))
        if dropped:
            passed.checked = self._take_dropping(passed.model)
        self._passed.append(passed)

    def dropped_history(self, model: str) -> None:
        self._dropping[model] += 1

    def was_checked(self, weights: str | None, tokens: int | None) -> bool:
        """Whether a chat in the log is one whose history the proxy checked. Each answers for one only."""
        for passed in self._recent():
            if passed.checked and self._is_on(passed.model, weights) and passed.tokens in (None, tokens):
                passed.checked = False
                return True
        return any(self._is_on(name, weights) and self._take_dropping(name) for name in list(self._dropping))

    def name_asked_for(
        self, weights: str | None, tokens: int | None, when: float | None, exact: bool
    ) -> str | None:
        """Which of the names on a runner a request in the log was for."""
        when, slack = when or time.time(), _PRECISION if exact else _LOG_DELAY
        alike = (p for p in self._since(when - slack) if not p.tokens or not tokens or p.tokens == tokens)
        spans = [(passed.model, passed.began, passed.ended) for passed in alike]
        spans += [(model, began, math.inf) for model, _, began in self._running]
        spans = [(model, began, ended) for model, began, ended in spans if began <= when + slack]
        names = {model for model, _, _ in spans if model != UNKNOWN}
        names = {model for model in names if self._is_on(model, weights)}
        names = names & {model for model, began, ended in spans if began <= when <= ended} or names
        return names.pop() if len(names) == 1 else None

    def weights_behind(self, doubt: Doubt) -> set[str | None]:
        """Those of the requests that ran at the time with a prompt of that size, or that still may have."""
        then = (passed for passed in self._since(doubt.since) if passed.began <= doubt.until + _PRECISION)
        if names := {passed.model for passed in then if passed.tokens == doubt.tokens}:
            names |= {model for model, _, began in self._running if began <= doubt.until}
        return set(map(self._weights, names))

    def client(self, line: Answered, tokens: int | None) -> str:
        """An access line's address, with the product that it was if the proxy saw the request."""
        alike = (p for p in self._recent() if not tokens or p.tokens in (None, tokens))
        lasted = [(passed.ended - passed.began, passed.client) for passed in alike]
        # The line can be read before the last of the reply has passed.
        lasted += [(time.time() - began, client) for _, client, began in self._running]
        gaps = [(abs(seconds - line.seconds), who) for seconds, who in lasted if who.address == line.client]
        slack = _TRANSIT + (line.seconds >= 60)  # Above a minute the log drops the fraction.
        return str(min(gaps)[1]) if gaps and min(gaps)[0] < slack else line.client

    def refused(self, passed: Passed) -> None:
        """By a runner, to judge by the wording, so the log may count it."""
        if logged := next((each for each in self._logged_refusals if _is_during(each, passed)), None):
            self._logged_refusals.remove(logged)
            logged.name(passed.model)
        else:
            self._refused.append(passed)

    def refusal_logged(self, when: float, exact: bool, name: Callable[[str], None]) -> None:
        logged = _Logged(when, exact, name)
        if passed := next((each for each in self._refused if _is_during(logged, each)), None):
            self._refused.remove(passed)
            name(passed.model)
        elif self._running:
            self._logged_refusals.append(logged)

    def unlogged_refusals(self) -> Iterator[Passed]:
        while self._refused and self._refused[0].ended < time.time() - _REFUSAL_WAIT:
            yield self._refused.popleft()

    def _take_dropping(self, model: str) -> bool:
        found = model in self._dropping
        self._dropping -= Counter([model])
        return found

    def _is_on(self, model: str, weights: str | None) -> bool:
        return not weights or self._weights(model) == weights

    def _recent(self) -> Iterator[Passed]:
        return self._since(time.time() - _LOG_DELAY)

    def _since(self, when: float) -> Iterator[Passed]:
        return takewhile(lambda passed: passed.ended > when, reversed(self._passed))


def _is_during(logged: _Logged, passed: Passed) -> bool:
    """A line without a time of its own gets that of the line before, or of its reading."""
    before, after = (_PRECISION, _PRECISION) if logged.exact else (_LOG_DELAY, _REFUSAL_WAIT)
    return passed.began - before <= logged.time <= passed.ended + after
