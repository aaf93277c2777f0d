"""`plan`'s answer, for a terminal."""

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
from ollama_exporter.cli.plan.table import Column, Plan
from ollama_exporter.cli.terminal import console, print_commands, table, text
from ollama_exporter.records.price import Price
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, format_tokens, plural
from ollama_exporter.sizing.fit import GPU_RESERVE
from ollama_exporter.sizing.settings import configured_context

_BAR = 10
_VERDICTS = {True: ("yes", "green"), False: ("no", "red"), None: ("?", "")}


def print_plan(plan: Plan, unit: str) -> None:
    output, inputs = console(), plan.inputs
    output.print(text(f"{inputs.name} on Ollama {inputs.server.version}", "bold"))
    if not plan.main:
        say(output, f"This model cannot be sized: {plan.doubt}.")
        say(output, "`ollama-exporter probe` measures a model by loading it.")
        return
    say(output, _model_line(inputs, plan.main))
    if line := _room_line(inputs):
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


def _room_line(inputs: Inputs) -> str | None:
    if not (room := inputs.room):
        return None
    size, reserve = format_bytes(room.size), format_bytes(GPU_RESERVE if room.on_gpu else inputs.reserve)
    if inputs.memory:
        return f"Room: {size}, on a machine with {format_bytes(inputs.memory)} of RAM and no GPU"
    where = "GPU memory" if room.on_gpu else "RAM"
    own = ", counting what it holds now" if inputs.loaded else ""
    return f"Room: {size} of {where}{own}, after {reserve} in reserve{' on each GPU' * room.on_gpu}"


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
        cells = (cell for row in line for cell in _cells(row, full, output.options.ascii_only))
        rows.add_row(format_tokens(context), *cells)
    return rows


def _cells(row: Price, full: int, ascii_only: bool) -> tuple[Text, Text, Text]:
    """A full bar is all the room there is."""
    if row.failure:
        return Text("-"), Text("-"), Text("load fails", "red")
    word, style = _VERDICTS[row.fits]
    filled = min(max(_BAR * row.total // max(full, 1), 1), _BAR)
    solid, empty = "#." if ascii_only else "█░"
    bar = Text.assemble((f"{word:4}{solid * filled}", style), (empty * (_BAR - filled), "dim"))
    return Text(format_bytes(row.cache)), Text(format_bytes(row.total)), bar


def _verdict(plan: Plan, main: Column) -> str | None:
    if main.largest is None or main.rows[0].failure:
        return None

    def largest(column: Column) -> str:
        context = format_tokens(column.largest) if column.largest else "none"
        return f"{context} with {column.applied.kv_cache_type}"

    if not any(column.largest for column in plan.columns):
        others = [] if plan.inputs.memory else plan.inputs.snapshot.loaded
        crowded = any(model is not plan.inputs.loaded for model in others)
        return f"No context fits. {'Unload other models, or use' if crowded else 'Use'} a smaller model."
    rest = dict.fromkeys(largest(column) for column in plan.columns if column.largest != main.largest)
    whole = ", the trained length" * (main.largest == plan.inputs.info.model.trained_context)
    return f"Largest context that fits: {largest(main)}{whole}" + f" ({', '.join(rest)})" * bool(rest) + "."


def _print_remedies(output: Console, plan: Plan, row: Price) -> None:
    inputs, context, batch = plan.inputs, row.applied.context, plan.question.batch
    snapshot, commands = inputs.snapshot, Commands.of(inputs.snapshot)
    needed = notes.variables(plan, row.requested)
    if (cache := notes.prompt_cache(inputs, row)) and cache.can_exceed:
        needed["LLAMA_ARG_CACHE_RAM"] = str(cache.safe_mib)
    if needed:
        say(output, "\nFirst give the server these settings, which apply to every model.", "bold")
        _print_for_server(output, snapshot, needed)

    lead = "To set" if row.fits or plan.question.contexts else "For example, to set"
    say(output, f"\n{lead} {format_tokens(context)}, use one of these. The first that is set wins.", "bold")
    options = {"num_ctx": context} | ({"num_batch": batch} if batch else {})
    say(output, "1. In a request (the /v1 endpoints cannot):")
    print_commands(output, request_options(options))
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


def _print_for_server(output: Console, snapshot: Snapshot, variables: Values, lead: str = "") -> None:
    [action] = actions(snapshot, (on_server(name, value) for name, value in variables.items()))
    say(output, lead + action.advice)
    print_commands(output, action.commands)
