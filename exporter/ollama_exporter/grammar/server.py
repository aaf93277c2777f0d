"""Lines that Ollama's Go code logs: `time=... level=... msg="..." key=value`."""

import re

from ollama_exporter.grammar import rows
from ollama_exporter.grammar.rows.failures import unknown_error
from ollama_exporter.grammar.table import Table
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.placement import Buffer

LINE = re.compile(r'time=(\S{1,40}) level=([A-Z]{1,5})\S{0,3} (?:source=\S{1,99} )?msg="?')
_OWN_LINE = re.compile(
    r"time=\S{1,40} level=\w{1,9} source="
    r"(?:routes|sched|server|llama_server|runner|images|gpu|types|ggml)\.go:"
)
_MESSAGE = re.compile(r'(?<=")[^"\\]*(?:\\.[^"\\]*)*"?|\S*')
_FIELD = re.compile(r' "?([\w. ]{1,40}?)"?=(?:"([^"\\]*(?:\\.[^"\\]*)*)("?)|(\S*))')


_SHAPES = Table(rows.SERVER)


def is_ollamas(text: str) -> bool:
    """Any Go program can log in this format, but few from files with these names."""
    return bool(_OWN_LINE.match(text))


def parse(line: re.Match[str]) -> Event | None:
    """The event in a line that LINE has matched."""
    text, start = line.string, line.end()
    found = _SHAPES.find(text, start)
    if not found and line[2] != "ERROR":
        return None
    message = _MESSAGE.match(text, start)
    fields = {
        # A quote that never closes was cut off, perhaps within its last word.
        key: bare or (quoted if closed else quoted.rpartition(" ")[0] + " ")
        for key, quoted, closed, bare in _FIELD.findall(text, message.end() if message else start)
        if bare or quoted or closed
    }
    if not found:
        return unknown_error(message[0].removesuffix('"') if message else "", fields)
    build, captured = found
    event = build(fields, *captured)
    # With OLLAMA_DEBUG each trial allocation prints a summary of its own.
    return None if line[2] == "DEBUG" and isinstance(event, Buffer) else event
