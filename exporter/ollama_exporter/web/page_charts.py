"""The geometry of the page's bars and curves, in percent of their boxes."""

import math
from typing import NamedTuple

from ollama_exporter.records.request import Traffic
from ollama_exporter.records.runner import Runner
from ollama_exporter.sizing.price import price

_CURVE_POINTS = 32
_SMALLEST_PLOTTED = 4096
_MAX_TICKS = 7


class Part(NamedTuple):
    name: str
    size: int
    width: float


class ContextBar(NamedTuple):
    applied: float
    fit: float | None


class NeedsBar(NamedTuple):
    traffic: Traffic
    p50: float
    p99: float
    applied: float


class MemoryBar(NamedTuple):
    parts: list[Part]
    total: int
    scale: int
    against_limit: bool


class Curve(NamedTuple):
    points: str
    ticks: list[tuple[float, int]]  # position and context
    levels: list[tuple[float, int]]  # position and bytes
    applied: tuple[float, float]
    room: float | None  # None if it is not known, or far above the curve


def context_bar(model: Runner) -> ContextBar | None:
    if not model.context:
        return None
    scale = max(model.facts.trained_context or 0, model.context, model.fit or 0)
    return ContextBar(100 * model.context / scale, None if model.fit is None else 100 * model.fit / scale)


def needs_bar(model: Runner, traffic: Traffic | None) -> NeedsBar | None:
    if not traffic or not model.context:
        return None
    scale = max(traffic.context, model.context)
    return NeedsBar(traffic, *(100 * tokens / scale for tokens in (traffic.p50, traffic.p99, model.context)))


def memory_bar(model: Runner, limit: int | None) -> MemoryBar | None:
    sizes = {"weights": model.weights_bytes or 0, "cache": model.cache_bytes or 0}
    if process := model.process:
        on_gpus = sum(model.gpu_memory.values()) or model.vram
        sizes["rest"] = max(process.resident + process.swap + on_gpus - sum(sizes.values()), 0)
    if not (total := sum(sizes.values())):
        return None
    # A model on a GPU has nothing to do with the host's limit.
    against_limit = bool(limit and limit > total and not model.gpu_ratio)
    scale = limit if limit and against_limit else total
    parts = [Part(name, size, 100 * size / scale) for name, size in sizes.items() if size]
    return MemoryBar(parts, total, scale, against_limit)


def curve(model: Runner) -> Curve | None:
    """Memory against context, with the context on a scale of doublings."""
    setup, context, trained = model.setup, model.context, model.facts.trained_context
    if not setup or not context or not trained:
        return None
    # Past the first doubling that does not fit, the curve would only squeeze the room against the axis.
    beyond = trained if model.fit is None else 1 << max(model.fit, context).bit_length()
    last = max(min(trained, beyond), context)
    first = max(min(_SMALLEST_PLOTTED, context, last // 4), 1)
    doublings = math.log2(last / first) or 1

    def total(tokens: int) -> int:
        cost = price(setup, tokens, model.room)
        return cost.gpu if model.room and model.room.on_gpu else cost.total

    highest = total(last)
    room = max(model.room.size, 0) if model.room else None
    # Room far above the curve would flatten it.
    drawn_room = room if room is not None and room < 3 * highest else None
    step = 1 << math.ceil(math.log2(max(highest, drawn_room or 0, 4) / 4))
    top = step * (max(highest, drawn_room or 0) // step + 1)

    def x(tokens: int) -> float:
        return 100 * math.log2(tokens / first) / doublings

    def y(size: int) -> float:
        return 100 - 100 * size / top

    sampled = {round(first * 2 ** (doublings * n / _CURVE_POINTS)) for n in range(_CURVE_POINTS + 1)}
    powers = [1 << power for power in range(last.bit_length()) if 1 << power >= first]
    return Curve(
        points=" ".join(f"{x(c):.2f},{y(total(c)):.2f}" for c in sorted(sampled | {context})),
        ticks=[(x(tokens), tokens) for tokens in powers[:: math.ceil(len(powers) / _MAX_TICKS) or 1]],
        levels=[(y(size), size) for size in range(0, top + 1, step)],
        applied=(x(context), y(total(context))),
        room=None if drawn_room is None else y(drawn_room),
    )
