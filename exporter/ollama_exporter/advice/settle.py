"""Settles the claims against the room, for all the models that run together. Sizes only: no words."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ollama_exporter.advice.blame import CULPRIT_SHARE
from ollama_exporter.advice.claims import Claim, step
from ollama_exporter.advice.served import Served
from ollama_exporter.records.price import Price, Room
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.sizing.price import changed, price

QUANTISED = "q8_0"  # q4_0 costs accuracy, so it is left to the operator.
FEW_CHECKPOINTS = 2  # A prompt makes two, and its next turn resumes from them.

_SMALLEST = 1024

Sizes = Mapping[Claim, int]
Use = tuple[int, int]  # of a room's size, and of the RAM beside its GPUs


class Tuning(NamedTuple):
    """Settings of the server that change what every model takes, named as in `Requested`. None is as now."""

    kv_cache_type: str | None = None
    flash_attention: bool | None = None
    parallel: int | None = None
    checkpoints: int | None = None


class Settlement(NamedTuple):
    tuning: Tuning
    sizes: Sizes
    hopeless: tuple[
        Claim, ...
    ]  # They are short of memory at any context allowed, and so are left as they are.


class Ledger:
    """What the models take now, and what a choice of sizes would leave."""

    def __init__(self, snapshot: Snapshot, models: Sequence[Served], claims: Sequence[Claim]) -> None:
        self._snapshot, self.claims = snapshot, claims
        self._claim_of = {model: claim for claim in claims for model in claim.models}
        self.models = [model for model in models if model.setup and model.context]
        self._present = {model: self.price(model, {}, Tuning()) for model in self.models}
        self._together = self._run_together()

    def price(self, model: Served, sizes: Sizes, tuning: Tuning) -> Price:
        assert model.setup
        settings = {name: value for name, value in tuning._asdict().items() if value is not None}
        context, claim = model.context or 0, self._claim_of.get(model)
        if claim and (size := sizes.get(claim, claim.now)) != claim.now:
            context = max(size, context) if claim.batched else size
            settings |= {"batch": size} if claim.batched else {}
        return price(changed(model.setup, **settings) if settings else model.setup, context, model.room)

    def is_priced(self, claim: Claim) -> bool:
        return any(model in self._present and self._room(model) for model in claim.models)

    def cost(self, models: Sequence[Served], sizes: Sizes, tuning: Tuning) -> int | None:
        priced = [model for model in models if model in self._present and (model.loads or len(models) == 1)]
        extra = (self.price(model, sizes, tuning).total - self._present[model].total for model in priced)
        return sum(extra) if priced else None

    def ram_cost(self, sizes: Sizes, tuning: Tuning) -> int:
        """How much more RAM the loaded models would take."""

        def ram(model: Served, cost: Price) -> int:
            return cost.host if model.room and model.room.on_gpu and not model.room.shared else cost.total

        loaded = [model for model in self.models if model.resident]
        return sum(ram(m, self.price(m, sizes, tuning)) - ram(m, self._present[m]) for m in loaded)

    def spare(self, sizes: Sizes, tuning: Tuning, excused: Sequence[Claim] = ()) -> int | None:
        """The least that is left to any model that grows or was short. Negative if one does not fit."""
        prices = {model: self.price(model, sizes, tuning) for model in self.models}
        left = []
        for model in self.models:
            claim = self._claim_of.get(model)
            strained = bool(claim and claim.strained and claim not in excused)
            if not (room := self._room(model)):
                continue
            use, before = _use(room, prices[model]), _use(room, self._present[model])
            # An installed model that is too large already is no reason to hold the others back.
            if not model.loads and not room.holds(self._present[model]):
                continue
            beside = [other for other in self._together if other is not model and model in self._together]
            extra = [self._extra(room, other, prices[other]) for other in beside]
            for side, free in enumerate((room.size, room.host)):
                if free is not None and (strained or use[side] > before[side]):
                    left.append(free - use[side] - sum(each[side] for each in extra))
        return min(left, default=None)

    def fits(self, sizes: Sizes, tuning: Tuning, excused: Sequence[Claim] = ()) -> bool:
        return (self.spare(sizes, tuning, excused) or 0) >= 0

    def applies(self, tuning: Tuning) -> bool:
        """No model may then fail to load, or drop the cache type and so raise an alert of its own."""
        for model in self.models:
            tuned = self.price(model, {}, tuning)
            dropped = tuning.kv_cache_type not in (None, tuned.applied.kv_cache_type)
            if (tuned.failure and not self._present[model].failure) or (dropped and not model.embedding):
                return False
        return True

    def _room(self, model: Served) -> Room | None:
        """One that cannot run beside the others takes turns with them, and has the whole room in its turn."""
        if model.overflows and (room := model.room):
            # It runs from both kinds of memory already.
            return (
                None if room.host is None else Room(room.host + room.size * (not room.shared), on_gpu=False)
            )
        return model.room if model in self._together else self._snapshot.whole_room or model.room

    def _extra(self, room: Room, model: Served, new: Price) -> Use:
        """What a model would take beyond that which the others' rooms already leave out."""
        use, held = _use(room, new), _use(room, self._present[model]) if model.resident else (0, 0)
        claim, runner = self._claim_of.get(model), model.runner
        if claim and claim.strained and runner.process and new != self._present[model]:
            # What has been swapped out or has spilled frees nothing here.
            in_vram = sum(runner.gpu_memory.values()) or runner.vram
            held = (min(held[0], in_vram if room.on_gpu else runner.process.resident), held[1])
        return use[0] - held[0], use[1] - held[1]

    def _run_together(self) -> list[Served]:
        """Those that are loaded, and those that are in use and can load beside them."""
        together = [model for model in self.models if model.resident]
        # A kill unloads the models that shared the memory with its victim.
        after_kill = any(claim.strained and not m.resident for claim in self.claims for m in claim.models)
        waiting = [
            model
            for model in self.models
            if model.loads
            and not model.resident
            and (model in self._claim_of or (after_kill and model.recent))
        ]
        least = {claim: claim.least for claim in self.claims if claim.strained}
        joined: list[Price] = []
        for model in reversed(waiting):
            room, cost = model.room, self.price(model, least, Tuning())
            for other in joined:
                room = room and room.after(other)
            claim = self._claim_of.get(model)
            if room and (room.holds(cost) or (claim and claim.strained and not room.on_gpu and not joined)):
                together.append(model)
                joined.append(cost)
        return together


