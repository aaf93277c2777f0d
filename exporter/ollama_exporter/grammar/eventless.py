"""A filter for llama.cpp's lines that fit no row of the table, as most do not. It is made from the table."""

import re

from ollama_exporter.grammar import runner
from ollama_exporter.grammar.table import as_filter

# llama.cpp begins most lines with the name of a function.
FUNCTION = r"(?:slot |srv |cmn |(?!oom_)[a-z]++_\w++: )"

# The filter may stand behind a prefix, and sees a line before its end is stripped.
_ROW = as_filter(
    f"(?>{runner.HEAD.pattern})(?:{'|'.join(runner.SHAPES.shapes)})",
    {"(?<=^": "(?<=", "$": r"\s*$"},
)
EVENTLESS = re.compile(rf"(?={FUNCTION}|\t\w)(?!{_ROW})")
