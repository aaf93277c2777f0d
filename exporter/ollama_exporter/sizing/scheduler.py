"""Which models Ollama keeps loaded beside each other."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from ollama_exporter.records.price import Price, Room, Setup
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sizing.price import price

MODELS_PER_GPU = 3  # where OLLAMA_MAX_LOADED_MODELS is unset, and on a CPU too
HEADROOM = 0.8  # of the free GPU memory, above which Ollama evicts from 0.30

_BATCH_SURCHARGES = ((2048, 2 * GIB), (1024, 768 * MIB), (0, 0))


class Cause(StrEnum):
    """Why Ollama evicts."""

    COUNT = auto()
    ESTIMATE = auto()  # its own, against HEADROOM
    MEMORY = auto()


class Load(NamedTuple):
    name: str
    weights: str  # Among equal keep-alives, the first by this is evicted.
    setup: Setup
    context: int


class Resident(NamedTuple):
    name: str
    weights: str
    size: int  # that it takes of the room
    host: int = 0  # of the RAM beside the GPUs
    pinned: bool = False  # Its keep-alive has no end, so it goes last.


class Limits(NamedTuple):
    room: Room  # beside the others
    reserve: int  # what the room leaves free, which Ollama counts as free
    most_loaded: int
    others: tuple[Resident, ...] = ()


class Eviction(NamedTuple):
    loading: str
    evicted: str
    cause: Cause
    estimate: int  # Ollama's own, of the model that is loading
    free: int


class Outcome(NamedTuple):
    prices: tuple[Price, ...]  # in the order given, each beside those before it
    left: Room  # with all of them loaded; negative where they do not fit
    evictions: tuple[Eviction, ...]  # when they are loaded in the order given
    in_other_order: Eviction | None  # where only another order evicts

    @property
    def memory_holds(self) -> bool:
        failing = any(each.failure for each in self.prices)
        return not failing and self.left.size >= 0 and (self.left.host or 0) >= 0

    @property
    def fits(self) -> bool:
        return self.memory_holds and not self.evictions and not self.in_other_order


def load_together(loads: Sequence[Load], limits: Limits) -> Outcome:
    """Several GPUs count as one pool."""
    prices, left = [], limits.room
    for load in loads:
        prices.append(price(load.setup, load.context, left))
        left = left.after(prices[-1])
    evictions, other = _evictions(loads, limits), None
    if not evictions:
        # A model meets the least room when it is loaded last.
        orders = ([*loads[:n], *loads[n + 1 :], loads[n]] for n in range(len(loads) - 1))
        other = next((eviction for order in orders for eviction in _evictions(order, limits)), None)
    return Outcome(tuple(prices), left, tuple(evictions), other)


def own_estimate(setup: Setup, priced: Price) -> int:
    """Ollama's, from 0.30: the file and an f16 cache for every layer, whatever the type or the windows."""
    cells = priced.applied.context * priced.applied.parallel
    # An automatic batch is lowered until its surcharge fits.
    batch = 0 if setup.model.embedding else max(setup.requested.batch or 0, 0)
    surcharge = next(size for least, size in _BATCH_SURCHARGES if batch >= least)
    return setup.weights + cells * setup.model.scheduler_cell + surcharge


def given_back(room: Room, leaving: Resident) -> Room:
    host = None if room.host is None else room.host + leaving.host
    return room._replace(size=room.size + leaving.size, host=host)


def _evictions(loads: Sequence[Load], limits: Limits) -> list[Eviction]:
    residents, room, evictions = list(limits.others), limits.room, []
    for load in loads:
        priced = price(load.setup, load.context, room)
        if priced.failure:
            continue
        while residents and (cause := _cause(load, priced, room, len(residents), limits)):
            victim = min(residents, key=lambda each: (each.pinned, each.weights))
            free = max(room.size + limits.reserve, 0)
            evictions.append(Eviction(load.name, victim.name, cause, own_estimate(load.setup, priced), free))
            residents.remove(victim)
            room = given_back(room, victim)
            priced = price(load.setup, load.context, room)
        after = room.after(priced)
        taken = (room.size - after.size, (room.host or 0) - (after.host or 0))
        residents.append(Resident(load.name, load.weights, *taken))
        room = after
    return evictions


def _cause(load: Load, priced: Price, room: Room, loaded: int, limits: Limits) -> Cause | None:
    if loaded >= limits.most_loaded:
        return Cause.COUNT
    if priced.applied.engine is Engine.LLAMA_SERVER:
        # Without a GPU it loads the model however little RAM is left.
        too_large = room.on_gpu and own_estimate(load.setup, priced) > HEADROOM * (room.size + limits.reserve)
        return Cause.ESTIMATE if too_large else None
    return Cause.MEMORY if room.after(priced).size + limits.reserve * (not room.on_gpu) < 0 else None
