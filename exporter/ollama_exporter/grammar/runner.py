"""Lines that llama.cpp prints. Function names and padding change between builds, so only bodies count."""

import re

from ollama_exporter.grammar import rows
from ollama_exporter.grammar.table import Table
from ollama_exporter.records.events import Event

HEAD = re.compile(
    r"slot {1,12}+\S{1,20}: id {1,3}+([0-9]{1,4}+) \| task (-?[0-9]{1,12}+) \| {0,12}"
    r"|(?:srv {1,14}+|)[a-zA-Z0-9_()]{1,64}+: {1,20}"
    r"| {0,12}"
)


SHAPES = Table(rows.RUNNER)


def parse(text: str) -> Event | None:
    head = HEAD.match(text)
    if not head or not (found := SHAPES.find(text, head.end())):
        return None
    (build, captured), (slot, task) = found, head.groups()
    return build((int(slot), int(task)) if slot else None, *captured)
