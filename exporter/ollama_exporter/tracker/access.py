"""Requests, from the access log."""

from collections import Counter

from ollama_exporter.records import routes
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.history import Trouble
from ollama_exporter.tracker.buckets import REQUEST_SECONDS, Buckets
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

# These series exist before their first request, so that the first error is an increase.
_MAIN_ROUTES = (routes.CHAT, routes.GENERATE, routes.EMBED, routes.V1_CHAT)
_MAIN_CODES = ("200", "500", "503")
_ROUND_TIMEOUT = 30  # Clients time out at multiples of this many seconds.


class AccessLog:
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self.requests = Counter({(route, code): 0 for route in _MAIN_ROUTES for code in _MAIN_CODES})
        self.requests.update({(route, "503"): 0 for route in routes.INFERENCE})
        self.durations = {route: Buckets(REQUEST_SECONDS) for route in _MAIN_ROUTES}
        self.last_answer: float | None = None
        self.catalog_changes = 0

    def apply(self, event: Answered, at: When) -> None:
        route, code, seconds, _ = event
        if at.counted:
            self.catalog_changes += route in routes.CATALOG
            self.requests[route, code] += 1
            if route not in self.durations:
                self.durations[route] = Buckets(REQUEST_SECONDS)
            self.durations[route].add(seconds)
        if route not in routes.INFERENCE or not at.listed:
            return
        if code == "200":
            self.last_answer = max(self.last_answer or 0, at.time or 0) or None
        elif code == "503":
            self._tallies.of(None).note(Trouble.QUEUE_FULL, at.time)
        elif code in ("499", "500") and _is_round(seconds):
            self._tallies.of(None).note(Trouble.CLIENT_GAVE_UP, at.time, seconds)


def _is_round(seconds: float) -> bool:
    """Above a minute the log drops the fraction, so a timeout of 5 minutes can read 4m59s."""
    return seconds + 1 >= _ROUND_TIMEOUT and (seconds + 1) % _ROUND_TIMEOUT <= 1.3
