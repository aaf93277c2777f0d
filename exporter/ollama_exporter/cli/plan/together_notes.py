"""What to make of several models loaded together, in words. Pure."""

from collections.abc import Iterable, Iterator

from ollama_exporter.advice.wording import joined
from ollama_exporter.cli.plan import notes as single
from ollama_exporter.cli.plan.models import Origin
from ollama_exporter.cli.plan.table import Plan
from ollama_exporter.cli.plan.together import Together, most_loaded
from ollama_exporter.records.units import MIB, format_bytes
from ollama_exporter.sizing.fit import safe_prompt_cache_mib
from ollama_exporter.sizing.scheduler import HEADROOM, Cause, Eviction


def verdict(answer: Together) -> str | None:
    if failing := [member.load.name for member in answer.members if member.price.failure]:
        return f"They do not fit together: {joined(failing)} would not load."
    if not (outcome := answer.outcome):
        return None
    left = outcome.left
    if outcome.fits:
        return f"They fit together, with {format_bytes(left.size)} to spare."
    if left.size < 0:
        return f"They do not fit together, by {format_bytes(-left.size)}."
    if not outcome.memory_holds:
        return (
            f"They do not fit together: the GPU has room, but RAM is {format_bytes(-(left.host or 0))} short."
        )
    if not outcome.evictions:
        return "The memory holds them, but Ollama keeps them together only in some orders, such as this one."
    names = {member.load.name for member in answer.members}
    if names.isdisjoint(each.evicted for each in outcome.evictions):
        return "The memory holds them, but Ollama would evict another model first."
    return "The memory holds them, but Ollama would not keep them loaded together."


def reasons(answer: Together) -> Iterator[str]:
    """Who would be evicted, and why."""
    if not (outcome := answer.outcome):
        return
    by_loader: dict[str, list[Eviction]] = {}
    for eviction in outcome.evictions:
        by_loader.setdefault(eviction.loading, []).append(eviction)
    for name, evictions in by_loader.items():
        evicted = joined([each.evicted for each in evictions])
        yield f"Loading {name} would evict {evicted}{_why(answer, evictions[0])}."
    has_file = any(member.plan.inputs.origin is Origin.FILE for member in answer.members)
    if (
        outcome.evictions
        and has_file
        and len(answer.members) + len(answer.limits.others if answer.limits else ()) > 2
    ):
        yield "Ollama chooses by digest, which a file's header does not give, so another may go instead."
    if other := outcome.in_other_order:
        yield f"Loaded last, {other.loading} would evict {other.evicted}{_why(answer, other)}."
    elif not outcome.evictions and not outcome.memory_holds and answer.fits is not None:
        if outcome.left.on_gpu and outcome.left.size < 0:
            yield "Ollama would evict none of them, and run part of a model on the CPU."
        elif not any(price.failure for price in outcome.prices):
            yield "Ollama would evict none of them, so the host could swap or kill a runner."


def _why(answer: Together, eviction: Eviction) -> str:
    if eviction.cause is Cause.COUNT:
        most = most_loaded(answer.machine)
        return f", because Ollama keeps at most {most} loaded. OLLAMA_MAX_LOADED_MODELS raises that"
    if eviction.cause is Cause.ESTIMATE:
        return (
            f": Ollama's own estimate for it, {format_bytes(eviction.estimate)}, "
            f"is over {HEADROOM:.0%} of the {format_bytes(eviction.free)} then free"
        )
    return ""


def notes(answer: Together) -> list[str]:
    found = [*of_each(member.plan for member in answer.members)]
    for name, holder in answer.sharing:
        found.append(
            f"{name} has the weights of {holder}, so they count once. "
            "They share a runner, which reloads whenever their contexts differ."
        )
    if answer.limits and answer.limits.others:
        others = joined([f"{each.name} ({format_bytes(each.size)})" for each in answer.limits.others])
        alone = " On their own they would fit." * (not answer.fits and answer.fits_without_others)
        found.append(f"The room is what is left beside {others}, loaded now.{alone}")
    evictions = answer.outcome.evictions if answer.outcome else ()
    said = any(each.cause is Cause.COUNT for each in evictions)
    if not said and len(answer.members) > (most := most_loaded(answer.machine)):
        found.append(f"Ollama keeps at most {most} models loaded, unless OLLAMA_MAX_LOADED_MODELS is raised.")
    if (cap := prompt_cache_cap(answer)) is not None:
        found.append(
            "Beside these totals each runner's prompt cache grows in RAM, to more than they leave. "
            f"LLAMA_ARG_CACHE_RAM={cap} is safe (in MiB; 0 turns the cache off)."
        )
    return [*found, *single.on_machine(answer.machine, answer.question)]


def of_each(plans: Iterable[Plan]) -> list[str]:
    """A note that holds for several models stands once."""
    names: dict[str, dict[str, None]] = {}
    for plan in plans:
        for note in single.on_its_settings(plan):
            names.setdefault(note, {})[plan.inputs.name] = None
    return [f"{', '.join(models)}: {note}" for note, models in names.items()]


def prompt_cache_cap(answer: Together) -> int | None:
    """The LLAMA_ARG_CACHE_RAM to set, where the caches could otherwise outgrow what is left."""
    caches = [
        cache for plan, _, price in answer.members if (cache := single.prompt_cache(plan.inputs, price))
    ]
    if not caches or not answer.fits or not answer.outcome or not answer.limits:
        return None
    if (left := answer.outcome.left.ram) is None:
        return None
    safe = safe_prompt_cache_mib(left, 0, len(caches) + len(answer.limits.others), reserve=0)
    return safe if caches[0].limit > safe * MIB else None
