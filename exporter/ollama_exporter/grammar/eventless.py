"""A filter for llama.cpp's lines that fit no row of the table, as most do not. It is made from the table."""

import re

from ollama_exporter.grammar import runner

# llama.cpp begins most lines with the name of a function.
FUNCTION = r"(?:slot |srv |cmn |(?!oom_)[a-z]++_\w++: )"

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\)|\(\?<=\^|\(\??|\$")
# The filter captures nothing, may stand behind a prefix, and sees a line before its end is stripped.
_CHANGES = {"()": "", "(": "(?:", "(?<=^": "(?<=", "$": r"\s*$"}
_ROW = _TOKEN.sub(
    lambda token: _CHANGES.get(token[0], token[0]),
    f"(?>{runner.HEAD.pattern})(?:{runner.SHAPES.pattern.pattern})",
)
EVENTLESS = re.compile(rf"(?={FUNCTION}|\t\w)(?!{_ROW})")
