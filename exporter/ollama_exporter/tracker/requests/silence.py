"""Notices when requests succeed but the runner logs nothing of them, as a change to Ollama may have it."""

from ollama_exporter.records import routes
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.events.requests import Answered

# A request that only loads a model or renews its keep-alive gets no lines either.
_SHORTEST_WORK = 0.5
_MAX_DUE = 512  # Ollama's queue
_FROM_THE_START, _LATER = 3, 5  # requests in a row

SILENT = SourceError(
    "requests succeed, but the runner has stopped logging each one, so their tokens, the context they need "
    "and most lost text go unseen",
    "set OLLAMA_DEBUG=1 on Ollama, or send requests through --proxy.listen-address",
)


class Silence:
    def __init__(self) -> None:
        self._unexplained = 0
        self._spoke = False
        self._due = 0  # answers that a task or a load accounts for

    def task_began(self, embedding: bool) -> None:
        self._unexplained, self._spoke, self._due = 0, True, min(self._due + (not embedding), _MAX_DUE)

    def loaded(self) -> None:
        self._due = max(self._due, 1)

    def answered(self, line: Answered, has_runner: bool) -> None:
        if line.route in routes.GENERATING:
            worked = has_runner and line.code == "200" and line.seconds >= _SHORTEST_WORK
            self._unexplained += worked and not self._due
            self._due = max(self._due - 1, 0)

    def is_silent(self, has_cloud_models: bool) -> bool:
        """A cloud model answers without a runner."""
        return self._unexplained >= (_LATER if self._spoke else _FROM_THE_START) and not has_cloud_models
