"""The status page: a snapshot, for someone who has no Prometheus yet."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ollama_exporter import __version__
from ollama_exporter.findings import Case, blind_spots, examine
from ollama_exporter.findings.case import identity, title
from ollama_exporter.history import History
from ollama_exporter.snapshot import LoadedModel, Snapshot
from ollama_exporter.units import format_bytes, format_duration, format_tokens
from ollama_exporter.web.page_charts import context_bar, curve, memory_bar

REFRESH = 10  # seconds
_EVENTS_SHOWN = 12

_TEMPLATES = Environment(
    loader=PackageLoader("ollama_exporter.web"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"bytes": format_bytes, "tokens": format_tokens, "number": "{:,}".format}


class _Event(NamedTuple):
    time: float
    tone: str
    kind: str
    model: str
    detail: str


def _events(history: History) -> Iterator[_Event]:
    for load in history.loads:
        context = f"context {load.facts.context:,}" if load.facts.context else ""
        if load.failure:
            tone, kind, outcome = "warning", "Load failed", load.failure.replace("_", " ")
        else:
            took = "" if load.seconds is None else f"in {format_duration(load.seconds)}"
            tone, kind, outcome = (
                "plain",
                "Reloaded" if load.context_changed else "Loaded" if took else "Loading",
                took,
            )
        yield _Event(
            load.time or 0, tone, kind, title(identity(load)), ", ".join(filter(None, (context, outcome)))
        )
    for cut in history.cuts:
        detail = f"{cut.prompt:,} tokens cut to {cut.kept:,}" if cut.prompt and cut.kept else ""
        yield _Event(cut.time or 0, "warning", "Prompt cut", title(cut.model), detail)
    for kill in history.kills:
        victim = title(identity(kill.load)) if kill.ours and kill.load else kill.comm or "A unit"
        yield _Event(
            kill.time or 0, "critical" if kill.ours else "plain", "OOM kill", victim, f"by {kill.killer}"
        )


def _card(model: LoadedModel, snapshot: Snapshot) -> dict[str, object]:
    limit = snapshot.memory.limit if snapshot.memory else None
    return {
        "model": model,
        "context": context_bar(model),
        "memory": memory_bar(model, limit),
        "curve": curve(model),
    }


def render(snapshot: Snapshot, history: History, unit: str, ollama_url: str, metrics_path: str) -> str:
    now = time.time()
    case = Case(snapshot, history, unit, now)
    findings = examine(case)
    return _TEMPLATES.get_template("page.html").render(
        snapshot=snapshot,
        findings=findings,
        problems=[finding for finding in findings if finding.severity != "info"],
        unseen=blind_spots(case),
        cards=[_card(model, snapshot) for model in snapshot.models],
        events=sorted(_events(history), reverse=True)[:_EVENTS_SHOWN],
        ago=lambda when: case.when(when).strip(),
        ollama_url=ollama_url,
        metrics_path=metrics_path,
        version=__version__,
        refresh=REFRESH,
    )
