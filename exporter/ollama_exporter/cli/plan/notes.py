"""What to make of a plan: the context to set, the settings it needs, and where Ollama differs. Pure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.cli.plan.machine import Machine
from ollama_exporter.cli.plan.table import Column, Plan, Question, applied, make_row, works
from ollama_exporter.records.model import Model
from ollama_exporter.records.price import Price
from ollama_exporter.records.settings import Engine, Requested
from ollama_exporter.records.units import KIB, MIB, format_bytes, format_tokens
from ollama_exporter.sizing.cache import unknown_version
from ollama_exporter.sizing.fit import DEFAULT_PROMPT_CACHE, safe_prompt_cache_mib
from ollama_exporter.sizing.price import has_automatic_batch

_DEFAULTS = {
    "parallel": "1 slot",
    "kv_cache_type": "an f16 cache",
    "flash_attention": "flash attention unset",
}
_VARIABLES = {
    "kv_cache_type": "OLLAMA_KV_CACHE_TYPE",
    "flash_attention": "OLLAMA_FLASH_ATTENTION",
    "parallel": "OLLAMA_NUM_PARALLEL",
}
_EXAMPLE_CONTEXT = 8 * KIB


class PromptCache(NamedTuple):
    limit: float  # for each runner, in bytes
    safe_mib: int | None

    @property
    def can_exceed(self) -> bool:
        return self.safe_mib is not None and self.limit > self.safe_mib * MIB


def suggestion(plan: Plan) -> Price | None:
    """The largest context asked for if it may fit, else the largest that does. None if none does."""
    if not (main := plan.main):
        return None
    if plan.question.contexts and main.rows[-1].fits is not False:
        return main.rows[-1]
    row = make_row(plan.inputs, main.requested, main.largest or _EXAMPLE_CONTEXT)
    return None if main.largest == 0 or row.fits is False else row


def variables(inputs: Inputs, question: Question, requested: Requested) -> dict[str, str]:
    """The server's variables that make a difference to these settings, or could not be seen to be right."""
    result = applied(inputs, requested)
    needed = {}
    for setting, variable in _VARIABLES.items():
        wanted = getattr(requested, setting)
        unchanged = replace(requested, **{setting: getattr(inputs.settings, setting)})
        unsure = setting in inputs.machine.unseen and setting not in assumed(inputs.machine, question)
        unsure = unsure and not inputs.machine.absent
        if applied(inputs, unchanged) != result or (unsure and getattr(result, setting) == wanted):
            needed[variable] = wanted if isinstance(wanted, str) else str(int(wanted))
    return needed


def prompt_cache(inputs: Inputs, row: Price) -> PromptCache | None:
    """llama-server's store of earlier prompts, which grows in host memory after the load."""
    if (
        row.applied.engine is not Engine.LLAMA_SERVER
        or _has_no_prompt_cache(inputs.info.model)
        or row.failure
    ):
        return None
    snapshot, room, own = inputs.snapshot, inputs.room, inputs.loaded
    caching = [each for each in snapshot.loaded if not (each.info and _has_no_prompt_cache(each.info.model))]
    seen = (inputs.settings.prompt_cache_limit, *(each.prompt_cache_limit for each in caching))
    limit = next((limit for limit in seen if limit is not None), DEFAULT_PROMPT_CACHE)
    others = [] if inputs.machine.given.has_hardware else [each for each in caching if each is not own]
    if not room or (left := room.after(row).ram) is None:
        return PromptCache(limit, None)
    held = sum(model.prompt_cache or 0 for model in others)
    return PromptCache(limit, safe_prompt_cache_mib(left, held, len(others) + 1, reserve=0))


def _has_no_prompt_cache(model: Model) -> bool:
    return model.embedding or model.decision


def assumed(machine: Machine, question: Question) -> list[str]:
    """The settings that were neither seen nor given."""
    given = {
        "parallel": bool(question.parallel),
        "kv_cache_type": bool(question.cache_types),
        "flash_attention": question.flash_attention is not None,
    }
    return [setting for setting in machine.unseen if not given[setting]]


