"""Gathers the needs into claims: one for each context that has to be chosen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ollama_exporter.advice import variables
from ollama_exporter.advice.blame import KILL_WINDOW, Culprit, culprit
from ollama_exporter.advice.served import Served, chooser_of
from ollama_exporter.records.hosting import APPS
from ollama_exporter.records.prescription import (
    GpuHeadroom,
    LessContext,
    LessMemory,
    MoreBatch,
    MoreContext,
    OneContext,
    Place,
)
from ollama_exporter.records.runner import Failure
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import NEARLY_FULL, SPILL
from ollama_exporter.sizing.fit import needed_context
from ollama_exporter.sizing.price import price

SizeNeed = MoreContext | LessContext | MoreBatch | LessMemory | GpuHeadroom | OneContext

_NEAR = 4  # A model's own context may be this many times what a client needs, and still be offered to it.
_USEFUL = 4096  # Where the traffic is unknown, other savings are tried before a context goes below this.
_ON_TRUST = 65536  # Where nothing bounds a context, one long prompt does not raise it further than this.


@dataclass(eq=False)
class Claim:
    """Of one model, of all that the server's context reaches, or of a model that could not be named."""

    models: list[Served]
    now: int
    shared: bool = False  # It is the server's context.
    batched: bool = False  # It is an embedder's batch, which the context follows.
    needs: dict[SizeNeed, Place | None] = field(default_factory=dict)  # with who chose the context of each
    least: int = 0  # holds the traffic
    want: int = 0  # leaves it room to grow
    own: int = 0  # What the model gives without num_ctx. Clients join it if it fits, so nothing is lowered.
    below: float = math.inf  # This and larger ones have ended badly.
    traffic: int = 0  # holds the requests that `now` has held, where memory ran short; 0 if none was seen
    floor: int = 0  # Going below it would do more harm than the shortage does.
    strained: bool = False  # Memory ran short, so `now` has to fit too.
    disproved: bool = False  # `now` failed, whatever its price says.
    proven: int = 0  # Ollama itself fell back to this context, and the model loaded.
    doubling: bool = False  # Only powers of two can be set.

    @property
    def choosers(self) -> set[Place | None]:
        return set(self.needs.values())

    @property
    def identity(self) -> str | None:
        return self.models[0].identity if self.models else next(iter(self.needs)).model

    @property
    def unites(self) -> bool:
        return any(isinstance(need, OneContext) for need in self.needs)

    @property
    def trained(self) -> int | None:
        return None if self.shared or not self.models else self.models[0].trained

    def ceiling(self, priced: bool) -> float:
        """Ollama clamps a context to the trained length, so only that and a price bound what it takes."""
        if self.trained or (priced and not self.shared):
            return math.inf
        return max([_ON_TRUST, 2 * self.now, *(model.trained or 0 for model in self.models if priced)])


def gather(snapshot: Snapshot, models: Sequence[Served], needs: Iterable[SizeNeed]) -> list[Claim]:
    """A need that names neither a model nor a context may end up in no claim."""
    own: dict[Served, Claim] = {}
    strangers: dict[tuple[str | None, int], Claim] = {}
    default = snapshot.server.default_context
    shared = Claim([], default.tokens if default else 0, shared=True)
    # A load that was refused before it logged its context may have been asked for any.
    needs = [need for need in needs if not isinstance(need, LessMemory) or need.context]
    subjects = {need: _subjects(snapshot, models, need) for need in needs}
    # One model gets one context, so all its needs go to the same place.
    apart = {
        model
        for need, found in subjects.items()
        if need.model and not _is_the_servers(snapshot, models, need, found)
        for model in found
    }
    short = {
        m for need, found in subjects.items() if isinstance(need, LessMemory) and need.model for m in found
    }
    for need, found in subjects.items():
        context = _context_of(need)
        if not need.model and isinstance(need, MoreContext):
            # A model that is short of memory is not raised on a guess.
            found = [model for model in found if model not in short] or found
        if _is_the_servers(snapshot, models, need, found) and not (found and apart.issuperset(found)):
            shared.needs[need] = Place.SERVER
            shared.now = shared.now or context or 0
            # It could also have been a model that the server's context does not reach.
            found = [
                m for m in found if m in apart or (m.names and m.chooser is not Place.SERVER and default)
            ]
            if need.model or not found:
                continue
        for model in found:
            claim = own.setdefault(model, Claim([model], model.context or context or 0))
            claim.needs[need] = chooser_of(snapshot, model.loads, context) if context else model.chooser
        if not found and (context or isinstance(need, MoreBatch)):
            stranger = Claim([], context or 0)
            strangers.setdefault((need.model, stranger.now), stranger).needs[need] = None

    claims = [*own.values(), *strangers.values()]
    if shared.needs:
        claims = _share(snapshot, models, shared, claims)
    for claim in claims:
        _weigh(snapshot, claim)
    return [claim for claim in claims if claim.now]


