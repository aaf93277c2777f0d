"""A table of line shapes, each a pattern and the event that it stands for."""

import re
from collections.abc import Callable

from ollama_exporter.records.events import Event

Row = Callable[..., Event | None]
Rows = dict[str, Row]
Fields = dict[str, str]  # of one of Ollama's own lines

# Bounded, so that every number converts and no pattern can backtrack far.
_NUMBERS: dict[str, str] = {"<int>": r"(\d{1,15})(?!\d)", "<float>": r"(\d{1,15}(?:\.\d{1,9})?)"}


class Table:
    """Patterns match at the start of the text only, so quoted text further on can never pass for one."""

    def __init__(self, rows: Rows) -> None:
        self._rows: dict[int | None, tuple[Row, slice]] = {}
        branches: list[str] = []
        groups = 0
        for shape, row in rows.items():
            pattern = shape
            for placeholder, number in _NUMBERS.items():
                pattern = pattern.replace(placeholder, number)
            own = len(re.findall(r"(?<!\\)\((?!\?)", pattern))
            # An empty group closes each branch, so that `lastindex` tells which one matched.
            branches.append(f"(?:{pattern})()" if "|" in pattern else f"{pattern}()")
            self._rows[groups + own + 1] = (row, slice(groups, groups + own))
            groups += own + 1
        self.pattern = re.compile("|".join(branches))
        assert self.pattern.groups == groups

    def find(self, text: str, start: int = 0) -> tuple[Row, tuple[str, ...]] | None:
        """The first row that fits, and what its groups captured ("" for one that took no part)."""
        match = self.pattern.match(text, start)
        if not match:
            return None
        row, own = self._rows[match.lastindex]
        return row, match.groups("")[own]