def on_its_settings(plan: Plan) -> list[str]:
    """Where Ollama departs from what was asked for, as a model among several needs it said."""
    if not plan.main:
        return [f"This model cannot be sized: {plan.doubt}."]
    return [
        *plan.inputs.remarks,
        *_on_contexts(plan, plan.main),
        *_on_dropped_types(plan),
        *_on_slots(plan, plan.main),
        *_on_what_is_unknown(plan),
    ]


def notes(plan: Plan) -> list[str]:
    if not plan.main:
        return []
    found = (
        *plan.inputs.remarks,
        *_on_contexts(plan, plan.main),
        *_on_dropped_types(plan),
        *_on_default_types(plan),
        *_on_slots(plan, plan.main),
        *_on_batch(plan, plan.main),
        *_on_gpu(plan, plan.main),
        *_on_checkpoints(plan, plan.main),
        *_on_prompt_cache(plan),
        *_on_what_is_unknown(plan),
        *on_machine(plan.inputs.machine, plan.question),
    )
    return list(dict.fromkeys(found))


def _on_contexts(plan: Plan, main: Column) -> Iterator[str]:
    trained = plan.inputs.info.model.trained_context
    for row in main.rows:
        asked, given = format_tokens(row.requested.context), format_tokens(row.applied.context)
        if row.applied.context < row.requested.context:
            yield f"{asked} is above the trained length, so Ollama clamps it to {given}."
        elif row.applied.context > row.requested.context:
            yield f"Ollama raises {asked} to {given} for this model."
        elif trained and row.applied.context > trained:
            yield f"{asked} is above the trained length, but this Ollama allocates it all."


def _remedy(inputs: Inputs, requested: Requested) -> str:
    if works(inputs, replace(requested, flash_attention=True)):
        return "Set OLLAMA_FLASH_ATTENTION=1; --flash-attention on plans for that."
    if not inputs.setup.gpu_flash:
        return "A quantised cache needs flash attention, which this GPU lacks."
    return "No setting changes that for this model on this version."


def _on_dropped_types(plan: Plan) -> Iterator[str]:
    for column in plan.columns:
        if failure := column.rows[0].failure:
            yield f"The load would fail: {failure}."
        elif column.dropped:
            asked = column.requested.kv_cache_type
            yield f"Ollama would drop {asked} and allocate f16. {_remedy(plan.inputs, column.requested)}"


def _on_default_types(plan: Plan) -> Iterator[str]:
    if plan.left_out:
        requested = replace(plan.columns[0].requested, kv_cache_type=plan.left_out[0])
        yield f"Ollama would not apply {' or '.join(plan.left_out)}. {_remedy(plan.inputs, requested)}"
    if plan.question.cache_types:
        return
    flash_attention = plan.columns[0].requested.flash_attention
    if helped := [
        c.applied.kv_cache_type for c in plan.columns if c.requested.flash_attention != flash_attention
    ]:
        refuses = plan.columns[0].applied.engine is Engine.LLAMA_SERVER
        yield (
            f"The {' and '.join(helped)} figures need OLLAMA_FLASH_ATTENTION=1 beside OLLAMA_KV_CACHE_TYPE. "
            f"Without it {'the load fails' if refuses else 'Ollama allocates f16'}."
        )


def _on_slots(plan: Plan, main: Column) -> Iterator[str]:
    if plan.inputs.info.model.decision:
        yield f"This decision model has {main.applied.parallel} slots that share one context."
    elif (main.requested.parallel or 1) > main.applied.parallel:
        yield (
            f"Ollama gives this model 1 slot, not {main.requested.parallel}, whatever OLLAMA_NUM_PARALLEL "
            "says. To serve requests side by side, run a second server."
        )


def _on_batch(plan: Plan, main: Column) -> Iterator[str]:
    if (
        has_automatic_batch(plan.inputs.setup._replace(requested=main.requested), main.rows[0])
        and plan.inputs.room
        and plan.inputs.room.on_gpu
    ):
        yield (
            "Ollama lowers its batch as the GPU fills, which shrinks buffers and sliding-window caches. "
            "Each row has the largest batch that fits; --batch plans for a fixed num_batch."
        )


