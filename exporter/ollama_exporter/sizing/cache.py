"""The bytes that a runner allocates for the KV cache and the recurrent state."""

from ollama_exporter.records.model import Model
from ollama_exporter.records.settings import Applied, Engine
from ollama_exporter.records.versions import NEWEST, NEWEST_KNOWN, Version
from ollama_exporter.sizing.architectures import rules_of
from ollama_exporter.sizing.settings import BLOCK, BLOCK_BYTES

_EXACT_FROM: Version = (0, 13, 2)
PADDING = 256
_F32 = 4

# Ollama's engine allocates checkpoints of the recurrent state beside the live copy.
_ENGINE_CHECKPOINTS: Version = (0, 17, 1)
_ENGINE_COPIES = 25
_EARLY_ENGINE_COPIES = 33


def kv_cache_bytes(model: Model, version: Version, applied: Applied) -> int:
    """The main cache and the recurrent state. A draft cache counts only towards the total."""
    full, window = cells(model, applied)
    elements = sum(width * (window if windowed else full) for width, windowed in _widths(model, applied))
    return _stored(elements, applied) + recurrent_bytes(model, version, applied)


def recurrent_bytes(model: Model, version: Version, applied: Applied) -> int:
    """The part of the cache that does not grow with the context."""
    elements = model.layers.state * applied.parallel
    if applied.engine is not Engine.OLLAMA:
        return elements * _F32 * (1 + applied.draft)
    if version >= _ENGINE_CHECKPOINTS:
        return elements * _F32 * _ENGINE_COPIES
    if rules_of(model).early_state_in_cache_type:
        return _stored(elements, applied)
    return elements * _F32 * _EARLY_ENGINE_COPIES


def token_bytes(model: Model, version: Version, applied: Applied) -> int:
    """What one more token of context costs over all slots, ignoring the steps of padding."""
    window_grows = applied.context < _window_limit(model, applied)
    elements = sum(width for width, windowed in _widths(model, applied) if window_grows or not windowed)
    return _streams(model, applied) * _stored(elements, applied)


def window_cell_bytes(model: Model, applied: Applied) -> int:
    """What one token takes in the sliding-window layers."""
    return _stored(sum(width for width, windowed in _widths(model, applied) if windowed), applied)


def inexact_reason(model: Model, version: Version, applied: Applied) -> str | None:
    """Why the cache's size is only an estimate, or None when it is exact."""
    if model.unsizable or model.layers.doubt:
        return model.unsizable or model.layers.doubt
    windows_matter = applied.engine is not Engine.LLAMA_CPP and applied.context > model.layers.window
    if model.layers.windows_unknown and windows_matter:
        return "the metadata does not fully describe the sliding window, so all layers count in full"
    if applied.kv_cache_type not in BLOCK_BYTES:
        return "the cache type is unknown, and counts as f16"
    if version < _EXACT_FROM and applied.engine is not Engine.LLAMA_SERVER:
        return "Ollama before 0.13.2 pads the cache differently"
    return unknown_version(version)


def unknown_version(version: Version) -> str | None:
    if not NEWEST_KNOWN < version < NEWEST:
        return None
    return f"this Ollama is newer than {'.'.join(map(str, NEWEST_KNOWN))}, the newest whose rules are known"


def is_exact(model: Model, version: Version, applied: Applied) -> bool:
    return inexact_reason(model, version, applied) is None


def cells(model: Model, applied: Applied) -> tuple[int, int]:
    """Tokens that a full layer and a window layer have room for, over all slots."""
    context, slots = applied.context, applied.parallel
    limit = _window_limit(model, applied)
    if applied.engine is Engine.OLLAMA:
        step = PADDING if rules_of(model).engine_pads else 1
        full = round_up(slots * context, step)
        return full, full if limit >= context else round_up(slots * limit + applied.batch, step)
    if model.decision:
        full = round_up(context, PADDING)
        return full, round_up(min(full, slots * model.layers.window + applied.batch), PADDING)
    per_slot = round_up(round_up(slots * context, PADDING) // slots, PADDING)
    return _streams(model, applied) * per_slot, slots * round_up(min(per_slot, limit), PADDING)


def _window_limit(model: Model, applied: Applied) -> int:
    """The context of one slot beyond which window layers stop growing."""
    if applied.engine is Engine.OLLAMA:
        return max(rules_of(model).engine_memory, model.layers.window + (applied.parallel > 1))
    return model.layers.window + applied.batch


def _streams(model: Model, applied: Applied) -> int:
    if model.decision:
        return 1
    # The bundled llama.cpp gives each slot of a hybrid model the context of all slots.
    oversized = applied.engine is Engine.LLAMA_CPP and model.layers.state
    return applied.parallel**2 if oversized else applied.parallel


def _widths(model: Model, applied: Applied) -> list[tuple[int, bool]]:
    """Elements for each cell in each group of equal layers, and whether a window bounds the group."""
    groups = model.layers.attention
    shared_values = None
    if applied.engine is Engine.LLAMA_SERVER and model.layers.latent:
        shared_values = 0
    elif applied.engine is not Engine.OLLAMA and not applied.flash_attention:
        # Transposed values have one row length for the whole model.
        shared_values = max((kind.values for kind, _ in groups), default=0)
    return [
        (
            count * (kind.keys + (kind.values if shared_values is None else shared_values)),
            kind.windowed and applied.engine is not Engine.LLAMA_CPP,
        )
        for kind, count in groups
    ]


def _stored(elements: int, applied: Applied) -> int:
    return elements * BLOCK_BYTES.get(applied.kv_cache_type, BLOCK_BYTES["f16"]) // BLOCK


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step
