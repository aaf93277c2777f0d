"""Pairs requests with the access lines that end them, which have the client's address."""

from collections import deque
from collections.abc import Callable

from ollama_exporter.records.events.requests import Answered

Told = Callable[[Answered], None]

_MAX_WAITING = 256


class Clients:
    def __init__(self) -> None:
        self._replies: deque[tuple[float, Told | None]] = deque(maxlen=_MAX_WAITING)  # with their seconds
        self._inputs: deque[Told] = deque(maxlen=_MAX_WAITING)
        self._embedders: set[str] = set()  # the clients that were answered while inputs were being embedded
        # Access lines and the runner's go to different streams, so one can come just before its task's end.
        self._early: Answered | None = None
        self._early_embedding: Answered | None = None

    def began(self) -> None:
        self._early = self._early_embedding = None

    def ended(self, embedding: bool, seconds: float, tell: Told | None) -> None:
        if embedding:
            self._inputs += [tell] if tell else []
            if self._early_embedding:
                self.embedded(self._early_embedding, at_work=False)
        elif self._early and lasted(self._early, seconds):
            line, self._early = self._early, None
            if tell:
                tell(line)
        else:
            self._replies.append((seconds, tell))

    def answered(self, line: Answered) -> None:
        """Tasks are answered in the order in which they end."""
        reply = next((reply for reply in self._replies if lasted(line, reply[0])), None)
        self._early = line if line.reached_a_runner and not reply else None
        if reply and line.reached_a_runner:
            self._replies.remove(reply)
            if tell := reply[1]:
                tell(line)
        elif line.code == "200":
            self._replies.clear()  # Their lines were lost.

    def embedded(self, line: Answered, at_work: bool) -> None:
        """A request has a task for each input, so those of two clients that overlap cannot be told apart."""
        if len(self._embedders) < 2:
            self._embedders.add(line.client)
        self._early_embedding = line if at_work else None
        if not at_work:
            for tell in self._inputs if len(self._embedders) == 1 else ():
                tell(line)
            self._inputs.clear()
            self._embedders = set()

    def clear(self) -> None:
        self._replies.clear()
        self._inputs.clear()


def lasted(line: Answered, seconds: float) -> bool:
    """Above a minute the log drops the fraction."""
    return line.seconds + (line.seconds >= 60) >= seconds
