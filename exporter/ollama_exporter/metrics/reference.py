"""Prints docs/metrics.md."""

from ollama_exporter.metrics.families import AREAS
from ollama_exporter.metrics.family import PREFIX

_INTRODUCTION = """\
# Metrics

`make docs` generates this page from the code.

- What cannot be seen has no series. `ollama_exporter_source_up` says which source is blind.
- A model's gauges go when it is unloaded or Ollama stops. Its counters and `*_last_*` gauges stay while
  it is installed, and after that for the 64 removed models that were used last.
- Counters count from the exporter's start, and exist at 0 for every installed model. The log's backlog
  sets only the `*_last_*` gauges, so a restart counts nothing twice.
- `model` is spelled as in `ollama list`. It is `unknown` for a request whose
  [runner could not be told](requests.md#which-model-a-request-is-counted-for).
- `device` is Ollama's name for it, such as `CUDA0`. All host memory is `CPU`.
- `path` is one of Ollama's routes, or `other`.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for area, families in AREAS.items():
        lines += [f"## {area}", "", "| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
        lines += [f"| `{PREFIX}{f.name}` | {f.kind} | {', '.join(f.labels)} | {f.help} |" for f in families]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