def holding(tokens: int, trained: int | None) -> tuple[int, int]:
    """The least context that these tokens do not nearly fill, and the one to prefer."""
    roomy = math.ceil(tokens / NEARLY_FULL)
    least = -(-roomy // step(roomy)) * step(roomy)
    want = max(needed_context(roomy - 1, None), least)
    return min(least, trained or least), min(want, trained or want)


def step(context: float) -> int:
    return 1024 if context > 2048 else 256


def _context_of(need: SizeNeed) -> int | None:
    """Where it is not known, the text that did not fit bounds it."""
    if isinstance(need, MoreBatch):
        return None
    return need.context or (need.tokens if isinstance(need, MoreContext) and not need.model else None) or None


def _subjects(snapshot: Snapshot, models: Sequence[Served], need: SizeNeed) -> list[Served]:
    """The model that it names, or else those that it could be about."""
    if need.model:
        return [model for model in models if model.answers_to(need.model)][-1:]
    if isinstance(need, MoreBatch):
        return [model for model in models if model.embedding and model.loads]
    ran = [model for model in models if any(load.context == need.context for load in model.loads)]
    ran = [model for model in ran if model.resident] or ran
    if not need.context or (len(ran) > 1 and not isinstance(need, MoreContext)):
        return []  # Only the one that needs it may be lowered.
    return [model for model in ran if not model.embedding] or ran


def _is_the_servers(
    snapshot: Snapshot, models: Sequence[Served], need: SizeNeed, found: Sequence[Served]
) -> bool:
    """A Modelfile reaches one model alone, so it is preferred wherever there is a name to give it."""
    server = snapshot.server
    if isinstance(need, MoreBatch) or not variables.exists(snapshot, variables.CONTEXT):
        return False
    default, context = server.default_context, need.context
    if found and context:
        chose = [model for model in found if chooser_of(snapshot, model.loads, context) is Place.SERVER]
        reaches = any(model.chooser is Place.SERVER for model in chose)
        reaches = reaches or (not default and not snapshot.infos and context in variables.BUILT_IN_DEFAULTS)
    elif default:
        defaults = (each.default_context for each in (server, *(each for _, each in snapshot.earlier)))
        # With no context, only text that would have filled the server's can be put down to it.
        filled = (_context_of(need) or math.inf) / NEARLY_FULL
        reaches = any(
            each.tokens == context if context else each.tokens <= filled for each in defaults if each
        )
    else:
        unstated = not context and (_context_of(need) or 0) >= min(variables.BUILT_IN_DEFAULTS)
        reaches = unstated or context in variables.BUILT_IN_DEFAULTS
    others = [model for model in models if model not in found and model.chooser is Place.SERVER]
    alone = not others and len(snapshot.installed) <= sum(len(model.names) for model in found)
    if need.model and found and found[0].embedding:
        return False  # It may need a larger batch too.
    if need.model and found and found[0].names:
        was_set = default and default.source == "server" and snapshot.hosting.manager not in APPS
        return bool(reaches and was_set and alone and not isinstance(need, OneContext))
    if isinstance(need, MoreContext):
        return reaches
    return bool(reaches and default and found and alone and not isinstance(need, OneContext))


def _share(snapshot: Snapshot, models: Sequence[Served], shared: Claim, claims: list[Claim]) -> list[Claim]:
    """The server's context stands for the models that follow it, but for those that need another."""
    shared.doubling = snapshot.hosting.manager in APPS
    most = max((need.tokens for need in shared.needs if isinstance(need, MoreContext)), default=0)
    most = holding(most, None)[1] if most else 0
    apart = []
    for claim in claims:
        model = claim.models[0] if claim.models else None
        follows = model and model.chooser is Place.SERVER and claim.choosers == {Place.SERVER}
        covered = all(
            isinstance(need, MoreContext) and holding(need.tokens, None)[1] <= most for need in claim.needs
        )
        if follows and covered and model and not model.embedding:
            shared.needs |= claim.needs
        else:
            apart.append(claim)
    named = {need.model for need in shared.needs}
    shared.models = [
        model
        for model in models
        if (model.chooser is Place.SERVER or model.identity in named)
        and not any(model in claim.models for claim in apart)
    ]
    # A model that keeps following the server must not be raised with it to a size that failed.
    for claim in apart:
        if any(model.chooser is Place.SERVER and not model.names for model in claim.models):
            failed = (need.context for need in claim.needs if isinstance(need, LessMemory) and need.context)
            shared.below = min(shared.below, min(failed, default=math.inf))
    return [*apart, shared]


def _weigh(snapshot: Snapshot, claim: Claim) -> None:
    _note_batch(claim)
    for model in claim.models:
        claim.below = min([claim.below, *_killed_at(snapshot, model)])
    for need in claim.needs:
        if isinstance(need, LessMemory | GpuHeadroom):
            _note_shortage(snapshot, claim, need)
    wants = []
    for need in claim.needs:
        match need:
            case MoreContext(_, tokens, context) | MoreBatch(_, tokens, context):
                tokens = tokens or context or claim.now
                least, want = holding(tokens, claim.trained)
                # No context holds it, so the largest is worth having only where it is known to fit.
                if not claim.trained or tokens < claim.trained or all(m.room for m in claim.models):
                    claim.least = max(claim.least, least)
                    wants.append(want if least > claim.now else claim.now)
            case LessContext(_, tokens):
                claim.least = max(claim.least, min(holding(tokens, claim.trained)[0], claim.now))
                wants.append(min(holding(tokens, claim.trained)[1], claim.now))
            case OneContext(_, context, lowest):
                # The largest is ruled out, and a Modelfile has been given another in its place.
                chosen = (
                    any(model.chooser is Place.MODELFILE for model in claim.models) and claim.now != lowest
                )
                wants.append(claim.now if chosen and context >= claim.below else context)
    claim.want = max(wants, default=claim.now)
    if claim.strained:
        claim.traffic = min(max(_traffic(snapshot, claim), claim.least), claim.now)
        claim.floor = _floor(claim)
        claim.least = max(claim.least, claim.traffic, claim.floor) or min(claim.now // 2, _USEFUL)
    if not claim.shared and not claim.batched and claim.models and not claim.strained:
        model = claim.models[0]
        own = max((own or 0 for name, own in model.names.items() if model.has_loaded(name)), default=0)
        near = claim.now < claim.want and own <= _NEAR * claim.want and Place.CLIENT in claim.choosers
        claim.own = own if claim.unites or near else 0


def _floor(claim: Claim) -> int:
    shortages = [need for need in claim.needs if isinstance(need, LessMemory | GpuHeadroom)]
    # So small a context is not what filled the GPU in a request.
    if claim.now <= _USEFUL and all(isinstance(need, GpuHeadroom) for need in shortages):
        return claim.now
    # A model that spills is slow, but loses no text.
    runs = bool(claim.models) and not any(load.failure for model in claim.models for load in model.loads[-1:])
    spills = all(isinstance(need, LessMemory) and need.on_gpu for need in shortages)
    return claim.traffic if runs and spills and not claim.proven else 0


def _note_batch(claim: Claim) -> None:
    """llama-server cuts an embedding to the batch as well as to the context."""
    batches = [need.batch for need in claim.needs if isinstance(need, MoreBatch)]
    if claim.shared or not all(isinstance(need, MoreBatch | MoreContext) for need in claim.needs):
        return
    model = claim.models[0] if claim.models else None
    if model and model.setup and model.embedding:
        applied = price(model.setup, claim.now).applied
        if batches or applied.engine is Engine.LLAMA_SERVER:
            batches = [applied.batch if model.setup.requested.batch or not batches else max(batches)]
    if batches:
        claim.batched, claim.now = True, min(max(batches), claim.now or max(batches))


def _note_shortage(snapshot: Snapshot, claim: Claim, need: LessMemory | GpuHeadroom) -> None:
    context = need.context or claim.now
    in_request = isinstance(need, GpuHeadroom)
    on_gpu = isinstance(need, GpuHeadroom) or need.on_gpu
    model = claim.models[0] if claim.models else None
    if on_gpu and not in_request and model and model.overflows:
        return
    priced = bool(model and model.setup and model.room)
    recovered = bool(model and _recovered(model, context))
    if need.context and not (on_gpu and recovered):
        claim.below = min(claim.below, context)
    if claim.now < context:
        return
    claim.strained = True
    if model and model.runner.facts.context_reduced and not model.runner.failure:
        claim.disproved, claim.proven = True, model.runner.context or 0
    # The context of a model that is wholly on the GPU takes no RAM.
    elsewhere = not on_gpu and model and (model.runner.gpu_ratio or 0) >= SPILL and not model.runner.failure
    # Only a live server shows that the memory has been freed since.
    if not (priced and snapshot.now and not in_request) and not elsewhere and not recovered:
        claim.disproved |= not (model and _relieved(snapshot, model, context))


def _recovered(model: Served, context: int) -> bool:
    """A load that failed at this context has succeeded since."""
    runner = model.runner
    loaded = not runner.failure and (runner.context or 0) >= context
    whole = not runner.gpu_ratio or runner.gpu_ratio >= SPILL
    return loaded and whole and any(load.failure and load.context == context for load in model.loads)


def _relieved(snapshot: Snapshot, model: Served, context: int) -> bool:
    """The server was given a smaller cache or fewer slots after the last failure."""
    victims = [kill.runner for kill in snapshot.history.kills] + [
        each.runner for each in snapshot.failures.crashes
    ]
    ended = {victim.started for victim in victims if victim}
    failed = [
        load for load in model.loads if load.context == context and (load.failure or load.started in ended)
    ]
    then = snapshot.server_at((failed[-1] if failed else model.runner).started).settings
    now = snapshot.server.settings
    if not then or not now:
        return False
    quantised = _is_f16(then.kv_cache_type) and not _is_f16(now.kv_cache_type)
    return quantised or (now.parallel or 1) < (then.parallel or 1)


def _is_f16(cache_type: str | None) -> bool:
    return cache_type in (None, "f16")


def _killed_at(snapshot: Snapshot, model: Served) -> list[int]:
    """The contexts at which it was killed, but for those where a cache that can be capped was to blame."""
    kills = [
        (kill.time, kill.runner)
        for kill in snapshot.history.kills
        if kill.ours and kill.runner and culprit(kill) in (Culprit.CONTEXT, Culprit.OTHER_PROGRAM)
    ]
    kills += [(load.started, load) for load in model.loads if load.failure is Failure.KILLED]
    return [
        runner.context
        for time, runner in kills
        if runner.context and model.answers_to(runner.identity)
        if snapshot.now is None or snapshot.now - (time or 0) < KILL_WINDOW
    ]


def _traffic(snapshot: Snapshot, claim: Claim) -> int:
    """The least context that holds every request seen, or 0 if none was."""
    names = [name for model in claim.models for name in (model.identity, *model.names) if name]
    seen = [snapshot.history.traffic[name] for name in names if name in snapshot.history.traffic]
    most = max((traffic.most for traffic in seen), default=0)
    return holding(most, claim.trained)[0] if most else 0
