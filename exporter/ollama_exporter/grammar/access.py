"""Ollama's access log. It is most of any log, so its lines are read many at a time."""

import re
from collections import defaultdict
from functools import lru_cache

from ollama_exporter.records import events as ev
from ollama_exporter.records import routes
from ollama_exporter.records.logs import ACCESS_MARK
from ollama_exporter.records.routes import OWN_ADDRESS
from ollama_exporter.records.times import local_time
from ollama_exporter.records.units import SECONDS

_LINE = re.compile(
    r"\n\[GIN\] (.{21}) \| ([1-5]\d\d) \| +(\d{1,9}\.?\d{0,9})([^ \n]{1,16}) \| +"
    rf'(?!{re.escape(OWN_ADDRESS)} | )[^|\n]*\| [A-Z]+ +"?([^"?\n]{{0,32}})',
    re.ASCII,
)
_UNIT = re.compile(r"(ns|ms|s|m|h)(?:(\d\d?)m(?!s))?(?:(\d\d?(?:\.\d{1,9})?)s)?")
_ROUND_TIMEOUT = 30  # Clients time out at multiples of this many seconds.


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
    return routes.label(line.partition('"')[2].partition('"')[0].partition("?")[0]) not in (routes.OTHER, "/")


def stamp(line: str) -> float | None:
    return local_time(line[len(ACCESS_MARK) : len(ACCESS_MARK) + 21])


def parse(lines: list[str], now: float | None) -> list[ev.Timed]:
    """One event for each route and status, and one more for each request that shows trouble."""
    groups: defaultdict[tuple[str, str, str], list[tuple[str, ...]]] = defaultdict(list)
    for row in _LINE.findall("\n" + "\n".join(lines)):
        groups[row[1], row[3], row[4]].append(row)

    events: list[ev.Timed] = []
    for (code, unit, path), rows in groups.items():
        factor, offset = _scale(unit)
        seconds = [float(row[2]) * factor + offset for row in rows]
        if code in ("499", "500", "503") and path in routes.INFERENCE:
            for row, duration in zip(rows, seconds, strict=True):
                if code == "503":
                    events.append((now or local_time(row[0]), ev.QueueFull()))
                elif _is_round(duration):
                    events.append((now or local_time(row[0]), ev.ClientGaveUp(duration)))
        seconds.sort()
        events.append((now or local_time(rows[-1][0]), ev.Answered(routes.label(path), code, seconds)))
    return events
