"""Keeps a model's own text from passing for lines of the log."""

from ollama_exporter.grammar.repeats import OUT_OF_ORDER
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import ErrorLogged


class QuotedOutput:
    """llama.cpp prints a reply that it cannot parse as it is, line breaks included.

    The reply has no mark at its end, so it lasts until a line whose time follows on from the log's.
    """

    def __init__(self) -> None:
        self._began: float | None = None

    def holds(self, event: Event | None, time: float | None, latest: float) -> bool:
        """`time` is the line's own, and `latest` the last one in the log."""
        if self._began is not None:
            if not time or time < self._began - OUT_OF_ORDER:
                return True
            self._began = None
        if isinstance(event, ErrorLogged) and event.quotes_output:
            self._began = latest
        return False
