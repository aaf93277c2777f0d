"""The memory that a runner needs beside its weights and cache. An estimate: see docs/sizing.md."""

from ollama_exporter.records.model import Model
from ollama_exporter.records.price import Setup
from ollama_exporter.records.settings import Applied, Engine
from ollama_exporter.records.units import MIB
from ollama_exporter.sizing.cache import cells
from ollama_exporter.sizing.settings import UNQUANTISED

_F16, _F32 = 2, 4
PROCESS = {Engine.OLLAMA: 96 * MIB, Engine.LLAMA_CPP: 96 * MIB, Engine.LLAMA_SERVER: 64 * MIB}
_MASK = _F32 + _F16  # built as f32, then converted
_VISION_FLASH_ATTENTION = (0, 13, 2)


def working_bytes(setup: Setup, applied: Applied) -> int:
    """The compute buffers. A draft has its own, and a cache."""
    model, compute = setup.model, compute_bytes(setup.model, applied)
    draft_cell = setup.draft_cell or (model.layers.draft_width * _F16 if applied.draft else 0)
    draft = compute + cells(model, applied)[0] * draft_cell if draft_cell else 0
    return compute + draft + _vision_bytes(setup, applied)


def _vision_bytes(setup: Setup, applied: Applied) -> int:
    """Ollama's engine reserves for the largest image. llama-server's tower uses the GPU's reserve."""
    flash_attention = applied.flash_attention and setup.version >= _VISION_FLASH_ATTENTION
    if applied.engine is not Engine.OLLAMA or flash_attention:
        return 0
    return setup.model.graph.image_scores * _F32


def compute_bytes(model: Model, applied: Applied) -> int:
    """The buffers for one batch. Layers reuse them, so the widest step sets the size."""
    graph, span = model.graph, _span(model, applied)
    batch = min(applied.batch, applied.context * applied.parallel)
    if applied.engine is Engine.OLLAMA and model.layers.encoder:
        batch = applied.context
    scores = 0 if applied.flash_attention else graph.heads * _F32
    per_token = graph.activations * _F32 + span * (_MASK + scores)
    if applied.engine is Engine.LLAMA_CPP and not model.layers.encoder:
        # The other runners keep logits only for the last token of each slot.
        per_token = max(per_token, (graph.vocabulary + 2 * graph.width) * _F32)
    if applied.engine is Engine.LLAMA_SERVER and model.embedding and not model.layers.encoder:
        per_token += graph.vocabulary * _F32  # Every token is an output, and its logits are worked out.
    return batch * per_token + _unpacked_layer(model, applied)


def output_bytes(model: Model, applied: Applied) -> int:
    """llama-server gives each token of an embedder's batch a row of logits in RAM, used or not."""
    if applied.engine is not Engine.LLAMA_SERVER or not model.embedding:
        return 0
    return min(applied.batch, applied.context) * (model.graph.width + model.graph.vocabulary) * _F32


def _span(model: Model, applied: Applied) -> int:
    """The cells that one token can attend to."""
    if model.layers.encoder:
        return applied.context if applied.engine is Engine.OLLAMA else min(applied.context, applied.batch)
    if not model.layers.attention:
        return 0
    # Ollama's engine keeps all slots in one run of cells.
    return cells(model, applied)[0] // (
        1 if applied.engine is Engine.OLLAMA or model.decision else applied.parallel
    )


def _unpacked_layer(model: Model, applied: Applied) -> int:
    """On a GPU, flash attention expands one layer of a quantised cache to f16."""
    if applied.kv_cache_type in UNQUANTISED:
        return 0
    widest = max((kind.keys + kind.values for kind, _ in model.layers.attention), default=0)
    return _span(model, applied) * widest * _F16
