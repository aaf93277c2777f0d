"""A model's shape from the lines of its load, for when no server can be asked for its metadata."""

import math
from dataclasses import replace

from ollama_exporter.records import values
from ollama_exporter.records.model import Attention, Graph, Layers, Model
from ollama_exporter.records.runner import HOST, Failure, Runner
from ollama_exporter.records.settings import Applied, Engine
from ollama_exporter.sizing.architectures import rules_of
from ollama_exporter.sizing.cache import cells
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.settings import BLOCK, BLOCK_BYTES

_KEYS = {
    "n_layer": "block_count",
    "n_embd": "embedding_length",
    "n_ff": "feed_forward_length",
    "n_head": "attention.head_count",
    "n_head_kv": "attention.head_count_kv",
    "n_embd_head_k": "attention.key_length",
    "n_embd_head_v": "attention.value_length",
    "n_swa": "attention.sliding_window",
    "n_vocab": "vocab_size",
    "n_expert_used": "expert_used_count",
    "n_ff_exp": "expert_feed_forward_length",
    "ssm_d_conv": "ssm.conv_kernel",
    "ssm_d_inner": "ssm.inner_size",
    "ssm_d_state": "ssm.state_size",
    "ssm_n_group": "ssm.group_count",
    "pooling type": "pooling_type",
}
# Where the log does not say: the depth of Llama 3.1 8B, and the windows of Gemma.
_USUAL_LAYERS, _USUAL_WINDOW, _USUAL_PERIOD = 32, 1024, 6
_F32 = 4


def described_model(runner: Runner) -> Model:
    """From the metadata that the runner printed. It is unsizable if that is too little."""
    printed = dict(runner.logged.metadata)
    name = printed.get("arch", "")
    info: dict[str, object] = {"general.architecture": name}
    for printed_name, key in _KEYS.items():
        text = printed.get(printed_name, "")
        numbers = [values.integer(item.strip()) or 0 for item in text.strip("[]").split(",")]
        if any(numbers):  # It prints 0 for what a model does not have.
            info[f"{name}.{key}"] = numbers if text.startswith("[") else numbers[0]
    model = replace(read_model(info), trained_context=runner.facts.trained_context)
    return model if model.graph.width else replace(model, graph=_usual_graph(runner))


def _usual_graph(runner: Runner) -> Graph:
    """The widths of a dense model of this size: a layer has about 8 bytes for each square of the width."""
    width = math.isqrt(sum(runner.weights.values()) // (runner.facts.layers_total or _USUAL_LAYERS) // 8)
    return Graph(width, heads=max(width // 128, 8), activations=14 * width, vocabulary=32 * width)


def measured_model(model: Model, runner: Runner, applied: Applied) -> Model | None:
    """The same with layers that explain the cache it allocated. None if the log does not show that."""
    logged, size = runner.logged, logged_cache(runner)
    rules = rules_of(model)
    if not size or (applied.engine is Engine.OLLAMA and rules.hybrid):
        return None  # Ollama's engine logs one figure, of which the recurrent state may be nearly all.
    count = max((runner.facts.layers_total or _USUAL_LAYERS) - 1, 1)
    printed_window = values.integer(dict(logged.metadata).get("n_swa"))
    window = printed_window or max(logged.window_cells - applied.batch, 0) or rules.window or _USUAL_WINDOW
    model = replace(model, unsizable=None, layers=Layers(window=window))
    full_cells, window_cells = cells(model, applied)
    attended = size - logged.recurrent
    windowed = logged.window_cache
    if applied.engine is Engine.OLLAMA and (
        period := rules.period or (rules.engine_memory and _USUAL_PERIOD)
    ):
        windowed = attended * (period - 1) * window_cells // ((period - 1) * window_cells + full_cells)
    element = BLOCK_BYTES.get(applied.kv_cache_type, BLOCK_BYTES["f16"]) / BLOCK
    parts = ((attended - windowed, full_cells, False), (windowed, window_cells, True))
    attention = tuple(
        (Attention(max(round(part / element / span / count), 1), 0, has_window), count)
        for part, span, has_window in parts
        if part > 0 and span
    )
    state = logged.recurrent // _F32 // applied.parallel // (1 + applied.draft)
    return replace(model, layers=Layers(attention, window, state=state))


def logged_cache(runner: Runner) -> int:
    """What it allocated, or else what it failed to allocate in RAM for the layers that were there."""
    facts, trouble = runner.facts, runner.trouble
    if runner.cache or not (trouble and trouble.needed and facts.n_ctx and HOST in runner.weights):
        return sum(runner.cache.values())
    if trouble.reason is not Failure.HOST_MEMORY or trouble.fatal:
        return 0
    total, offloaded = facts.layers_total or 1, (facts.layers_offloaded or 0) * (len(runner.weights) > 1)
    return trouble.needed * max(total - 1, 1) // max(total - max(offloaded, 1), 1)
