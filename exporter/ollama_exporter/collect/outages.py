"""Logs when a source goes blind, and when it recovers."""

import logging
import time
from collections.abc import Iterable

from ollama_exporter.records.readings import SourceState

log = logging.getLogger(__name__)

_CAUSES_PER_OUTAGE = 8

_FLAPPING = 30.0  # seconds after a recovery in which the same cause is not logged again


class Outages:
    """Logs each cause of a source's failure once, and its recovery."""

    def __init__(self) -> None:
        self._causes: dict[str, set[str]] = {}
        self._recovered: dict[str, tuple[float, set[str]]] = {}

    def update(self, states: Iterable[SourceState]) -> None:
        for source, problem, *_ in states:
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
