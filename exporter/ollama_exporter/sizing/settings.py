"""From what an operator configures to what Ollama tells the runner."""

from ollama_exporter.records import versions
from ollama_exporter.records.model import Model
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.runner import Configured
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.snapshot import Server
from ollama_exporter.records.units import GIB
from ollama_exporter.records.versions import Version
from ollama_exporter.sizing.architectures import rules_of

CACHE_TYPES = ("f16", "q8_0", "q4_0")
BLOCK = 32  # elements
# Bytes in a block, for every type that llama-server accepts.
BLOCK_BYTES = {
    "f32": 128,
    "f16": 64,
    "bf16": 64,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
}
UNQUANTISED = ("f32", "f16", "bf16")
DEFAULT_CHECKPOINTS = 32  # for each slot

_RAISES_BY_VRAM: Version = (0, 11, 4)
_RAISES_VISION_CONTEXT: Version = (0, 11, 5)
_AUTOMATIC_FLASH_ATTENTION: Version = (0, 13, 4)

_CONTEXT_BY_VRAM = ((47 * GIB, 262144), (23 * GIB, 32768), (0, 4096))
_BATCH_BY_CELLS = ((32768, 2048), (4096, 1024), (0, 512))
_DEFAULT_BATCH = 512
_EMBEDDING_BATCH = 2048
_SMALLEST_CONTEXT = 4
_DECISION_SLOTS = 16
_MOST_CHECKPOINTS = 1024  # that are priced


def default_context(version: Version, total_vram: int | None) -> int | None:
    """The context when nothing sets one, or None when that depends on VRAM that is unknown."""
    if version < versions.DEFAULT_CONTEXT_BY_VRAM:
        return 4096 if version >= versions.DEFAULT_CONTEXT_4096 else 2048
    if total_vram is None:
        return None
    return next(context for vram, context in _CONTEXT_BY_VRAM if max(total_vram, 0) >= vram)


def minimum_context(model: Model, version: Version, total_vram: int | None) -> int:
    """What Ollama raises a smaller request to. Unknown VRAM counts as little."""
    roomy = version < _RAISES_BY_VRAM or (total_vram or 0) >= 20 * GIB
    if roomy and rules_of(model).raised <= version < versions.DEFAULT_CONTEXT_BY_VRAM:
        return 8192
    return 2048 if model.vision and version >= _RAISES_VISION_CONTEXT else _SMALLEST_CONTEXT


def apply(
    model: Model,
    version: Version,
    requested: Requested,
    engine: Engine | None = None,
    *,
    gpu_flash: bool = True,
    one_slot: bool | None = None,
) -> Applied:
    """`engine` and `one_slot` are as observed. Raise the context by `minimum_context` if VRAM is known."""
    engine = engine or _engine(model, version, requested)
    context = max(requested.context, minimum_context(model, version, None))
    if model.trained_context and version >= versions.CLAMPS_CONTEXT:
        context = min(context, model.trained_context)
    if one_slot is None:
        one_slot = model.embedding or rules_of(model).one_slot <= version < versions.NO_ONE_SLOT_ARCHITECTURES
    parallel = _DECISION_SLOTS if model.decision else 1 if one_slot else max(requested.parallel or 1, 1)
    batch = max(requested.batch or 0, 0)
    cache_type = (requested.kv_cache_type or "").strip().lower() or "f16"

    if engine is Engine.LLAMA_SERVER:
        batch = batch or _automatic_batch(model, context, 1 if model.decision else parallel)
        batch = min(batch, context) if model.embedding else batch
        draft = max(requested.draft, 0) if model.layers.draft_width else 0
        flash = gpu_flash and requested.flash_attention is not False
        checkpoints = DEFAULT_CHECKPOINTS if requested.checkpoints is None else requested.checkpoints
        checkpoints = 0 if model.embedding else min(checkpoints, _MOST_CHECKPOINTS)
        return Applied(engine, context, parallel, cache_type, flash, batch, draft, checkpoints)

    wanted = (
        version >= rules_of(model).flash if requested.flash_attention is None else requested.flash_attention
    )
    flash = wanted and gpu_flash and _allows_flash_attention(model, version)
    # Left to decide, llama.cpp turns it on, but by then Ollama has dropped a quantised type.
    automatic = (
        engine is Engine.LLAMA_CPP
        and requested.flash_attention is None
        and gpu_flash
        and version >= _AUTOMATIC_FLASH_ATTENTION
    )
    if automatic or not flash or cache_type not in CACHE_TYPES:
        cache_type = "f16"
    return Applied(
        engine, context, parallel, cache_type, flash or automatic, min(batch or _DEFAULT_BATCH, context)
    )


def load_fails(model: Model, applied: Applied, gpu_flash: bool = True) -> str | None:
    """Why the runner would refuse these settings. Only llama-server gets them unchecked."""
    if applied.engine is not Engine.LLAMA_SERVER or applied.kv_cache_type in UNQUANTISED:
        return None
    if applied.kv_cache_type not in BLOCK_BYTES:
        return "llama-server does not know this cache type; set OLLAMA_KV_CACHE_TYPE to f16, q8_0 or q4_0"
    if model.layers.attention and any(length % BLOCK for length in model.head_lengths):
        return f"a {applied.kv_cache_type} cache needs a head size that is a multiple of {BLOCK}; use f16"
    if not gpu_flash:
        return f"a {applied.kv_cache_type} cache needs flash attention, which this GPU lacks; use f16"
    if not applied.flash_attention:
        return (
            f"a {applied.kv_cache_type} cache needs flash attention; unset OLLAMA_FLASH_ATTENTION or use f16"
        )
    return None


def _engine(model: Model, version: Version, requested: Requested) -> Engine:
    if version >= versions.LLAMA_SERVER:
        return Engine.LLAMA_SERVER
    chosen = version >= rules_of(model).engine or (requested.new_engine and rules_of(model).engine_optional)
    return Engine.OLLAMA if chosen and model.engine_accepts else Engine.LLAMA_CPP


def _allows_flash_attention(model: Model, version: Version) -> bool:
    keys, values = model.head_lengths
    return keys == values != 0 and not model.embedding and version < rules_of(model).no_flash


def _automatic_batch(model: Model, context: int, parallel: int) -> int:
    """What Ollama aims for. It steps down when memory is short, so this is the costly case."""
    if model.embedding:
        return min(_EMBEDDING_BATCH, context)
    return next(batch for cells, batch in _BATCH_BY_CELLS if context * parallel > cells)


def configured_context(info: ModelInfo, server: Server) -> Configured | None:
    """What a request without num_ctx gets, after Ollama's floor and the trained length."""
    configured = Configured(info.num_ctx, "modelfile") if info.num_ctx else server.default_context
    if not configured:
        return None
    version = versions.parse_version(server.version)
    tokens = max(configured.tokens, minimum_context(info.model, version, server.total_vram))
    ceiling = info.model.trained_context if version >= versions.CLAMPS_CONTEXT else None
    return configured._replace(tokens=min(tokens, ceiling or tokens))