def _on_gpu(plan: Plan, main: Column) -> Iterator[str]:
    room = plan.inputs.room
    if (
        not (row := next((row for row in main.rows if row.fits is False and not row.failure), None))
        or not room
    ):
        return
    context = format_tokens(row.applied.context)
    if row.gpu_share is not None and row.gpu_share < 1:
        share = math.floor(100 * row.gpu_share)
        yield f"At {context}, about {share}% of the model would be on the GPU, and the rest on the CPU."
        if (
            room.host is not None
            and not room.shared
            and (needed := row.total - max(room.size, 0)) > room.host
        ):
            yield f"That rest needs {format_bytes(needed)} of RAM, and there is {format_bytes(room.host)}."
    elif room.on_gpu and room.host is not None:
        in_ram, left = format_bytes(row.total if room.shared else row.host), format_bytes(room.host)
        yield f"At {context} the GPU has room, but the runner needs {in_ram} of RAM and has {left}."


def _on_checkpoints(plan: Plan, main: Column) -> Iterator[str]:
    row = next((row for row in main.rows if row.fits is False), main.rows[-1])
    if row.checkpoints and not row.failure:
        yield (
            f"The total at {format_tokens(row.applied.context)} includes {format_bytes(row.checkpoints)} of "
            "context checkpoints, which a chat adds in RAM. LLAMA_ARG_CTX_CHECKPOINTS caps their number."
        )


def _on_prompt_cache(plan: Plan) -> Iterator[str]:
    row = suggestion(plan)
    if not row or not (cache := prompt_cache(plan.inputs, row)) or not cache.limit:
        return
    growth = "without limit" if math.isinf(cache.limit) else f"to {format_bytes(cache.limit)}"
    fact = f"Beside these totals, each runner's prompt cache can grow {growth} in RAM"
    if cache.can_exceed:
        yield (
            f"{fact}, which is more than {format_tokens(row.applied.context)} leaves. "
            f"LLAMA_ARG_CACHE_RAM={cache.safe_mib} is safe (in MiB; 0 turns the cache off)."
        )
    elif cache.safe_mib is None:
        yield f"{fact}. LLAMA_ARG_CACHE_RAM caps it, in MiB."
    else:
        yield f"{fact}, and there is room for that."


def _on_what_is_unknown(plan: Plan) -> Iterator[str]:
    inputs = plan.inputs
    if plan.doubt:
        yield f"The cache sizes are estimates: {plan.doubt}."
    if (newer := unknown_version(inputs.setup.version)) and newer != plan.doubt:
        yield f"The figures may be out of date: {newer}."
    if not inputs.setup.weights:
        yield "Ollama does not give the size of the weights, so the totals leave them out."
    if not inputs.info.model.trained_context:
        yield "The metadata has no trained length, so there is no largest context."


def on_machine(machine: Machine, question: Question) -> Iterator[str]:
    """What was assumed of it, and what could not be seen."""
    given, settings = machine.given, assumed(machine, question)
    defaults = ", ".join(_DEFAULTS[setting] for setting in settings)
    flags = ", ".join(f"--{setting.replace('_', '-')}" for setting in settings)
    if machine.absent:
        version = "" if given.version else f" the rules of {machine.server.version}" + " and" * bool(settings)
        yield (
            f"No Ollama answers, so this assumes{version}"
            + f" its defaults: {defaults}" * bool(settings)
            + f". To change that, give {', '.join(filter(None, (version and '--ollama.version', flags)))}."
            if version or settings
            else "No Ollama answers, so this is for the version and settings given."
        )
    elif settings:
        cause = f" ({problem})" if (problem := machine.problem("journal")) else ""
        yield (
            f"The server's settings could not be seen{cause}, so these defaults are assumed: {defaults}. "
            f"Give {flags}, or its log with --logs.file."
        )
    if not machine.room and not any(runner.room for runner in machine.loaded):
        cause = f" ({problem})" if (problem := machine.problem("memory", "gpu")) else ""
        yield (
            f"The server's free memory cannot be seen{cause}. "
            "To see what fits, give its RAM with --memory, or its cards with --gpu."
        )
    elif not given.has_hardware and not machine.absent and machine.problem("processes"):
        yield (
            "Ollama's process was not found on this host. If its address leads to another machine, "
            "the memory above is not the server's: give --memory or --gpu."
        )
    if decimal := next((size // 10**9 for size in given.gpus if not size % 10**9), None):
        yield f"A card that is sold as {decimal} GB has {decimal} GiB, which is 7% more: --gpu {decimal}GiB."
