"""Turns each need into a change."""

from collections.abc import Iterable
from types import MappingProxyType

from ollama_exporter.advice import commands
from ollama_exporter.records.names import is_name
from ollama_exporter.records.prescription import (
    Change,
    Command,
    FewerCheckpoints,
    GpuHeadroom,
    LessContext,
    LessMemory,
    MoreBatch,
    MoreContext,
    MoreSlots,
    Need,
    OneContext,
    Prescription,
    ServerVariable,
    SmallerPromptCache,
    Step,
)
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes
from ollama_exporter.sizing.fit import needed_context
from ollama_exporter.sizing.price import price

_SMALLEST_DEFAULT = 2048


def prescribe(snapshot: Snapshot, needs: Iterable[Need]) -> Prescription:
    return Prescription(MappingProxyType({need: _change(snapshot, need) for need in needs}))


def _change(snapshot: Snapshot, need: Need) -> Change:
    match need:
        case MoreContext():
            return _grow(snapshot, need)
        case LessMemory(model, context, under_limit):
            change = _shrink(snapshot, model, context)
            lead = "Raise the unit's MemoryMax= or the container's limit, or use less. " * under_limit
            return change._replace(advice=lead + change.advice)
        case OneContext(model, context, lowest):
            if model and not lowest:
                advice = "Remove num_ctx from the client, or make it the model's own, so that clients agree:"
                return Change(advice, commands.set_modelfile_context(model, context))
            change = _set_context(snapshot, model, context, lowest)
            lead = "Make every client use one num_ctx; /v1 clients cannot send any. "
            return change._replace(advice=lead + change.advice)
        case ServerVariable(advice, name, value):
            return Change(advice, commands.set_environment(snapshot.unit, **{name: value}))
        case Step(advice, command, operand):
            return Change(advice, commands.spell(command, snapshot.unit, operand) if command else "")
        case MoreBatch(model, tokens):
            size = needed_context(tokens, None)
            return Change("Raise num_batch:", commands.request_option(size, size))
        case GpuHeadroom(model, context) | LessContext(model, _, context):
            return _shrink(snapshot, model, context)
        case MoreSlots():
            return Change("Send fewer requests at once.")
        case SmallerPromptCache(mib):
            return _change(snapshot, ServerVariable("Cap the prompt cache:", "LLAMA_ARG_CACHE_RAM", mib))
        case FewerCheckpoints():
            return _change(snapshot, ServerVariable("Keep fewer:", "LLAMA_ARG_CTX_CHECKPOINTS", 1))


def _set_context(snapshot: Snapshot, model: str | None, context: int, current: int | None) -> Change:
    """Aimed at whatever chose the `current` context."""
    runner = snapshot.runner(model)
    if runner and runner.overridden:
        advice = f"This context came with {snapshot.requester(runner)}, so change it in the client:"
        return Change(advice, commands.request_option(context))
    if model and is_name(model):
        advice = f"Give the model a context of {context:,}. A num_ctx in a request overrides it."
        stop = f"\n{commands.spell(Command.STOP_MODEL, snapshot.unit, model)}" if runner and runner.ps else ""
        return Change(advice, commands.set_modelfile_context(model, context) + stop)
    default = snapshot.server.default_context
    # The server's setting would not reach this model, and might take context from the others.
    if current and (current != default.tokens if default else current < _SMALLEST_DEFAULT):
        advice = f"A request or a Modelfile chose this context. Set num_ctx to {context:,} there:"
        return Change(advice, commands.request_option(context))
    advice = f"Set the server's context to {context:,}. A num_ctx in a Modelfile or a request overrides it."
    return Change(advice, commands.set_environment(snapshot.unit, OLLAMA_CONTEXT_LENGTH=context))


def _shrink(snapshot: Snapshot, model: str | None, context: int | None) -> Change:
    runner = snapshot.runner(model)
    if runner and runner.fit and context and runner.fit < context:
        change = _set_context(snapshot, model, runner.fit, context)
        return change._replace(advice=f"{runner.fit:,} is the largest context that fits now. {change.advice}")
    advice = "Lower the context or OLLAMA_NUM_PARALLEL, unload other models, or quantise the cache:"
    return Change(advice, commands.plan(model))


def _grow(snapshot: Snapshot, need: MoreContext) -> Change:
    model, tokens, context = need.model, need.tokens, need.context
    runner = snapshot.runner(model)
    setup, room = (runner.setup, runner.room) if runner else (None, None)
    trained = setup.model.trained_context if setup else runner.facts.trained_context if runner else None
    if not tokens:
        return Change("Raise the context:", commands.plan(model))
    if trained and tokens >= trained:
        outcome = f" The model was trained for only {trained:,}."
        return Change("Send less, or use a model with a longer context.", "", outcome)
    needed = needed_context(tokens, trained)
    if runner and runner.ps and (runner.context or 0) >= needed:
        advice = f"Check that every client sends a num_ctx of {needed:,} or more."
        return Change(advice, "", f" Its context is now {runner.context:,}, which holds it.")
    change, holds = _set_context(snapshot, model, needed, context), f" {needed:,} would hold it"
    if not runner or not setup or not context:
        return change._replace(outcome=f"{holds}.")
    wanted = price(setup, needed, room)
    cost = f"costs {format_bytes(wanted.total - price(setup, context, room).total)} more"
    if not room or wanted.fits:
        return change._replace(outcome=f"{holds}, {cost} and fits." if room else f"{holds} and {cost}.")
    fit, outcome = runner.fit or 0, f"{holds} and {cost}, but does not fit{' on the GPU' * room.on_gpu}"
    if fit > tokens:
        change = _set_context(snapshot, model, fit, context)
        return change._replace(outcome=f"{outcome}; {fit:,} holds it and fits.")
    outcome += f"; the largest context that does is {fit:,}." if fit else "."
    advice = "Send less, free memory, or see what a quantised cache allows:"
    return Change(advice, commands.plan(model), outcome)
