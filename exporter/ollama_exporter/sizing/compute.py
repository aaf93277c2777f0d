"""The memory that a runner needs beside its weights and cache. An estimate: see docs/sizing.md."""

from functools import lru_cache

from ollama_exporter.sizing.cache import cells, kv_cache_bytes
from ollama_exporter.sizing.model import Model
from ollama_exporter.sizing.settings import Applied, Runner
from ollama_exporter.units import MIB
from ollama_exporter.versions import Version

_F16, _F32 = 2, 4
_PROCESS = {Runner.OLLAMA: 96 * MIB, Runner.LLAMA_CPP: 96 * MIB, Runner.LLAMA_SERVER: 80 * MIB}


@lru_cache(maxsize=2048)
def total_bytes(model: Model, version: Version, applied: Applied, weights: int) -> int:
    """Weights, cache, compute buffers and the runner process itself."""
    working = compute_bytes(model, applied) + _PROCESS[applied.runner]
    return weights + kv_cache_bytes(model, version, applied) + working


def compute_bytes(model: Model, applied: Applied) -> int:
    """The buffers for one batch. Layers reuse them, so the widest step sets the size."""
    graph, engine = model.graph, applied.runner is Runner.OLLAMA
    batch = (
        applied.context
        if engine and model.embedding
        else min(applied.batch, applied.context * applied.parallel)
    )
    if model.layers.attention:
        # Ollama's engine keeps all slots in one sequence of cells, and attends over all of it.
        span = cells(model, applied)[0] // (1 if engine else max(applied.parallel, 1))
    else:
        span = 0 if model.layers.state else batch
    if applied.flash_attention:
        per_cell = _F16 if engine else _F32 + _F16
    else:
        per_cell = _F32 * (graph.heads + 1)
    per_token = graph.activations * _F32 + span * per_cell
    if applied.runner is Runner.LLAMA_CPP:
        per_token = max(per_token, (graph.vocabulary + 2 * graph.width) * _F32)
    return batch * per_token
