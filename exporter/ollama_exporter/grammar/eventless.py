"""A filter for llama.cpp's lines that fit no row of the table, as most do not. It is made from the table."""

import re

from ollama_exporter.grammar import runner
from ollama_exporter.grammar.prefixes import Prefixes
from ollama_exporter.grammar.table import as_filter

# llama.cpp begins most lines with the name of a function.
FUNCTION = r"(?:slot |srv |cmn |(?!oom_)[a-z]++_\w++: )"

# Over half of all lines are items of a list. Those fit only rows that say so, or that go by the head.
_ITEMS = "|".join(shape for shape in runner.SHAPES.shapes if shape.startswith("- ") or "(?<=" in shape)
_OTHERS = "|".join(shape for shape in runner.SHAPES.shapes if not shape.startswith("- "))
# The filter may stand behind a prefix, and sees a line before its end is stripped.
_ROW = as_filter(
    f"(?>{runner.HEAD.pattern})(?:(?=- )(?:{_ITEMS})|(?!- )(?:{_OTHERS}))",
    {"(?<=^": "(?<=", "$": r"[^\S\n]*(?m:$)"},
)
EVENTLESS = re.compile(rf"(?={FUNCTION}|\t\w)(?!{_ROW})")


class Filter:
    """Drops such lines from a whole text in one search, behind the prefixes that it has been shown."""

    def __init__(self) -> None:
        self._prefixes = Prefixes()
        self._last: str | None = None

    def learn(self, prefix: str) -> None:
        if prefix != self._last:
            self._last = prefix
            self._prefixes.learn(prefix)

    def other_lines(self, text: str) -> list[str]:
        if not text or self._last is None:
            return text.split("\n")[:-1]
        return re.findall(f"\n(?!{self._prefixes.pattern}{EVENTLESS.pattern})(.*)", "\n" + text[:-1])
