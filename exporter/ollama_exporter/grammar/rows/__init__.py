"""The table of line shapes, by topic.

A SERVER row matches the message of one of Ollama's own lines, and is called with the line's fields.
A RUNNER row matches the body of one of llama.cpp's, and is called with its task. Both then get what the
pattern captured. For the filter's sake, a row whose body begins with "- " must spell that out.
"""

from ollama_exporter.grammar.rows import failures, loads, placement, requests, startup
from ollama_exporter.grammar.table import Rows

_TOPICS = (requests, placement, loads, startup, failures)
SERVER: Rows = {shape: row for topic in _TOPICS for shape, row in topic.SERVER.items()}
RUNNER: Rows = {shape: row for topic in _TOPICS for shape, row in topic.RUNNER.items()}
