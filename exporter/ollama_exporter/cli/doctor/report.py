"""`doctor`'s report, for a terminal."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from ollama_exporter.advice.wording import joined
from ollama_exporter.cli.doctor.document import failed_requests, log_in_use
from ollama_exporter.cli.terminal import (
    console,
    print_fix,
    print_paragraph,
    print_prescription,
    table,
    text,
)
from ollama_exporter.findings.finding import Finding
from ollama_exporter.findings.problems import Problem, problems
from ollama_exporter.findings.timeline import short_name, timeline
from ollama_exporter.records import routes
from ollama_exporter.records.prescription import Prescription
from ollama_exporter.records.request import Traffic
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, plural

Value = TypeVar("Value")

_MODELS_SHOWN = 20
_ENTRIES, _ENTRIES_IN_PERIOD = 30, 200
_STYLES = {"critical": "red", "warning": "yellow", "info": "blue", "good": "green", "plain": ""}


def print_report(
    snapshot: Snapshot,
    findings: Sequence[Finding],
    prescription: Prescription,
    unseen: Sequence[str],
    url: str,
    is_trusted: bool,
) -> None:
    output = console()
    output.print(text(_heading(snapshot, url), "bold"), soft_wrap=True)
    if log := log_in_use(snapshot):
        output.print(text(f"Its log is {log}."), soft_wrap=True)
    _print_models(output, snapshot)
    _print_traffic(output, snapshot)
    _print_timeline(output, snapshot)
    for problem in problems(findings):
        _print_problem(output, problem, prescription)
    print_prescription(output, prescription)
    if all(finding.severity == "info" for finding in findings):
        if is_trusted and snapshot.visible.log:
            output.print("\nNo problem in what could be seen.", style="bold green")
        else:
            output.print("\nNo verdict: Ollama's log was not read in full.", style="bold yellow")
    if unseen:
        output.print("\nNot seen", style="bold")
        for spot in unseen:
            _print_hanging(output, "  - ", spot)


def _heading(snapshot: Snapshot, url: str) -> str:
    heading = f"Ollama {snapshot.server.version or ''}".strip()
    if snapshot.now is None:
        lines = sum(count.lines for count in snapshot.log_counts.values())
        skipped = sum(count.too_long for count in snapshot.log_counts.values())
        heading += f", from {plural(lines, 'line')} of log"
        heading += f" ({skipped:,} over 64 KiB skipped)" if skipped else ""
    else:
        heading += f" at {url}"
    if snapshot.period.is_bounded:
        heading += f", {snapshot.period}"
    if memory := snapshot.memory:
        heading += f", {format_bytes(memory.available)} of {format_bytes(memory.limit)} available"
    return heading


def _print_hanging(output: Console, prefix: str, words: str, style: str = "") -> None:
    """Wrapped beside its prefix on a terminal. A pipe gets one line, for grep."""
    width = max(output.width - len(prefix), 20)
    lines = text(words).wrap(output, width) if output.is_terminal else [text(words)]
    for number, line in enumerate(lines):
        margin = text(" " * len(prefix) if number else prefix, style)
        output.print(margin, text(line.plain.rstrip()), sep="", soft_wrap=True)


def _print_table(output: Console, heading: str, rows: Table) -> None:
    output.print(f"\n{heading}", style="bold")
    output.print(Padding(rows, (0, 0, 0, 2), expand=False))


def _print_models(output: Console, snapshot: Snapshot) -> None:
    loads = {load.identity: load for load in snapshot.history.runners if not load.failure}
    if snapshot.loaded:
        _print_table(output, "Loaded models", _models(snapshot.loaded))
        print_paragraph(output, "FITS is the largest context that there is memory for.")
    elif snapshot.up:
        output.print("No model is loaded.")
    elif loads:
        newest = sorted(loads.values(), key=lambda load: load.started or 0)[-_MODELS_SHOWN:]
        _print_table(output, "Each model's last load", _loads(newest))
        if more := len(loads) - len(newest):
            print_paragraph(output, f"--json also lists {plural(more, 'earlier model')}.")


def _print_traffic(output: Console, snapshot: Snapshot) -> None:
    needs = snapshot.history.traffic if snapshot.visible.prompts else {}
    if needs:
        _print_table(output, "Tokens in a request, prompt and reply together", _needs(snapshot, needs))
        note = "NEEDS is the context that holds at least 99% of the requests."
        if any(traffic.unmeasured for traffic in needs.values()):
            note += " A + means this or more: some text was lost, and the log does not say how much."
        print_paragraph(output, note)
    if failed := failed_requests(snapshot):
        codes = Counter[str]()
        for (_, code), count in failed.items():
            codes[code] += count
        total = sum(count for (route, _), count in snapshot.requests.items() if route in routes.INFERENCE)
        statuses = [code + f" ({count:,})" * (len(codes) > 1) for code, count in codes.most_common()]
        share = (
            f"{codes.total():,} of {total:,} inference requests"
            if total > 1
            else "The only inference request"
        )
        output.print()
        print_paragraph(output, f"{share} failed, with status {joined(statuses)}.", indent="")


def _print_timeline(output: Console, snapshot: Snapshot) -> None:
    entries, zone, note = timeline(snapshot, _ENTRIES_IN_PERIOD if snapshot.period.is_bounded else _ENTRIES)
    if not entries:
        return
    output.print(text(f"\nTimeline, in {zone}" if zone else "\nTimeline", "bold"))
    day, width = None, max(len(entry.kind) for entry in entries)
    for entry in entries:
        if entry.left_out:
            output.print(f"  ... {plural(entry.left_out, 'event')} left out", style="dim")
        if entry.day != day:
            output.print(f"  {(day := entry.day)}", style="dim")
        words = entry.subject + f", {entry.detail}" * bool(entry.detail)
        _print_hanging(output, f"  {entry.clock:8}  {entry.kind:{width}}  ", words, _STYLES[entry.tone])
    if any(entry.left_out for entry in entries):
        note += " To see what was left out, choose a period with --since and --until."
    if note:
        print_paragraph(output, note.strip())


def _print_problem(output: Console, problem: Problem, prescription: Prescription) -> None:
    output.print()
    heading = f"{problem.severity.upper()} {', '.join(problem.names)}"
    output.print(text(heading, f"bold {_STYLES[problem.severity]}"), soft_wrap=not output.is_terminal)
    for evidence in problem.evidence:
        _print_hanging(output, "  - " if len(problem.evidence) > 1 else "  ", evidence)
    print_fix(output, problem.change, prescription)


def _needs(snapshot: Snapshot, needs: Mapping[str, Traffic]) -> Table:
    rows = table("MODEL", "REQUESTS", "MEDIAN", "LONGEST", "NEEDS", "CONTEXT")
    for model, traffic in sorted(needs.items()):
        runner = snapshot.runner(model)
        cells = (
            short_name(model),
            f"{traffic.requests:,}",
            f"{traffic.p50:,}" + "+" * (2 * traffic.unmeasured > traffic.requests),
            f"{traffic.most:,}" + "+" * bool(traffic.unmeasured),
            f"{traffic.context:,}" + "+" * traffic.is_lower_bound,
            _known(runner.context if runner else None),
        )
        rows.add_row(*map(text, cells))
    return rows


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
    rows = table("MODEL", "CONTEXT", "SLOTS", "WEIGHTS", "CACHE", "TYPE", "GPU", left=(0, 5))
    for load in loads:
        cells = (
            short_name(load.identity),
            _known(load.facts.context),
            _known(load.facts.parallel),
            _total(load.weights),
            _total(load.cache),
            load.facts.kv_cache_type or "?",
            _known(load.gpu_ratio, "{:.0%}".format),
        )
        rows.add_row(*map(text, cells))
    return rows
