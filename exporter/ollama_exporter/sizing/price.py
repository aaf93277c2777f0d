"""The price of a model at a context. `plan`, the gauges, the page and the advice all ask here."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.price import Price, Room, Setup
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.snapshot import Server
from ollama_exporter.records.versions import LLAMA_SERVER, parse_version
from ollama_exporter.sizing.cache import inexact_reason, kv_cache_bytes, recurrent_bytes, token_bytes
from ollama_exporter.sizing.checkpoints import checkpoint_bytes
from ollama_exporter.sizing.compute import PROCESS, output_bytes, working_bytes
from ollama_exporter.sizing.devices import gpus_used, has_flash_attention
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
        checkpoints=running.checkpoints if running else settings.checkpoints,
    )
    gpus, version = gpus_used(server.devices or ()), parse_version(server.version)
    # From 0.30 Ollama passes the setting on whatever the card. It is believed, but never proposed.
    forced = bool(settings.flash_attention) and version >= LLAMA_SERVER
    return Setup(
        info.model,
        version,
        requested,
        weights,
        server.total_vram,
        on_cuda=any(gpu.library == "cuda" for gpu in gpus),
        running=running,
        gpu_flash=forced or all(map(has_flash_attention, gpus)),
    )


def changed(setup: Setup, **settings: Any) -> Setup:
    """The same model after a restart with other settings, named as in `Requested`."""
    requested = setup.requested
    if running := setup.running:
        # What the runner shows stands in for settings that could not be seen.
        quantised = running.kv_cache_type != "f16"
        flash_attention = requested.flash_attention
        if running.engine is Engine.LLAMA_SERVER and not running.flash_attention:
            flash_attention, setup = (
                False,
                setup._replace(gpu_flash=flash_attention is False and setup.gpu_flash),
            )
        elif quantised:
            flash_attention = True
        cache_type = running.kv_cache_type if quantised else requested.kv_cache_type
        requested = replace(requested, kv_cache_type=cache_type, flash_attention=flash_attention)
        setup = setup._replace(running=None, engine=running.engine)
    return setup._replace(requested=replace(requested, **settings))


def price(setup: Setup, context: int, room: Room | None = None) -> Price:
    """What a new load would take. Without `room`, as if it had all the memory that it asks for."""
    by_batch = _by_batch(setup, context)
    if not room or by_batch[0].failure:
        return by_batch[0]
    choices = by_batch if room.on_gpu else by_batch[:1]
    chosen = next((choice for choice in choices if room.holds(choice)), choices[-1])
    doubt = chosen.doubt
    if not doubt and room.on_gpu and has_automatic_batch(setup, chosen):
        least = replace(chosen.applied, batch=256 if _caps_batch(setup, chosen.applied) else 512)
        doubt = None if price_as(setup, least).cache == chosen.cache else _BATCH_DOUBT
    return in_room(setup, chosen._replace(doubt=doubt), room)


def in_room(setup: Setup, priced: Price, room: Room | None) -> Price:
    """The same price, with whether it fits and how much of it the GPUs would take."""
    if not room or priced.failure:
        return priced
    share = None
    if room.on_gpu:
        # Layers move to the host with their weights and cache, but the buffers stay.
        missing = max(priced.gpu - room.size, 0)
        kept = priced.cache + setup.weights - _host_weights(setup) - missing
        share = max(kept, 0) / max(priced.cache + setup.weights, 1) if missing else 1.0
    return priced._replace(fits=room.holds(priced), gpu_share=share)


@lru_cache(maxsize=2048)
def price_as(setup: Setup, applied: Applied) -> Price:
    """What a runner with exactly these settings takes."""
    sized, scale = (setup.model, setup.version, applied), setup.cache_scale
    failure = None if setup.running else load_fails(setup.model, applied, setup.gpu_flash)
    cache, checkpoints = (
        round(kv_cache_bytes(*sized) * scale),
        round(checkpoint_bytes(setup, applied) * scale),
    )
    beside = checkpoints + output_bytes(setup.model, applied) + PROCESS[applied.engine]
    return Price(
        requested=setup.requested,
        applied=applied,
        cache=cache,
        recurrent=round(recurrent_bytes(*sized) * scale),
        per_token=round(token_bytes(*sized) * scale),
        total=setup.weights + cache + working_bytes(setup, applied) + beside,
        failure=failure,
        doubt=None if failure else setup.doubt or inexact_reason(*sized),
        fits=False if failure else None,
        checkpoints=checkpoints,
        host=_host_weights(setup) + beside,
    )


def largest_fit(setup: Setup, room: Room | None, ceiling: int | None = None) -> int | None:
    """The largest context that fits, or 0 if none does. `ceiling` stands in for an unknown trained length."""
    if _by_batch(setup, 0)[0].failure:
        return 0
    if not room or not (trained := setup.model.trained_context or ceiling):
        return None

    def shortfall(context: int) -> int:
        return min(map(room.shortfall, _by_batch(setup, context)[: None if room.on_gpu else 1]))

    return largest_context(shortfall, 0, trained)


def has_automatic_batch(setup: Setup, priced: Price) -> bool:
    """From 0.30 Ollama picks the batch, and on a GPU lowers it until the model fits."""
    on_llama_server = priced.applied.engine is Engine.LLAMA_SERVER
    return on_llama_server and not setup.requested.batch and not setup.model.embedding


def _caps_batch(setup: Setup, applied: Applied) -> bool:
    """Without flash attention CUDA gets 512 at most, and 256 on a small card, whatever the context."""
    return setup.on_cuda and not applied.flash_attention


def _host_weights(setup: Setup) -> int:
    """The embedding tables that no GPU gets: as a load showed, or as listed, or by their parameters."""
    model = setup.model
    if setup.host_weights is not None:
        return min(setup.host_weights, setup.weights)
    if model.host_weights:
        return min(model.host_weights, setup.weights)
    if model.host_elements < model.parameters:
        return setup.weights * model.host_elements // model.parameters
    return min(model.host_elements // 2, setup.weights // 2)  # at 4 bits each


@lru_cache(maxsize=2048)
def _by_batch(setup: Setup, context: int) -> tuple[Price, ...]:
    """A price for each batch that Ollama may pick, the largest first."""
    requested, running = replace(setup.requested, context=context), setup.running
    floor = minimum_context(setup.model, setup.version, setup.total_vram)
    applied = apply(
        setup.model,
        setup.version,
        replace(requested, context=max(context, floor)),
        running.engine if running else setup.engine,
        gpu_flash=setup.gpu_flash,
        one_slot=setup.one_slot,
    )
    if running:
        applied = replace(running, context=applied.context, batch=applied.batch)
    prices = [price_as(setup, applied)]
    if has_automatic_batch(setup, prices[0]):
        prices += [price_as(setup, replace(applied, batch=n)) for n in _SMALLER_BATCHES if n < applied.batch]
        prices = prices[-1:] if _caps_batch(setup, applied) else prices
    return tuple(each._replace(requested=requested) for each in prices)
