"""`probe`'s notices and progress on stderr, and its results on stdout."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

import rich.progress

from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.cli.plan.report import say
from ollama_exporter.cli.probe.measure import STEPS, Measurement, Speed
from ollama_exporter.cli.terminal import console, table, text
from ollama_exporter.records.units import format_bytes, format_tokens, printable

_HALF = 0.6  # Ollama keeps half the context and a few tokens more.


def notice(words: str) -> None:
    # A terminal that has gone must not stop the restoring.
    with contextlib.suppress(OSError):
        print(printable(words), file=sys.stderr, flush=True)


def announce(inputs: Inputs, results: Sequence[Measurement]) -> None:
    notice(f"This will reload {inputs.name} at {', '.join(map(_label, results))}, and overrun each context.")
    notice("Other clients may have to wait, and the exporter will count the prompts that Ollama cuts.")
    if any(not result.predicted or result.predicted.fits is None for result in results):
        notice("Whether it fits cannot be checked: the model's size or the server's memory is not known.")


@contextlib.contextmanager
def progress(results: Sequence[Measurement]) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal, and else a line for each step."""
    total = len(results) * len(STEPS)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    bar = rich.progress.Progress(*columns, console=console(stderr=True), transient=True)
    task, current = bar.add_task("", total=total), -1

    def on_step(step: str) -> None:
        nonlocal current
        current += step == STEPS[0]
        done, description = current * len(STEPS) + STEPS.index(step), f"{_label(results[current])}: {step}"
        bar.update(task, description=description, completed=done)
        if not bar.live.is_started:
            notice(f"[{done + 1}/{total}] {description}")

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield on_step


def print_results(inputs: Inputs, results: Sequence[Measurement]) -> None:
    output = console()
    output.print(text(f"{inputs.name} on Ollama {inputs.server.version}\n", "bold"))
    lines: dict[str, Callable[[Measurement], str | None]] = {
        "Context applied": lambda r: _tokens(r.context),
        "Overlong prompt, about": lambda r: _tokens(r.sent),
        "Tokens kept": lambda r: "refused (400)" if r.rejection else _tokens(r.kept),
        "Load time": lambda r: None if r.load_seconds is None else f"{r.load_seconds:.1f} s",
        "Memory predicted": lambda r: _size(r.predicted_bytes),
        "Runner's RAM": lambda r: _size(r.resident),
        "Runner's swap": lambda r: _size(r.swap),
        "Runner's GPU memory": lambda r: _size(r.vram),
        "Prefill, short prompt": lambda r: _speed(r.short),
        "Prefill, long prompt": lambda r: _speed(r.long),
        "Generation": lambda r: _speed(r.generation),
    }
    rows = table("NUM_CTX", *(format_tokens(r.requested) if r.requested else "not set" for r in results))
    for heading, show in lines.items():
        cells = [show(result) for result in results]
        if any(cells):
            rows.add_row(heading, *(cell or "?" for cell in cells))
    output.print(rows)
    output.print()
    for result in results:
        for sentence in _conclusions(result):
            say(output, f"At {_label(result)}: {sentence}")
    if any(result.long for result in results) and not any(result.resident for result in results):
        say(output, "The runner's RAM can be read only on the server's own host.")


def _conclusions(result: Measurement) -> Iterator[str]:
    if result.requested and result.context and result.context != result.requested:
        yield f"Ollama applied {result.context:,} instead."
    if result.rejection:
        yield f"a longer prompt is refused, and the client is told ({result.rejection})."
    elif result.kept and result.sent and result.kept > (result.sent + result.expected) / 2:
        yield f"all {result.kept:,} tokens were read, so the context is larger than it seems."
    elif result.kept:
        half = ", about half the context" * (result.kept < _HALF * (result.context or result.expected))
        yield f"a longer prompt is cut to {result.kept:,} tokens{half}, and the client is not told."
    if result.error:
        yield f"failed: {result.error}"


def _label(result: Measurement) -> str:
    return format_tokens(result.requested) if result.requested else "its default context"


def _tokens(tokens: int | None) -> str | None:
    return None if tokens is None else f"{tokens:,}"


def _size(size: int | None) -> str | None:
    return format_bytes(size) if size else None


def _speed(speed: Speed | None) -> str | None:
    if not speed or not speed.per_second:
        return None
    return f"{speed.per_second:,.{int(speed.per_second < 100)}f}/s over {speed.tokens:,}"
