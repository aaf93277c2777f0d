"""Predicts, measures, and puts the server back as it was."""

import argparse
import contextlib
import json
import signal
from collections.abc import Iterator, Sequence
from typing import Any

from ollama_exporter.advice import commands
from ollama_exporter.cli.plan.gather import monitor_for, read_installed
from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.cli.plan.table import Question, applied, make_row, requested_for
from ollama_exporter.cli.probe import report
from ollama_exporter.cli.probe.measure import Measurement, Speed, measure
from ollama_exporter.cli.probe.session import Session
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.settings import Requested
from ollama_exporter.records.units import format_bytes, format_tokens
from ollama_exporter.sizing.settings import configured_context, default_context


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def run(arguments: argparse.Namespace, target: Target) -> int:
    monitor = monitor_for(target)
    inputs = read_installed(monitor, arguments.model)
    results = [_predict(inputs, context) for context in dict.fromkeys(arguments.context or [None])]
    if not arguments.force:
        _refuse_what_does_not_fit(inputs, results)
    report.announce(inputs, results)

    session, status = Session(monitor, target.endpoint, inputs), 0
    try:
        with _interruptible(), report.progress(results) as on_step:
            for result in results:
                measure(session, result, on_step)
    except Interrupted as interruption:
        status = interruption.status
    finally:
        report.notice("Putting the server back as it was.")
        problems = list(session.restore())
        for problem in problems:
            report.notice(problem)

    done = [result for result in results if result.load_seconds is not None or result.error]
    if arguments.json:
        document = {"model": inputs.name, "version": inputs.server.version, "restored": not problems}
        print(json.dumps(document | {"rows": [_row(result) for result in done]}, indent=2))
    elif done:
        report.print_results(inputs, done)
    return status or int(bool(problems) or any(result.error for result in results))


def _predict(inputs: Inputs, requested: int | None) -> Measurement:
    configured = configured_context(inputs.info, inputs.server)
    default = default_context(inputs.setup.version, inputs.server.total_vram or 0)
    context = requested or (configured.tokens if configured else default) or 0
    wishes = requested_for(inputs, Question())
    row = None if inputs.info.model.unsizable else make_row(inputs, wishes, context)
    return Measurement(requested, applied(inputs, Requested(context)).context, row)


def _refuse_what_does_not_fit(inputs: Inputs, results: Sequence[Measurement]) -> None:
    for row in (result.predicted for result in results):
        if row and row.failure:
            raise UserError(f"the load would fail: {row.failure}; --force tries it anyway")
        if row and inputs.room and not row.fits:
            raise UserError(
                f"a context of {format_tokens(row.applied.context)} does not fit: it needs "
                f"{format_bytes(row.total)}, which is {format_bytes(inputs.room.shortfall(row))} too much; "
                f"`{commands.plan(inputs.name)}` shows what fits, and --force loads it anyway"
            )


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal ends the block. Later ones are ignored, so that nothing cuts the restoring short."""
    armed = True

    def interrupt(number: int, _: object) -> None:
        nonlocal armed
        if armed:
            armed = False
            raise Interrupted(number)

    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)):
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        armed = False


def _row(result: Measurement) -> dict[str, Any]:
    def speed(name: str, measured: Speed | None) -> dict[str, Any]:
        tokens, per_second = measured or (None, None)
        return {f"{name}_tokens": tokens, f"{name}_tokens_per_second": per_second and round(per_second, 2)}

    return {
        "requested_context": result.requested,
        "context": result.context,
        "sent_tokens": result.sent,
        "kept_tokens": result.kept,
        "rejection": result.rejection,
        "load_seconds": result.load_seconds and round(result.load_seconds, 3),
        "predicted_bytes": result.predicted_bytes,
        "resident_bytes": result.resident,
        "swap_bytes": result.swap,
        "vram_bytes": result.vram,
        **speed("short_prefill", result.short),
        **speed("long_prefill", result.long),
        **speed("generation", result.generation),
        "error": result.error,
    }
