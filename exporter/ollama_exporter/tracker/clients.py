"""Pairs requests with the access lines that end them, which have the client's address."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ollama_exporter.records import routes
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.names import is_address

Told = Callable[[Answered], None]

_MAX_WAITING = 256


class _Waiting(NamedTuple):
    embedding: bool
    seconds: float  # that it is known to have taken
    tell: Told | None


class Clients:
    def __init__(self) -> None:
        self._waiting: deque[_Waiting] = deque(maxlen=_MAX_WAITING)
        # Access lines and the runner's go to different streams, so one can come just before its task's end.
        self._early: Answered | None = None

    def began(self) -> None:
        self._early = None

    def ended(self, embedding: bool, seconds: float, tell: Told | None) -> None:
        waiting = _Waiting(embedding, seconds, tell)
        if self._early and _ends(self._early, waiting):
            _tell(waiting, self._early)
            self._early = None
        else:
            self._waiting.append(waiting)

    def answered(self, line: Answered) -> None:
        ended = [waiting for waiting in self._waiting if _ends(line, waiting)]
        # One embedding request has a task for each input. Other tasks are answered in order.
        for waiting in ended if ended and ended[0].embedding else ended[:1]:
            self._waiting.remove(waiting)
            _tell(waiting, line)
        self._early = None if ended else line
        if not ended:
            self._waiting = deque((w for w in self._waiting if w.embedding != _embeds(line)), _MAX_WAITING)

    def clear(self) -> None:
        self._waiting.clear()


def _embeds(line: Answered) -> bool:
    return line.route not in routes.GENERATING


def _ends(line: Answered, waiting: _Waiting) -> bool:
    return waiting.embedding == _embeds(line) and lasted(line, waiting.seconds)


def lasted(line: Answered, seconds: float) -> bool:
    """Above a minute the log drops the fraction."""
    return line.seconds + (line.seconds >= 60) >= seconds


def _tell(waiting: _Waiting, line: Answered) -> None:
    if waiting.tell and is_address(line.client):
        waiting.tell(line)
