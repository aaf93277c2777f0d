"""The exporter's own log, in logfmt or JSON."""

import json
import logging
import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from ollama_exporter.sources.readings import SourceState

log = logging.getLogger("ollama_exporter")

_BARE = re.compile(r"[\w.:+/-]+", re.ASCII)
_CAUSES_PER_OUTAGE = 8
_FLAPPING = 30.0  # seconds after a recovery in which the same cause is not logged again


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.replace("WARNING", "WARN"),
            "msg": record.getMessage(),
        } | getattr(record, "fields", {})
        if record.exc_info and record.exc_info[1]:
            debugging = log.isEnabledFor(logging.DEBUG)
            fields["err"] = (
                self.formatException(record.exc_info) if debugging else type(record.exc_info[1]).__name__
            )
        if self._as_json:
            return json.dumps(fields)
        return " ".join(
            f"{key}={text if _BARE.fullmatch(text) else json.dumps(text)}" for key, text in fields.items()
        )


def configure(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    # Libraries log every request at INFO, and headers at DEBUG.
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    log.setLevel(level.upper())


class Outages:
    """Logs each cause of a source's failure once, and its recovery."""

    def __init__(self) -> None:
        self._causes: dict[str, set[str]] = {}
        self._recovered: dict[str, tuple[float, set[str]]] = {}

    def update(self, states: Iterable[SourceState]) -> None:
        for source, problem, _ in states:
            if not problem:
                if past := self._causes.pop(source, None):
                    self._recovered[source] = (time.monotonic(), past)
                    log.info("source recovered", extra={"fields": {"source": source}})
                continue
            causes = self._causes.setdefault(source, set())
            when, past = self._recovered.get(source, (0, set()))
            flapping = problem in past and time.monotonic() - when < _FLAPPING
            if not flapping and problem not in causes and len(causes) < _CAUSES_PER_OUTAGE:
                causes.add(problem)
                log.warning("source is blind", extra={"fields": {"source": source, "err": problem}})
