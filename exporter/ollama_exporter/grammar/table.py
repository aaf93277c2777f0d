"""A table of line shapes, each a pattern and the event that it stands for."""

import re
from collections.abc import Callable

from ollama_exporter.records.events import Event

Row = Callable[..., Event | None]
Rows = dict[str, Row]
Fields = dict[str, str]  # of one of Ollama's own lines

# Bounded, so that every number converts and no pattern can backtrack far.
_NUMBERS: dict[str, str] = {"<int>": r"([0-9]{1,15}+)(?!\d)", "<float>": r"([0-9]{1,15}(?:\.[0-9]{1,9})?)"}
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\?<=\^|\(\??|\)\?(?![?+])|\$")


def as_filter(pattern: str, changes: dict[str, str] | None = None) -> str:
    """Matches the same text sooner, and captures nothing. `changes` may replace `$` and `(?<=^` too."""
    tokens = {"(": "(?:", ")?": "|)", **(changes or {})}
    return _TOKEN.sub(lambda token: tokens.get(token[0], token[0]), pattern)


class Table:
    """Patterns match at the start of the text only, so quoted text further on can never pass for one."""

    def __init__(self, rows: Rows) -> None:
        self.shapes = [_with_numbers(shape) for shape in rows]
        self._rows = list(rows.values())
        self._compiled: dict[int, re.Pattern[str]] = {}  # A log has few of the shapes.
        # Each group slows every branch, so this captures only an empty one that tells which row matched.
        self._any = re.compile("|".join(f"(?:{as_filter(shape)})()" for shape in self.shapes))

    def find(self, text: str, start: int = 0) -> tuple[Row, tuple[str, ...]] | None:
        """The first row that fits, and what its groups captured ("" for one that took no part)."""
        found = self._any.match(text, start)
        if not found or not found.lastindex:
            return None
        number = found.lastindex - 1
        if number not in self._compiled:
            self._compiled[number] = re.compile(self.shapes[number])
        match = self._compiled[number].match(text, start)
        assert match
        return self._rows[number], match.groups("")


def _with_numbers(shape: str) -> str:
    for placeholder, number in _NUMBERS.items():
        shape = shape.replace(placeholder, number)
    return shape
