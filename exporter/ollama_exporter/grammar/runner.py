"""Lines that llama.cpp prints. Function names and padding change between builds, so only bodies count."""

import re

from ollama_exporter.grammar import rows
from ollama_exporter.grammar.table import Table
from ollama_exporter.records.events import Event

HEAD = re.compile(
    r"slot {1,12}\S{1,20}: id {1,3}(\d{1,4}) \| task (-?\d{1,12}) \| {0,12}"
    r"|(?:srv {1,14})?[\w()]{1,64}: {1,20}"
    r"| {0,12}"
)


SHAPES = Table(rows.RUNNER)


def parse(text: str) -> Event | None:
    head = HEAD.match(text)
    found = head and SHAPES.find(text, head.end())
    if not head or not found:
        return None
    build, captured = found
    return build((int(head[1]), int(head[2])) if head[1] else None, *captured)
