"""The status page: a snapshot, for someone who has no Prometheus yet."""

import re
import socket
from base64 import b64encode
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined

from ollama_exporter import __version__
from ollama_exporter.advice import wording
from ollama_exporter.findings import blind_spots, diagnose
from ollama_exporter.findings.doubts import doubts
from ollama_exporter.findings.problems import problems
from ollama_exporter.findings.timeline import timeline
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, ModelTally, Snapshot
from ollama_exporter.records.units import format_bytes, format_tokens, plural
from ollama_exporter.web.page_charts import context_bar, curve, memory_bar, needs_bar

REFRESH = 10  # seconds
_ENTRIES = 16  # of the timeline

_TEMPLATES = Environment(
    loader=PackageLoader("ollama_exporter.web"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "bytes": format_bytes,
    "tokens": format_tokens,
    "number": "{:,}".format,
    "plural": plural,
}

_SCRIPT = _TEMPLATES.get_template("script.html").render().removeprefix("<script>").removesuffix("</script>")
SCRIPT_HASH = f"sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}"
_RUNBOOKS = re.findall(
    r"^## (\w+)$", files("ollama_exporter.web").joinpath("runbooks.md").read_text("utf-8"), re.M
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


def _host(ollama_url: str) -> str:
    """The name of the machine that Ollama runs on."""
    host = urlsplit(ollama_url).hostname or "localhost"
    is_local = re.fullmatch(r"localhost|127\.[\d.]+|0\.0\.0\.0|::1?", host)
    return socket.gethostname() if is_local else host


def render(snapshot: Snapshot, ollama_url: str, metrics_path: str) -> str:
    findings, prescription = diagnose(snapshot)
    found = problems(findings)
    return _TEMPLATES.get_template("page.html").render(
        snapshot=snapshot,
        host=_host(ollama_url),
        findings=found,
        problems=[problem for problem in found if problem.severity != "info"],
        runbooks=_RUNBOOKS,
        prescription=prescription,
        wording=wording,
        is_trusted=snapshot.visible.log and not doubts(snapshot),
        unseen=[*doubts(snapshot), *blind_spots(snapshot)],
        cards=[_card(model, snapshot) for model in snapshot.loaded],
        timeline=timeline(snapshot, _ENTRIES),
        polled=snapshot.polled and f"{datetime.fromtimestamp(snapshot.polled).astimezone():%H:%M:%S %Z}",
        ollama_url=ollama_url,
        metrics_path=metrics_path,
        version=__version__,
        refresh=REFRESH,
    )
