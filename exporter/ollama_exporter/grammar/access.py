"""Ollama's access log."""

import re

from ollama_exporter.records import routes
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.logs import ACCESS_MARK
from ollama_exporter.records.routes import OWN_ADDRESS
from ollama_exporter.records.times import local_time
from ollama_exporter.records.units import SECONDS

_LINE = re.compile(
    r"\[GIN\] (.{21}) \| ([1-5]\d\d) \| +(\d{1,9}\.?\d{0,9})([^ ]{1,16}) \| +"
    rf'(?!{re.escape(OWN_ADDRESS)} | )([^|]*)\| [A-Z]+ +"?([^"?]{{0,32}})',
    re.ASCII,
)
_UNIT = re.compile(r"(ns|ms|s|m|h)(?:(\d\d?)m(?!s))?(?:(\d\d?(?:\.\d{1,9})?)s)?")


def parse(line: str) -> Answered | None:
    """None for the exporter's own polls."""
    if not (match := _LINE.match(line)):
        return None
    _, code, number, unit, client, path = match.groups()
    # µs is the only unit that is not ASCII, and so the one that gets garbled.
    first, minutes, seconds = parts.groups("0") if (parts := _UNIT.fullmatch(unit)) else ("µs", "0", "0")
    took = float(number) * SECONDS[first] + float(minutes) * 60 + float(seconds)
    return Answered(routes.label(path), code, took, client.rstrip()[:45])


def has_ollamas_route(line: str) -> bool:
    return routes.label(line.partition('"')[2].partition('"')[0].partition("?")[0]) not in (routes.OTHER, "/")


def stamp(line: str) -> float | None:
    return local_time(line[len(ACCESS_MARK) : len(ACCESS_MARK) + 21])
