"""Ollama's access log. It is most of any log, so its lines are read many at a time."""

import re
from collections import defaultdict
from functools import lru_cache

from ollama_exporter.grammar import events as ev
from ollama_exporter.grammar.times import local_time
from ollama_exporter.units import SECONDS

MARK = "[GIN] "
# Ollama logs X-Forwarded-For as the client. No packet has this address, so it marks our own requests.
OWN_ADDRESS = "0.0.114.80"
OTHER = "other"

INFERENCE_ROUTES = (
    *("/api/chat", "/api/generate", "/api/embed", "/api/embeddings", "/v1/chat/completions"),
    *("/v1/completions", "/v1/embeddings", "/v1/responses", "/v1/messages", "/v1/audio/transcriptions"),
)
CATALOG_ROUTES = ("/api/pull", "/api/create", "/api/copy", "/api/delete")
_ROUTES = {
    *INFERENCE_ROUTES,
    *CATALOG_ROUTES,
    *("/", "/api/version", "/api/status", "/api/tags", "/api/ps", "/api/show", "/api/push", "/v1/models"),
}
_PARAMETER_ROUTES = {"/api/blobs/": "/api/blobs/:digest", "/v1/models/": "/v1/models/:model"}

_LINE = re.compile(
    r"\n\[GIN\] (.{21}) \| ([1-5]\d\d) \| +(\d{1,9}\.?\d{0,9})([^ \n]{1,16}) \| +"
    rf'(?!{re.escape(OWN_ADDRESS)} | )[^|\n]*\| [A-Z]+ +"?([^"?\n]{{0,32}})',
    re.ASCII,
)
_UNIT = re.compile(r"(ns|ms|s|m|h)(?:(\d\d?)m(?!s))?(?:(\d\d?(?:\.\d{1,9})?)s)?")
_ROUND_TIMEOUT = 30  # Clients time out at multiples of this many seconds.


def route(path: str) -> str:
    """One of a fixed set, whatever a client sent."""
    if path in _ROUTES:
        return path
    return next((name for prefix, name in _PARAMETER_ROUTES.items() if path.startswith(prefix)), OTHER)


@lru_cache(maxsize=256)
def _scale(unit: str) -> tuple[float, float]:
    """What follows a duration's first number, as a factor and an offset: `m54s` is (60, 54)."""
    match = _UNIT.fullmatch(unit)
    if not match:
        return SECONDS["µs"], 0.0  # The only unit that is not ASCII, and so the one that gets garbled.
    return SECONDS[match[1]], float(match[2] or 0) * 60 + float(match[3] or 0)


def _is_round(seconds: float) -> bool:
    """Above a minute the log drops the fraction, so a timeout of 5 minutes can read 4m59s."""
    return seconds + 1 >= _ROUND_TIMEOUT and (seconds + 1) % _ROUND_TIMEOUT <= 1.3


def has_ollamas_route(line: str) -> bool:
    return route(line.partition('"')[2].partition('"')[0].partition("?")[0]) not in (OTHER, "/")


def stamp(line: str) -> float | None:
    return local_time(line[len(MARK) : len(MARK) + 21])


def parse(lines: list[str], now: float | None) -> list[ev.Timed]:
    """One event for each route and status, and one more for each request that shows trouble."""
    groups: defaultdict[tuple[str, str, str], list[tuple[str, ...]]] = defaultdict(list)
    for row in _LINE.findall("\n" + "\n".join(lines)):
        groups[row[1], row[3], row[4]].append(row)

    events: list[ev.Timed] = []
    for (code, unit, path), rows in groups.items():
        factor, offset = _scale(unit)
        seconds = [float(row[2]) * factor + offset for row in rows]
        if code in ("499", "500", "503") and path in INFERENCE_ROUTES:
            for row, duration in zip(rows, seconds, strict=True):
                if code == "503":
                    events.append((now or local_time(row[0]), ev.QueueFull()))
                elif _is_round(duration):
                    events.append((now or local_time(row[0]), ev.ClientGaveUp(duration)))
        seconds.sort()
        events.append((now or local_time(rows[-1][0]), ev.Requests(route(path), code, seconds)))
    return events
