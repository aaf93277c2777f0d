"""`doctor`: what is wrong with a live server, or in a saved log."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ollama_exporter.collect.saved_logs import Progress, read_saved_logs
from ollama_exporter.collect.target import Target
from ollama_exporter.findings import blind_spots, examine
from ollama_exporter.findings.case import Case, Finding
from ollama_exporter.records.history import PastLoad
from ollama_exporter.records.snapshot import Count, LoadedModel
from ollama_exporter.records.units import printable
from ollama_exporter.tracker import Tracker

LISTED = 10_000  # The newest so many loads, cuts and kills are listed. Totals and findings count all cuts.
_PROGRESS_AFTER = 0.3  # seconds


def run(arguments: argparse.Namespace, target: Target) -> int:
    if arguments.logs:
        tracker = Tracker(target.unit, remembered=LISTED, saved_log=True)
        with _progress_bar() as progress:
            problems = read_saved_logs(arguments.logs, target.unit, tracker, progress)
    else:
        from ollama_exporter.collect.monitor import Monitor

        monitor = Monitor(target, remembered=LISTED)
        monitor.examine()
        tracker = monitor.tracker
        problems = [
            f"{path} has no line of Ollama's; check --logs.file." for path in monitor.logs_without_ollama()
        ]
    case = Case(tracker.snapshot(), tracker.history(), target.unit, None if arguments.logs else time.time())
    findings, unseen = examine(case), [*problems, *blind_spots(case)]

    if arguments.json:
        print(json.dumps(_document(case, findings, unseen), indent=2))
    else:
        from ollama_exporter.cli.doctor.report import print_report

        print_report(case, findings, unseen, target.endpoint.url)
    warnings = {finding.name for finding in findings if finding.severity != "info"}
    named_log_failed = any(state.source == "file" and state.problem for state in case.snapshot.sources)
    if (warnings == {"OllamaDown"} and not case.snapshot.visible.log) or (named_log_failed and not warnings):
        return 2
    return int(bool(warnings))


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    """Appears only on a terminal, and only once reading has taken a noticeable time."""
    if not sys.stderr.isatty():
        yield lambda path, done, total: None
        return
    import rich.progress

    from ollama_exporter.cli.terminal import console

    name = rich.progress.TextColumn("{task.description}", markup=False)
    columns = (
        name,
        rich.progress.BarColumn(),
        rich.progress.DownloadColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    bar = rich.progress.Progress(*columns, console=console(stderr=True), transient=True)
    task, show_at = bar.add_task("", total=None), time.monotonic() + _PROGRESS_AFTER

    def advance(path: Path, done: int, total: int | None) -> None:
        bar.update(task, description=printable(path.name), completed=done, total=total)
        if not bar.live.is_started and time.monotonic() > show_at:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def _document(case: Case, findings: list[Finding], unseen: list[str]) -> dict[str, Any]:
    snapshot, history = case.snapshot, case.history

    def total(count: Count) -> int:
        return int(sum(tally.counts.get(count, 0) for tally in snapshot.tallies.values()))

    return {
        "version": snapshot.server.version,
        "models": [_model(model) for model in snapshot.models],
        "loads": [_load(load) for load in history.loads if not load.refused],
        "truncations": [{"prompt_tokens": cut.prompt, "kept_tokens": cut.kept} for cut in history.cuts],
        "context_shifts": total(Count.SHIFTS) if snapshot.visible.log else None,
        "oom_kills": [
            {"victim": "ollama" if kill.ours else "other", "killer": kill.killer, "pid": kill.pid}
            for kill in history.kills
        ],
        "totals": {
            "loads": total(Count.LOADS),
            "load_failures": {reason: count for reason, count in snapshot.load_failures.items() if count},
            "truncations": total(Count.CUTS),
            "dropped_tokens": total(Count.DROPPED_TOKENS),
            "chat_truncations": total(Count.CHAT_CUTS) if snapshot.visible.chat_cuts else None,
            "prompts_rejected": total(Count.REJECTED) if snapshot.visible.prompts else None,
            "oom_kills": sum(snapshot.kills.values()),
            "lines_skipped": sum(count.too_long for count in snapshot.log_counts.values()),
        }
        if snapshot.visible.log
        else None,
        "findings": [
            {"name": f.name, "severity": f.severity, "model": f.model, "evidence": f.evidence, "fix": f.fix}
            for f in findings
        ],
        "unseen": unseen,
    }


def _load(load: PastLoad) -> dict[str, Any]:
    return {
        "model": load.model,
        "context": load.facts.context,
        "n_ctx": load.facts.allocated_context,
        "parallel": load.facts.parallel,
        "kv_cache_type": load.facts.kv_cache_type,
        "kv_cache_bytes": sum(load.cache.values()) if load.cache else None,
        "layers_offloaded": load.facts.layers_offloaded,
        "layers_total": load.facts.layers_total,
        "gpu_ratio": load.gpu_ratio,
        "failure": load.failure,
    }


def _model(model: LoadedModel) -> dict[str, Any]:
    return {
        "model": model.name,
        "context": model.context,
        "chosen_by": model.chosen_by,
        "trained_context": model.trained_context,
        "largest_context": model.fit,
        "kv_cache_bytes": model.cache_bytes,
        "resident_bytes": model.process.resident if model.process else None,
        "swap_bytes": model.process.swap if model.process else None,
        "gpu_ratio": model.gpu_ratio,
    }
