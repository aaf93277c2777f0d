"""`doctor`'s report, for a terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console
from rich.table import Table

from ollama_exporter.cli.terminal import (
    console,
    print_fix,
    print_paragraph,
    print_prescription,
    table,
    text,
)
from ollama_exporter.findings.finding import Finding, title
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.prescription import Prescription
from ollama_exporter.records.request import Traffic
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, plural

Value = TypeVar("Value")

_LOADS_SHOWN = 10
_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}


def print_report(
    snapshot: Snapshot,
    findings: Sequence[Finding],
    prescription: Prescription,
    unseen: Sequence[str],
    url: str,
    is_trusted: bool,
) -> None:
    output = console()
    heading = f"Ollama {snapshot.server.version or ''}".strip()
    if snapshot.now is None:
        lines = sum(count.lines for count in snapshot.log_counts.values())
        skipped = sum(count.too_long for count in snapshot.log_counts.values())
        heading += f", from {plural(lines, 'line')} of log" + f" ({skipped:,} over 64 KiB skipped)" * bool(
            skipped
        )
    else:
        heading += f" at {url}"
    if snapshot.period.is_bounded:
        heading += f", {snapshot.period}"
    if memory := snapshot.memory:
        heading += f", {format_bytes(memory.available)} of {format_bytes(memory.limit)} available"
    output.print(text(heading, "bold"))

    loads = [load for load in snapshot.history.runners if not load.refused]
    if snapshot.loaded:
        output.print("", _models(snapshot.loaded))
    elif snapshot.up:
        output.print("No model is loaded.")
    elif loads:
        output.print("", _loads(loads[-_LOADS_SHOWN:]))
        if len(loads) > _LOADS_SHOWN:
            output.print(
                f"These are the last {_LOADS_SHOWN} loads; --json lists {len(loads):,}.", style="dim"
            )

    if snapshot.history.traffic and snapshot.visible.prompts:
        output.print("\nWhat the traffic needs", style="bold")
        for model, traffic in sorted(snapshot.history.traffic.items()):
            print_paragraph(output, _needs(snapshot, model, traffic))

    for finding in findings:
        _print_finding(output, finding, prescription)
    print_prescription(output, prescription)
    if all(finding.severity == "info" for finding in findings):
        if is_trusted and snapshot.visible.log:
            output.print("\nNo problem in what could be seen.", style="bold green")
        else:
            output.print("\nNo verdict: Ollama's log was not read in full.", style="bold yellow")
    if unseen:
        output.print("\nNot seen", style="bold")
        for spot in unseen:
            print_paragraph(output, spot)


def _print_finding(output: Console, finding: Finding, prescription: Prescription) -> None:
    output.print()
    output.print(text(f"{finding.severity.upper()} {finding.name}", _STYLES[finding.severity]))
    print_paragraph(output, finding.evidence)
    print_fix(output, finding.change, prescription)


def _needs(snapshot: Snapshot, model: str, traffic: Traffic) -> str:
    runner, requests = snapshot.runner(model), plural(traffic.requests, "request")
    line = f"{title(None if model == UNKNOWN else model)}: "
    if traffic.is_lower_bound:
        line += f"holding 99% of its {requests} takes a context of at least {traffic.context:,}"
    else:
        line += f"a context of {traffic.context:,} holds 99% of its {requests}"
    line += f", and it has {runner.context:,}." if runner and runner.context else "."
    line += f" Half need at most {traffic.p50:,} tokens, and the longest {traffic.most:,}."
    return line + f" {traffic.unmeasured:,} needed more than their context, by an unknown amount." * bool(
        traffic.unmeasured
    )


def _known(value: Value | None, show: Callable[[Value], str] = "{:,}".format) -> str:
    return "?" if value is None else show(value)


def _total(by_device: Mapping[str, int]) -> str:
    return format_bytes(sum(by_device.values())) if by_device else "?"


def _models(models: Sequence[Runner]) -> Table:
    headings = ("MODEL", "CONTEXT", "SET BY", "FITS", "WEIGHTS", "CACHE", "RAM", "SWAP", "GPU")
    rows = table(*headings, left=(0, 2))
    for model in models:
        slots = model.applied.parallel if model.applied else 1
        process = model.process
        cells = (
            model.label,
            _known(model.context) + f" x{slots}" * (slots > 1),
            model.chosen_by or "?",
            _known(model.fit),
            _known(model.weights_bytes, format_bytes),
            _known(model.cache_bytes, format_bytes),
            format_bytes(process.resident) if process else "?",
            format_bytes(process.swap) if process else "?",
            _known(model.gpu_ratio, "{:.0%}".format),
        )
        rows.add_row(*map(text, cells))
    return rows


def _loads(loads: Sequence[Runner]) -> Table:
    rows = table("LOAD OF", "CONTEXT", "SLOTS", "WEIGHTS", "CACHE", "TYPE", "GPU", "RESULT", left=(0, 5, 7))
    for load in loads:
        model = load.identity or "?"
        cells = (
            model if load.name else model[:19],
            _known(load.facts.context),
            _known(load.facts.parallel),
            _total(load.weights),
            _total(load.cache),
            load.facts.kv_cache_type or "?",
            _known(load.gpu_ratio, "{:.0%}".format),
            f"failed: {load.failure}" if load.failure else _known(load.load_seconds, "{:g} s".format),
        )
        rows.add_row(*map(text, cells))
    return rows
