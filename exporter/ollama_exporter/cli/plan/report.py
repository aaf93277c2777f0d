"""`plan`'s answer, for a terminal."""

import math
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ollama_exporter.advice.commands import Commands, Values, request_options
from ollama_exporter.advice.reach import objection
from ollama_exporter.advice.settings import on_server
from ollama_exporter.advice.settle import Tuning
from ollama_exporter.advice.wording import actions
from ollama_exporter.cli.plan import notes
from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.cli.plan.machine import Machine
from ollama_exporter.cli.plan.models import Origin
from ollama_exporter.cli.plan.table import Column, Plan, make_row
from ollama_exporter.cli.terminal import console, print_commands, table, text
from ollama_exporter.records.price import Price, Room
from ollama_exporter.records.settings import Requested
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import GIB, format_bytes, format_tokens, plural, printable
from ollama_exporter.sizing.fit import GPU_RESERVE
from ollama_exporter.sizing.settings import configured_context

_BAR = 10
_VERDICTS = {True: ("yes", "green"), False: ("no", "red"), None: ("?", "")}


def print_plan(plan: Plan) -> None:
    output, inputs = console(), plan.inputs
    output.print(text(f"{inputs.name} on Ollama {inputs.server.version}", "bold"))
    if not plan.main:
        say(output, f"This model cannot be sized: {plan.doubt}.")
        say(output, "`ollama-exporter probe` measures a model by loading it.")
        return
    say(output, _model_line(inputs, plan.main))
    if line := room_line(inputs.machine, inputs.room, bool(inputs.loaded)):
        say(output, line)
    output.print()
    # A narrow terminal gets the types one below the other.
    tables = [_table(plan, plan.columns, output)]
    if output.measure(tables[0], options=output.options.update_width(1000)).maximum > output.width:
        tables = [_table(plan, (column,), output) for column in plan.columns]
    for rows in tables:
        output.print(rows)
        output.print()
    if verdict := _verdict(plan, plan.main):
        say(output, verdict, "bold")
    if line := _vram_line(plan):
        say(output, line, "bold")
    for note in notes.notes(plan):
        say(output, note)
    if row := notes.suggestion(plan):
        _print_remedies(output, plan, row)


def say(output: Console, words: str, style: str = "") -> None:
    """A pipe gets each paragraph on one line, for grep."""
    output.print(text(words, style), soft_wrap=not output.is_terminal)


def _model_line(inputs: Inputs, main: Column) -> str:
    trained = inputs.info.model.trained_context
    parts = (
        inputs.setup.weights and f"{format_bytes(inputs.setup.weights)} of weights",
        trained and f"trained to {format_tokens(trained)}",
        f"{main.applied.engine} runner",
        plural(main.applied.parallel, "slot"),
    )
    return ", ".join(str(part) for part in parts if part)


def room_line(machine: Machine, room: Room | None, holds_some: bool) -> str | None:
    if not room:
        return None
    size, given = format_bytes(room.size), machine.given
    reserve = format_bytes(GPU_RESERVE if room.on_gpu else machine.reserve)
    if given.gpus:
        cards = (
            f"{'a card' if len(given.gpus) == 1 else 'cards'} of {' + '.join(map(format_bytes, given.gpus))}"
        )
        ram = f", and {format_bytes(room.host)} of RAM" if room.host is not None else ""
        return f"Room: {size} on {cards}, after {reserve} in reserve{' on each' * (len(given.gpus) > 1)}{ram}"
    if given.memory:
        return f"Room: {size}, on a machine with {format_bytes(given.memory)} of RAM and no GPU"
    where = ("GPU memory" if room.on_gpu else "RAM") + " on this machine" * bool(machine.absent)
    own = ", counting what is held now" * holds_some
    return f"Room: {size} of {where}{own}, after {reserve} in reserve{' on each GPU' * room.on_gpu}"


def format_vram(size: int) -> str:
    """Rounded up, so that the figure can be given to --gpu."""
    return f"{math.ceil(10 * size / GIB) / 10:g} GiB"


def vram_words(machine: Machine, size: int) -> str:
    return format_vram(size) + f" over {machine.cards} cards" * (machine.cards > 1)


def asks_for_vram(machine: Machine, room: Room | None) -> bool:
    """Where there is a GPU, or no machine has been chosen yet."""
    return not room or room.on_gpu or bool(machine.absent and not machine.given.has_hardware)


def _vram_line(plan: Plan) -> str | None:
    machine, least, context = plan.inputs.machine, plan.least_vram, plan.vram_context
    if not plan.main or not least or not context or not asks_for_vram(machine, plan.inputs.room):
        return None
    cache_type = plan.main.applied.kv_cache_type
    return f"Least VRAM for {format_tokens(context)} with {cache_type}: {vram_words(machine, least)}."


def _table(plan: Plan, columns: tuple[Column, ...], output: Console) -> Table:
    headings, left = ["\nCONTEXT"], [0]
    for column in columns:
        name = column.applied.kv_cache_type
        name += f", not {column.requested.kv_cache_type}" if column.dropped else ""
        headings += [f"{name}\nCACHE", "\nTOTAL", "\nFITS"]
        left.append(len(headings) - 1)
    rows = table(*headings, left=tuple(left))
    room = plan.inputs.room
    full = room.size if room else max(0 if row.failure else row.total for row in plan.rows)
    lines = {line[0].applied.context: line for line in zip(*(c.rows for c in columns), strict=True)}
    for context, line in lines.items():
        drawn = (cell for row in line for cell in cells(row, full, output.options.ascii_only))
        rows.add_row(format_tokens(context), *drawn)
    return rows


