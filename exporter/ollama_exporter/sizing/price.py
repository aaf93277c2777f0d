"""The price of a model at a context. `plan`, the gauges, the page and the advice all ask here."""

from dataclasses import replace
from functools import lru_cache

from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.price import Price, Room, Setup
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.snapshot import Server
from ollama_exporter.records.versions import parse_version
from ollama_exporter.sizing.cache import inexact_reason, kv_cache_bytes, recurrent_bytes, token_bytes
from ollama_exporter.sizing.compute import total_bytes
from ollama_exporter.sizing.fit import largest_context
from ollama_exporter.sizing.settings import apply, load_fails, minimum_context

_SMALLER_BATCHES = (1024, 512)
_BATCH_DOUBT = "on a GPU, Ollama picks the batch by free memory, and the sliding-window cache follows it"


def setup_for(info: ModelInfo, server: Server, weights: int, running: Applied | None = None) -> Setup:
    settings = server.settings or ServerSettings()
    requested = Requested(
        parallel=running.parallel if running else settings.parallel,
        kv_cache_type=settings.kv_cache_type,
        flash_attention=settings.flash_attention,
        batch=info.num_batch,
        new_engine=settings.new_engine,
        draft=info.draft_tokens or 0,
    )
    on_cuda = any(device.library == "cuda" for device in server.devices or ())
    version = parse_version(server.version)
    return Setup(info.model, version, requested, weights, server.total_vram, on_cuda, running)


def price(setup: Setup, context: int, room: Room | None = None) -> Price:
    """What a new load would take. Without `room`, as if it had all the memory that it asks for."""
    by_batch = _by_batch(setup, context)
    if not room or by_batch[0].failure:
        return by_batch[0]
    choices = by_batch if room.on_gpu else by_batch[:1]
    chosen = next((choice for choice in choices if choice.total <= room.size), choices[-1])
    doubt = chosen.doubt
    if not doubt and room.on_gpu and has_automatic_batch(setup, chosen):
        least = replace(chosen.applied, batch=256 if _caps_batch(setup, chosen.applied) else 512)
        doubt = None if kv_cache_bytes(setup.model, setup.version, least) == chosen.cache else _BATCH_DOUBT
    return chosen._replace(fits=chosen.total <= room.size, doubt=doubt)


def price_as(setup: Setup, applied: Applied) -> Price:
    """What a runner with exactly these settings takes."""
    sized = (setup.model, setup.version, applied)
    failure = None if setup.running else load_fails(setup.model, applied)
    return Price(
        requested=setup.requested,
        applied=applied,
        cache=kv_cache_bytes(*sized),
        recurrent=recurrent_bytes(*sized),
        per_token=token_bytes(*sized),
        total=total_bytes(*sized, setup.weights),
        failure=failure,
        doubt=None if failure else inexact_reason(*sized),
        fits=False if failure else None,
    )


def largest_fit(setup: Setup, room: Room | None) -> int | None:
    """The largest context that fits, or 0 if none does."""
    if _by_batch(setup, 0)[0].failure:
        return 0
    if not room or not (trained := setup.model.trained_context):
        return None

    def least(context: int) -> int:
        return min(each.total for each in _by_batch(setup, context)[: None if room.on_gpu else 1])

    return largest_context(least, room.size, trained)


def has_automatic_batch(setup: Setup, priced: Price) -> bool:
    """From 0.30 Ollama picks the batch, and on a GPU lowers it until the model fits."""
    on_llama_server = priced.applied.engine is Engine.LLAMA_SERVER
    return on_llama_server and not setup.requested.batch and not setup.model.embedding


def _caps_batch(setup: Setup, applied: Applied) -> bool:
    """Without flash attention CUDA gets 512 at most, and 256 on a small card, whatever the context."""
    return setup.on_cuda and not applied.flash_attention


@lru_cache(maxsize=2048)
def _by_batch(setup: Setup, context: int) -> tuple[Price, ...]:
    """A price for each batch that Ollama may pick, the largest first."""
    requested, running = replace(setup.requested, context=context), setup.running
    floor = minimum_context(setup.model, setup.version, setup.total_vram)
    raised = replace(requested, context=max(context, floor))
    applied = apply(setup.model, setup.version, raised, running.engine if running else None)
    if running:
        applied = replace(running, context=applied.context, batch=applied.batch)
    prices = [price_as(setup, applied)]
    if has_automatic_batch(setup, prices[0]):
        prices += [price_as(setup, replace(applied, batch=n)) for n in _SMALLER_BATCHES if n < applied.batch]
        prices = prices[-1:] if _caps_batch(setup, applied) else prices
    return tuple(each._replace(requested=requested) for each in prices)
