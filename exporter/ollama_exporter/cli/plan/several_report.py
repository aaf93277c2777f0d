"""Several models, loaded together or as alternatives, for a terminal."""

from collections.abc import Sequence
from itertools import accumulate, cycle, pairwise

from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from ollama_exporter.advice.commands import Commands
from ollama_exporter.cli.plan import notes, together_notes
from ollama_exporter.cli.plan.models import Origin
from ollama_exporter.cli.plan.report import (
    asks_for_vram,
    cells,
    format_vram,
    print_variables,
    room_line,
    say,
    vram_words,
)
from ollama_exporter.cli.plan.table import Plan, least_vram
from ollama_exporter.cli.plan.together import Together
from ollama_exporter.cli.terminal import console, print_commands, table, text
from ollama_exporter.records.price import Price
from ollama_exporter.records.units import format_bytes, format_tokens, plural
from ollama_exporter.sizing.settings import configured_context

_LONGEST_BAR = 72
_COLOURS = ("cyan", "magenta", "yellow", "blue", "green")


def print_together(answer: Together) -> None:
    output, machine, members = console(), answer.machine, answer.members
    room = answer.limits.room if answer.limits else None
    on_gpu = bool(room and room.on_gpu)
    say(output, f"{plural(len(members), 'model')} together on Ollama {machine.server.version}", "bold")
    if line := room_line(machine, room, any(member.plan.inputs.loaded for member in members)):
        say(output, line)
    output.print()
    # Shapes tell the models apart where there is no colour.
    shapes = "#=%+" if output.options.ascii_only else "█▒▓▚"
    marks = [Text(shape, colour) for _, shape, colour in zip(members, cycle(shapes), cycle(_COLOURS))]
    rows = table("MODEL", "CONTEXT", "WEIGHTS", "CACHE", "TOTAL", *["VRAM"] * on_gpu)
    for mark, (_, load, price) in zip(marks, members, strict=True):
        sizes = (load.setup.weights, price.cache, price.total, *[price.gpu] * on_gpu)
        shown = ["-" if price.failure else format_bytes(size) for size in sizes]
        rows.add_row(mark + " " + text(load.name), _context(price), *shown)
    prices = [member.price for member in members]
    if not any(price.failure for price in prices):
        used = [price.gpu if on_gpu else price.total for price in prices]
        sums = (sum(price.total for price in prices), *[sum(used)] * on_gpu)
        rows.add_row("  together", "", "", "", *map(format_bytes, sums), style="bold")
        output.print(rows)
        output.print()
        _print_bar(output, marks, used, room.size if room else None)
    else:
        output.print(rows)
    output.print()
    _print_verdict(output, answer)
    for note in together_notes.notes(answer):
        say(output, note)
    if answer.fits:
        _print_remedies(output, answer)


def _context(row: Price) -> str:
    return f"{row.applied.parallel} x " * (row.applied.parallel > 1) + format_tokens(row.applied.context)


def _print_bar(output: Console, marks: Sequence[Text], used: Sequence[int], room: int | None) -> None:
    """The models end to end, with a pointer at the end of the room."""
    width = min(output.width - 1, _LONGEST_BAR)
    scale = width / max(sum(used), room or 0, 1)
    ends = [0]
    for total in accumulate(used):
        ends.append(max(round(total * scale), ends[-1] + 1))
    bar = Text()
    for mark, (start, end) in zip(marks, pairwise(ends), strict=True):
        bar.append(mark.plain * (end - start), mark.style)
    bar.append(("." if output.options.ascii_only else "·") * (width - ends[-1]), "dim")
    output.print(bar)
    if room is not None:
        at, label = max(round(room * scale), 1), f"room: {format_bytes(room)}"
        output.print(f"{label} ^".rjust(at) if at > len(label) + 1 else f"{'^':>{at}} {label}")


def _print_verdict(output: Console, answer: Together) -> None:
    if verdict := together_notes.verdict(answer):
        say(output, verdict, "bold green" if answer.fits else "bold red")
    for reason in together_notes.reasons(answer):
        say(output, reason)
    if any(answer.largest.values()):
        words: dict[int, str] = {}
        for cache_type, context in answer.largest.items():
            words.setdefault(context, f"{format_tokens(context) if context else 'none'} with {cache_type}")
        first, *rest = words.values()
        say(output, f"Largest context for all of them: {first}{''.join(f' ({each})' for each in rest)}.")
    elif answer.largest:
        say(output, "No context lets them all stay loaded.")
    if answer.least_vram and asks_for_vram(answer.machine, answer.limits.room if answer.limits else None):
        say(output, f"Least VRAM to keep them together: {vram_words(answer.machine, answer.least_vram)}.")


def _print_remedies(output: Console, answer: Together) -> None:
    """A Modelfile reaches one model alone, so no other's context changes with it."""
    needed: dict[str, str | int] = {}
    lines = []
    commands, batch = Commands.of(answer.machine.snapshot), answer.question.batch
    for plan, load, price in answer.members:
        inputs, context = plan.inputs, price.applied.context
        needed |= notes.variables(inputs, answer.question, load.setup.requested)
        configured = configured_context(inputs.info, inputs.server)
        differs = batch or (answer.question.contexts and not (configured and configured.tokens == context))
        if differs and inputs.origin is Origin.INSTALLED:
            options = {"num_ctx": context} | ({"num_batch": batch} if batch else {})
            lines.append(commands.set_parameters(inputs.name, options))
    if (cap := together_notes.prompt_cache_cap(answer)) is not None:
        needed["LLAMA_ARG_CACHE_RAM"] = cap
    print_variables(output, answer.machine, needed)
    if lines:
        say(output, "\nSet the contexts in the models' Modelfiles:", "bold")
        print_commands(output, "\n".join(lines))


def print_alternatives(plans: Sequence[Plan]) -> None:
    output, machine = console(), plans[0].inputs.machine
    say(output, f"{plural(len(plans), 'alternative')} on Ollama {machine.server.version}, each alone", "bold")
    if line := room_line(machine, machine.room, holds_some=False):
        say(output, line)
    output.print()
    with_vram = asks_for_vram(machine, machine.room)
    with_type = any(len(plan.columns) > 1 for plan in plans)
    rows = table("CONTEXT", "CACHE", "TOTAL", "FITS", *["LEAST VRAM"] * with_vram, "LARGEST", left=(0, 3))
    most = max((row.total for plan in plans for row in plan.rows), default=0)
    for plan in plans:
        full = plan.inputs.room.size if plan.inputs.room else most
        for column in plan.columns:
            largest = {None: "?", 0: "none"}.get(column.largest) or format_tokens(column.largest or 0)
            for row in column.rows:
                least = least_vram(plan.inputs, column.requested, row.requested.context)
                rows.add_row(
                    f"  {_context(row)}" + f" {row.applied.kv_cache_type}" * with_type,
                    *cells(row, full, output.options.ascii_only),
                    *[format_vram(least) if least else "-"] * with_vram,
                    largest,
                )
    # Each name has a line of its own, since a registry's names leave no room for figures at 80 columns.
    lines = iter(output.render_lines(rows, output.options.update_width(1000), pad=False, new_lines=True))
    output.print(Segments(next(lines)), crop=False)
    for plan in plans:
        output.print(
            text(plan.inputs.name, "bold") + f", {format_bytes(plan.inputs.setup.weights)} of weights"
        )
        for _ in plan.rows:
            output.print(Segments(next(lines)), crop=False)
    output.print()
    say(output, "LARGEST is the largest context that fits.")
    for note in (*together_notes.of_each(plans), *notes.on_machine(machine, plans[0].question)):
        say(output, note)
