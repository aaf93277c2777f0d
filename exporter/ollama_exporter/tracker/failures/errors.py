"""Errors and panics that nothing else explains."""

from ollama_exporter.records.failures import LoggedError
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.when import When

_MAX_KINDS = 32


class Errors:
    def __init__(self) -> None:
        self.count = 0
        self.last: float | None = None
        self.kinds: dict[str, LoggedError] = {}

    def add(self, text: str, at: When) -> None:
        self.count += at.counted
        self.last = max(self.last or 0, at.time or 0) or None
        if not at.listed:
            return
        times = self.kinds[text].times if text in self.kinds else 0
        remember(self.kinds, text, LoggedError(text, times + 1, at.time), _MAX_KINDS)