def _use(room: Room, cost: Price) -> Use:
    left = room.after(cost)
    return room.size - left.size, (room.host or 0) - (left.host or 0)


def settle(ledger: Ledger, base: Tuning, may_quantise: bool, slots: int) -> Settlement:
    """The first tuning under which the most claims are met. `slots` are those that may be given up."""

    def shortcomings(settlement: Settlement) -> tuple[int, int]:
        unmet = sum(settlement.sizes[claim] < claim.least for claim in ledger.claims)
        return len(settlement.hopeless), unmet

    # Where checkpoints took the memory, they go before any context does.
    short = (model for claim in ledger.claims if claim.strained for model in claim.models)
    prices = [ledger.price(model, {}, base) for model in short if model in ledger.models]
    if any(each.checkpoints > CULPRIT_SHARE * each.total for each in prices) and not ledger.fits({}, base):
        fewer = base._replace(checkpoints=FEW_CHECKPOINTS)
        base = fewer if (ledger.spare({}, fewer) or 0) > (ledger.spare({}, base) or 0) else base
    best = _divide(ledger, base)
    for tuning in _tunings(ledger, base, may_quantise, slots):
        if not any(shortcomings(best)):
            break
        if ledger.applies(tuning):
            best = min(best, _divide(ledger, tuning), key=shortcomings)
    return best


def _tunings(ledger: Ledger, base: Tuning, may_quantise: bool, slots: int) -> Iterator[Tuning]:
    """A quantised cache, then fewer slots, then fewer checkpoints."""
    present = [ledger.price(model, {}, base) for model in ledger.models]
    needs_flash = any(
        each.applied.engine is not Engine.LLAMA_SERVER or not each.applied.flash_attention for each in present
    )
    quantised = base._replace(kv_cache_type=QUANTISED, flash_attention=needs_flash or base.flash_attention)
    fewer = [None, *(slots >> halvings for halvings in range(1, slots.bit_length()))]
    hoarding = base.checkpoints is None and any(each.checkpoints for each in present)
    for checkpoints in (base.checkpoints, FEW_CHECKPOINTS)[: 1 + hoarding]:
        for parallel in fewer:
            for tuning in (base, quantised)[: 1 + may_quantise]:
                yield tuning._replace(parallel=parallel, checkpoints=checkpoints)


