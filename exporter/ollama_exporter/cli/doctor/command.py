"""Examines a live server or saved logs, and prints the report."""

import argparse
import json

from ollama_exporter.cli.doctor.document import document
from ollama_exporter.cli.progress import progress_bar
from ollama_exporter.collect.saved_logs import read_saved_logs
from ollama_exporter.collect.target import Target
from ollama_exporter.findings import blind_spots, diagnose
from ollama_exporter.findings.doubts import doubts
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.period import Period, format_time
from ollama_exporter.tracker import Tracker

LISTED = 10_000  # The newest so many loads, cuts and kills are listed. Totals and findings count all cuts.


def run(arguments: argparse.Namespace, target: Target) -> int:
    period = Period(arguments.since, arguments.until)
    if period.ends_before(period.since):
        raise UserError("--since is later than --until; swap them")
    if arguments.logs:
        tracker = Tracker(
            target.unit, remembered=LISTED, saved_log=True, period=period, reserve=target.reserve
        )
        with progress_bar() as progress:
            problems = read_saved_logs(arguments.logs, target.unit, tracker, progress)
    else:
        from ollama_exporter.collect.monitor import Monitor

        monitor = Monitor(target, remembered=LISTED, period=period)
        monitor.examine()
        tracker = monitor.tracker
        problems = []
        earliest = min(filter(None, (feed.earliest for feed in monitor.feeds)), default=None)
        if earliest and period.ends_before(earliest):
            problems.append(
                f"What was read of Ollama's log begins at {format_time(earliest)}, after --until; "
                "give an older log, as in `ollama-exporter doctor FILE`."
            )
    snapshot = tracker.snapshot(with_history=True)
    findings, prescription = diagnose(snapshot)
    unseen = [*problems, *doubts(snapshot), *blind_spots(snapshot)]
    named_log_failed = bool(target.log_files or arguments.logs) and any(
        state.source == "file" and state.problem for state in snapshot.sources
    )
    is_trusted = not (problems or named_log_failed or doubts(snapshot))

    if arguments.json:
        print(json.dumps(document(snapshot, findings, prescription, unseen), indent=2))
    else:
        from ollama_exporter.cli.doctor.report import print_report

        print_report(snapshot, findings, prescription, unseen, target.endpoint.url, is_trusted)
    warnings = {finding.name for finding in findings if finding.severity != "info"}
    if (warnings == {"OllamaDown"} and not snapshot.visible.log) or not (is_trusted or warnings):
        return 2
    return int(bool(warnings))
