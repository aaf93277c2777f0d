"""Whether several models stay loaded together. Pure."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.cli.plan.machine import Machine, gpu_room
from ollama_exporter.cli.plan.table import Plan, Question, context_for, plan_at, works
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.price import Price
from ollama_exporter.records.units import GIB, TIB
from ollama_exporter.sizing.fit import GPU_RESERVE, largest_context
from ollama_exporter.sizing.price import price
from ollama_exporter.sizing.scheduler import (
    MODELS_PER_GPU,
    Limits,
    Load,
    Outcome,
    Resident,
    given_back,
    load_together,
)
from ollama_exporter.tracker.pricing.room import room_for

_OTHER_TYPE = "q8_0"
_VRAM_STEP = GIB // 10
_FOR_EVER = 365 * 86400  # seconds of keep-alive


class Member(NamedTuple):
    plan: Plan  # for it alone
    load: Load
    price: Price


class Together(NamedTuple):
    machine: Machine
    question: Question
    members: tuple[Member, ...]
    sharing: tuple[tuple[str, str], ...]  # a name, and the member whose runner it would use
    limits: Limits | None  # None where the room is unknown, as is then the outcome
    outcome: Outcome | None
    largest: dict[str, int]  # the context that all can have, by cache type
    least_vram: int | None

    @property
    def fits(self) -> bool | None:
        if any(member.price.failure for member in self.members):
            return False
        return self.outcome.fits if self.outcome else None

    @property
    def fits_without_others(self) -> bool:
        """Once the other models that are loaded now have gone."""
        if not (limits := self.limits):
            return False
        room = reduce(given_back, limits.others, limits.room)
        return load_together([each.load for each in self.members], limits._replace(room=room, others=())).fits


def plan_together(models: Sequence[Inputs], question: Question) -> Together:
    machine = models[0].machine
    if len(question.cache_types) > 1:
        raise UserError("a server has one cache type for all its models; give one --kv-cache-type")
    if unsizable := next((each for each in models if each.info.model.unsizable), None):
        raise UserError(f"{unsizable.name} cannot be sized: {unsizable.info.model.unsizable}; leave it out")
    chosen, sharing = _distinct(models, _contexts(models, question))
    plans = [plan_at(inputs, question._replace(contexts=[context])) for inputs, context in chosen]
    loads = [_load(plan) for plan in plans]
    limits = _limits(machine, [inputs for inputs, _ in chosen])
    outcome = load_together(loads, limits) if limits else None
    prices = outcome.prices if outcome else [price(load.setup, load.context) for load in loads]
    members = tuple(map(Member, plans, loads, prices))
    largest = dict(_largest(members, question, limits)) if limits else {}
    least = _least_vram(machine, loads)
    return Together(machine, question, members, tuple(sharing), limits, outcome, largest, least)


def _contexts(models: Sequence[Inputs], question: Question) -> Sequence[int]:
    if len(question.contexts) <= 1:
        return [context_for(inputs, question) for inputs in models]
    if len(question.contexts) != len(models):
        raise UserError(
            f"{len(question.contexts)} contexts were given for {len(models)} models; "
            "give one --context for all, or one for each in their order"
        )
    return question.contexts


def _distinct(
    models: Sequence[Inputs], contexts: Sequence[int]
) -> tuple[list[tuple[Inputs, int]], list[tuple[str, str]]]:
    """Names with the same weights have one runner, which counts at the largest of their contexts."""
    first: dict[str, tuple[Inputs, int]] = {}
    sharing = []
    for inputs, context in zip(models, contexts, strict=True):
        key = inputs.info.weights or inputs.name
        holder, held = first.get(key, (inputs, context))
        if holder.name != inputs.name:
            sharing.append((inputs.name, holder.name))
        first[key] = holder, max(held, context)
    return list(first.values()), sharing


def _load(plan: Plan) -> Load:
    inputs, setup = plan.inputs, plan.inputs.setup._replace(requested=plan.columns[0].requested)
    return Load(inputs.name, inputs.info.weights or inputs.name, setup, plan.question.contexts[0])


def _limits(machine: Machine, models: Sequence[Inputs]) -> Limits | None:
    """Other models that are loaded now keep their memory until Ollama evicts them."""
    snapshot, room = machine.snapshot, machine.room
    own = [runner for runner in machine.loaded if any(runner is each.loaded for each in models)]
    if own:
        room = room_for(snapshot, *own)
    if not room:
        return None
    others = []
    for runner in machine.loaded:
        if not any(runner is each for each in own):
            without = room_for(snapshot, *own, runner) or room
            expires = (runner.ps and runner.ps.expires) or 0
            others.append(
                Resident(
                    runner.label,
                    runner.facts.weights or runner.label,
                    without.size - room.size,
                    (without.host or 0) - (room.host or 0),
                    pinned=expires > (snapshot.now or 0) + _FOR_EVER,
                )
            )
    reserve = GPU_RESERVE * machine.cards if room.on_gpu else machine.reserve
    return Limits(room, reserve, most_loaded(machine), tuple(others))


def most_loaded(machine: Machine) -> int:
    settings = machine.server.settings
    return (settings and settings.max_loaded) or MODELS_PER_GPU * machine.cards


def _largest(members: Sequence[Member], question: Question, limits: Limits) -> Iterator[tuple[str, int]]:
    loads = [member.load for member in members]
    limits = limits._replace(most_loaded=len(loads) + len(limits.others))  # No context changes that.
    ceiling = max(load.setup.model.trained_context or load.context for load in loads)

    def largest(loads: Sequence[Load]) -> int:
        def misses(context: int) -> int:
            return not load_together([load._replace(context=context) for load in loads], limits).fits

        return largest_context(misses, 0, ceiling)

    types = {member.price.applied.kv_cache_type for member in members} - {"f16"}
    yield min(types, default="f16"), largest(loads)
    if types or question.cache_types:
        return
    flash_attention = question.flash_attention is not False
    changes = [
        replace(load.setup.requested, kv_cache_type=_OTHER_TYPE, flash_attention=flash_attention)
        for load in loads
    ]
    if any(works(member.plan.inputs, requested) for member, requested in zip(members, changes, strict=True)):
        setups = (load.setup._replace(requested=each) for load, each in zip(loads, changes, strict=True))
        yield _OTHER_TYPE, largest([load._replace(setup=s) for load, s in zip(loads, setups, strict=True)])


def _least_vram(machine: Machine, loads: Sequence[Load]) -> int | None:
    """In all, on as many cards as the machine has."""
    cards = machine.cards

    def fits(size: int) -> bool:
        room = gpu_room([size // cards] * cards)
        return load_together(loads, Limits(room, GPU_RESERVE * cards, len(loads))).fits

    sizes = range(_VRAM_STEP, 64 * TIB, _VRAM_STEP)
    found = bisect_left(sizes, True, key=fits)
    return sizes[found] if found < len(sizes) else None