def _divide(ledger: Ledger, tuning: Tuning) -> Settlement:
    """Each claim gets what holds its traffic before any gets what it would like. The smallest go first."""
    sizes = {claim: _smallest(claim) for claim in ledger.claims}
    hopeless: list[Claim] = []

    def weight(claim: Claim) -> int:
        return sum(
            ledger.price(m, {claim: claim.want}, tuning).total for m in claim.models if m in ledger.models
        )

    order = sorted(ledger.claims, key=weight)
    for claim in reversed(order):
        others = [other for other in order if other is not claim]
        if claim.strained and not ledger.fits(sizes, tuning, others):
            hopeless.append(claim)
            sizes[claim] = claim.now
    if not ledger.fits(sizes, tuning, hopeless):
        hopeless = [claim for claim in order if claim.strained]
        sizes |= {claim: claim.now for claim in hopeless}

    for liked in (False, True):
        for claim in order:
            if claim not in hopeless:
                target = claim.want if liked else min(claim.least, claim.want)
                choices = [size for size in _choices(ledger, claim, tuning, target) if size > sizes[claim]]
                sizes[claim] = _largest(ledger, Settlement(tuning, sizes, tuple(hopeless)), claim, choices)
    for claim in order:
        if sizes[claim] < claim.own < claim.below:
            sizes[claim] = _largest(ledger, Settlement(tuning, sizes, tuple(hopeless)), claim, [claim.own])
    return Settlement(tuning, sizes, tuple(hopeless))


def _largest(ledger: Ledger, so_far: Settlement, claim: Claim, choices: Sequence[int]) -> int:
    def too_large(size: int) -> bool:
        return not ledger.fits({**so_far.sizes, claim: size}, so_far.tuning, so_far.hopeless)

    fitting = (
        len(choices) if choices and not too_large(choices[-1]) else bisect_left(choices, True, key=too_large)
    )
    return choices[fitting - 1] if fitting else so_far.sizes[claim]


def largest_below_floor(ledger: Ledger, settled: Settlement, claim: Claim) -> int:
    """The largest context that would fit if its requests could be cut, or 0."""
    others = tuple(other for other in settled.hopeless if other is not claim)
    lowered = Settlement(settled.tuning, {**settled.sizes, claim: 0}, others)
    return _largest(ledger, lowered, claim, range(_SMALLEST, claim.floor, _SMALLEST))


def _smallest(claim: Claim) -> int:
    if claim.floor:
        return claim.floor
    if claim.strained or (claim.unites and claim.now >= claim.below):
        return int(min(_SMALLEST, claim.want, _rounded(claim.now // 4), claim.below // 2)) or claim.now
    return min(claim.now, claim.want)


def _rounded(context: int) -> int:
    return max(context - context % step(context), min(context, step(0)))


def _choices(ledger: Ledger, claim: Claim, tuning: Tuning, most: int) -> list[int]:
    """In ascending order."""
    limit = min(claim.below - 1, claim.ceiling(ledger.is_priced(claim)))
    lighter = (ledger.cost(claim.models, {}, tuning) or 0) < 0
    # With no price that explains the failure, only a large step down is likely to be enough.
    explained = (
        not claim.proven and ledger.is_priced(claim) and not ledger.fits({}, Tuning(), _others(ledger, claim))
    )
    if claim.disproved and not explained:
        limit = min(limit, claim.proven or claim.now // 2)
    top = int(min(most, limit))
    if claim.doubling:
        sizes = {1 << power for power in range(top.bit_length())}
    else:
        small = range(step(0), min(top, _SMALLEST), step(0))
        sizes = {*small, *range(step(top), top + 1, step(top)), *([most] if most <= limit else [])}
    stays = not (claim.disproved and not lighter) and not (claim.unites and claim.now >= claim.below)
    return sorted(sizes - {claim.now} | ({claim.now} if stays and claim.now <= most else set()))


def _others(ledger: Ledger, claim: Claim) -> list[Claim]:
    return [other for other in ledger.claims if other is not claim]