def cells(row: Price, full: int, ascii_only: bool) -> tuple[Text, Text, Text]:
    """The cache, the total, and whether it fits. A full bar is all the room there is."""
    if row.failure:
        return Text("-"), Text("-"), Text("load fails", "red")
    word, style = _VERDICTS[row.fits]
    used = row.total if row.gpu_share is None else row.gpu
    filled = min(max(_BAR * used // max(full, 1), 1), _BAR)
    solid, empty = "#." if ascii_only else "█░"
    fits = Text.assemble((f"{word:4}{solid * filled}", style), (empty * (_BAR - filled), "dim"))
    if row.gpu_share is not None and row.gpu_share < 1:
        fits = Text(f"{word:4}{100 - math.floor(100 * row.gpu_share)}% spills", style)
    return Text(format_bytes(row.cache)), Text(format_bytes(row.total)), fits


def _verdict(plan: Plan, main: Column) -> str | None:
    if main.largest is None or main.rows[0].failure:
        return None

    def largest(column: Column) -> str:
        context = format_tokens(column.largest) if column.largest else "none"
        return f"{context} with {column.applied.kv_cache_type}"

    if not any(column.largest for column in plan.columns):
        crowded = any(model is not plan.inputs.loaded for model in plan.inputs.machine.loaded)
        return f"No context fits. {'Unload other models, or use' if crowded else 'Use'} a smaller model."
    rest = dict.fromkeys(largest(column) for column in plan.columns if column.largest != main.largest)
    whole = ", the trained length" * (main.largest == plan.inputs.info.model.trained_context)
    return f"Largest context that fits: {largest(main)}{whole}" + f" ({', '.join(rest)})" * bool(rest) + "."


def _print_remedies(output: Console, plan: Plan, row: Price) -> None:
    inputs, context, batch = plan.inputs, row.applied.context, plan.question.batch
    snapshot, commands = inputs.snapshot, Commands.of(inputs.snapshot)
    needed = notes.variables(inputs, plan.question, row.requested)
    if (cache := notes.prompt_cache(inputs, row)) and cache.can_exceed:
        needed["LLAMA_ARG_CACHE_RAM"] = str(cache.safe_mib)
    print_variables(output, inputs.machine, needed)

    lead = "To set" if row.fits or plan.question.contexts else "For example, to set"
    say(output, f"\n{lead} {format_tokens(context)}, use one of these. The first that is set wins.", "bold")
    options = {"num_ctx": context} | ({"num_batch": batch} if batch else {})
    say(output, "1. In a request (the /v1 endpoints cannot):")
    print_commands(output, request_options(options))
    if inputs.origin is not Origin.INSTALLED:
        _print_install(output, inputs, row.requested, options)
        return
    say(output, "2. In the model's Modelfile:")
    print_commands(output, commands.set_parameters(inputs.name, options))
    requested = row.requested
    tuning = Tuning(requested.kv_cache_type, requested.flash_attention, requested.parallel)
    if reason := objection(snapshot, inputs.name, context, tuning):
        say(output, f"Do not set it for the whole server: {reason}.")
    else:
        _print_for_server(output, snapshot, {"OLLAMA_CONTEXT_LENGTH": context}, "3. For every model: ")
    if configured := configured_context(inputs.info, inputs.server):
        now = f"A request without num_ctx now gets {format_tokens(configured.tokens)}"
        overrides = ", so 3 would change nothing for this model" * (
            configured.source == "modelfile" and not reason
        )
        say(output, f"{now}, from {configured.origin}{overrides}.")
    if (loaded := inputs.loaded) and loaded.context:
        chooser = ", which a request chose" * (loaded.chosen_by == "request")
        say(output, f"{loaded.name} is loaded with {format_tokens(loaded.context)}{chooser}.")


def print_variables(output: Console, machine: Machine, needed: Values) -> None:
    if not needed:
        return
    say(output, "\nFirst give the server these settings, which apply to every model.", "bold")
    if machine.absent:
        print_commands(output, "\n".join(f"{name}={value}" for name, value in needed.items()))
    else:
        _print_for_server(output, machine.snapshot, needed)


def _print_install(output: Console, inputs: Inputs, requested: Requested, options: Values) -> None:
    source = inputs.name if inputs.origin is Origin.REGISTRY else Path(inputs.name).expanduser().absolute()
    pulls = ", which also pulls the model" * (inputs.origin is Origin.REGISTRY)
    say(output, f"2. In a Modelfile, for `ollama create NAME`{pulls}:")
    lines = (f"FROM {source}", *(f"PARAMETER {name} {value}" for name, value in options.items()))
    print_commands(output, "\n".join(map(printable, lines)))
    if configured := configured_context(inputs.info, inputs.server):
        row = make_row(inputs, requested, configured.tokens)
        given = f"{format_tokens(configured.tokens)}, from {configured.origin}"
        say(
            output,
            f"A request without num_ctx would get {given}{', which does not fit' * (row.fits is False)}.",
        )


def _print_for_server(output: Console, snapshot: Snapshot, variables: Values, lead: str = "") -> None:
    [action] = actions(snapshot, (on_server(name, value) for name, value in variables.items()))
    say(output, lead + action.advice)
    print_commands(output, action.commands)
