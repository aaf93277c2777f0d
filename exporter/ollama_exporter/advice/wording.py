"""Puts settings, and what they hold and cost, into words and commands."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ollama_exporter.advice import variables
from ollama_exporter.advice.commands import Commands, request_options
from ollama_exporter.records.hosting import APPS, Manager
from ollama_exporter.records.names import is_name
from ollama_exporter.records.prescription import Action, Change, Command, Place, Prescription, Setting
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes

_ORDER = (Place.MODELFILE, Place.CLIENT, Place.SERVER)  # A model cannot be created while the server restarts.


def actions(snapshot: Snapshot, settings: Iterable[Setting]) -> list[Action]:
    groups: defaultdict[tuple[Place, str | None], list[Setting]] = defaultdict(list)
    for setting in sorted(dict.fromkeys(settings), key=lambda setting: _ORDER.index(setting.place)):
        groups[setting.place, setting.model].append(setting)
    return [_action(snapshot, place, model, tuple(group)) for (place, model), group in groups.items()]


def _action(snapshot: Snapshot, place: Place, model: str | None, settings: tuple[Setting, ...]) -> Action:
    commands, values = Commands.of(snapshot), {setting.name: setting.value for setting in settings}
    if place is Place.MODELFILE and model:
        lines = commands.set_parameters(model, values)
        if any(runner.name == model for runner in snapshot.loaded):
            lines += f"\n{commands.spell(Command.STOP_MODEL, model)}"
        return Action(f"Give {model} {listed(settings)} in its Modelfile.", lines, settings)
    if place is Place.CLIENT:
        if model and is_name(model):
            advice = f"In each client that sends {model} a num_ctx, send {listed(settings)}."
        else:
            advice = f"Set {listed(settings)} in the requests or the Modelfile of {subject(model)}."
        return Action(advice, request_options(values), settings)
    sentences = []
    if snapshot.hosting.manager in APPS and (context := values.pop(variables.CONTEXT, None)):
        sentences.append(
            f"Move the context length slider in the Ollama app's settings to {context:,}. It overrides the"
            " variable, which only a server that runs without the app needs."
        )
    if values:
        sentences.append(f"Set {joined(list(values))} for the server {commands.dialect.how}.")
    return Action(" ".join(sentences), commands.set_environment(values) if values else "", settings)


def how(snapshot: Snapshot, settings: Iterable[Setting]) -> str:
    if snapshot.hosting.manager in (Manager.SYSTEM_UNIT, Manager.USER_UNIT):
        return ""
    on_server = actions(snapshot, (setting for setting in settings if setting.place is Place.SERVER))
    return "".join(action.advice for action in on_server)


def listed(settings: Sequence[Setting]) -> str:
    return joined([f"{setting.name} {setting.value}" for setting in settings])


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def subject(name: str | None) -> str:
    if not name:
        return "the unidentified model"
    return name if is_name(name) else f"the model with weights {name[:19]}"


def pointer(prescription: Prescription, change: Change) -> str:
    steps = [str(step) for step in prescription.steps(change)]
    return f"See step{'s' * (len(steps) > 1)} {joined(steps)} of the prescription." if steps else ""


def cures(action: Action) -> str:
    return f"This is for {joined(action.cures)}." if action.cures else ""


def summary(prescription: Prescription) -> list[str]:
    """What it costs, and its notes."""
    cost, spare = prescription.cost, prescription.spare
    if not cost:
        return list(prescription.notes)
    balance = f"takes {format_bytes(cost)} more" if cost > 0 else f"frees {format_bytes(-cost)}"
    left = "" if spare is None else f", and leaves {format_bytes(spare)} beside the reserve"
    return [f"In all this {balance}{left}.", *prescription.notes]
