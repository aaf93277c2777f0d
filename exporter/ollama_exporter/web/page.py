"""The status page: a snapshot, for someone who has no Prometheus yet."""

from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ollama_exporter import __version__
from ollama_exporter.advice import wording
from ollama_exporter.findings import blind_spots, diagnose
from ollama_exporter.findings.finding import title, when
from ollama_exporter.records.history import History
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, ModelTally, Snapshot
from ollama_exporter.records.units import format_bytes, format_duration, format_tokens
from ollama_exporter.web.page_charts import context_bar, curve, memory_bar, needs_bar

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
    for load in history.runners:
        context = f"context {load.facts.context:,}" if load.facts.context else ""
        if load.failure:
            tone, kind, outcome = "warning", "Load failed", load.failure.replace("_", " ")
        else:
            took = "" if load.load_seconds is None else f"in {format_duration(load.load_seconds)}"
            tone, kind, outcome = (
                "plain",
                "Reloaded" if load.context_changed else "Loaded" if took else "Loading",
                took,
            )
        yield _Event(
            load.started or 0, tone, kind, title(load.identity), ", ".join(filter(None, (context, outcome)))
        )
    for cut in history.cuts:
        detail = f"{cut.sent:,} tokens cut to {cut.kept:,}" if cut.sent and cut.kept else ""
        detail += f" from {cut.client}" if cut.client else ""
        yield _Event(cut.time or 0, "warning", "Prompt cut", title(cut.model), detail)
    for kill in history.kills:
        victim = title(kill.runner.identity) if kill.ours and kill.runner else kill.comm or "A unit"
        yield _Event(
            kill.time or 0, "critical" if kill.ours else "plain", "OOM kill", victim, f"by {kill.killer}"
        )


class _Traffic(NamedTuple):
    prompt: int
    generated: int
    speed: float | None


def _traffic(model: str, snapshot: Snapshot) -> _Traffic | None:
    """Since the exporter started. The log sees every request, so the proxy only stands in for it."""
    counts = snapshot.tallies.get(model, ModelTally()).counts
    if generated := int(counts.get(Count.GENERATED_TOKENS, 0)):
        seconds = counts.get(Count.GENERATION_SECONDS)
        return _Traffic(
            int(counts.get(Count.PROMPT_TOKENS, 0)), generated, generated / seconds if seconds else None
        )
    usages = [route.usage for (name, _), route in snapshot.proxy.routes.items() if name == model]
    timed = [usage for usage in usages if usage.generation_seconds]  # Only the native API gives times.
    seconds = sum(usage.generation_seconds or 0 for usage in timed)
    speed = sum(usage.generated_tokens or 0 for usage in timed) / seconds if seconds else None
    prompt = sum(usage.prompt_tokens or 0 for usage in usages)
    return _Traffic(prompt, sum(usage.generated_tokens or 0 for usage in usages), speed) if prompt else None


def _card(model: Runner, snapshot: Snapshot) -> dict[str, object]:
    limit = snapshot.memory.limit if snapshot.memory else None
    return {
        "model": model,
        "context": context_bar(model),
        "needs": needs_bar(
            model, snapshot.history.traffic.get(model.label) if snapshot.visible.prompts else None
        ),
        "memory": memory_bar(model, limit),
        "curve": curve(model),
        "requester": snapshot.requester(model),
        "traffic": _traffic(model.label, snapshot),
    }


def render(snapshot: Snapshot, ollama_url: str, metrics_path: str) -> str:
    findings, prescription = diagnose(snapshot)
    return _TEMPLATES.get_template("page.html").render(
        snapshot=snapshot,
        findings=findings,
        prescription=prescription,
        wording=wording,
        problems=[finding for finding in findings if finding.severity != "info"],
        unseen=blind_spots(snapshot),
        cards=[_card(model, snapshot) for model in snapshot.loaded],
        events=sorted(_events(snapshot.history), reverse=True)[:_EVENTS_SHOWN],
        ago=lambda time: when(snapshot, time).strip(),
        ollama_url=ollama_url,
        metrics_path=metrics_path,
        version=__version__,
        refresh=REFRESH,
    )
