"""Reads a model's metadata."""

from collections.abc import Mapping
from typing import Any

from ollama_exporter.records.model import Graph, Layers, Model
from ollama_exporter.sizing.architectures import ARCHITECTURES, UNLISTED, Rules
from ollama_exporter.sizing.layers import read_layers
from ollama_exporter.sizing.metadata import ArrayWithheld, Metadata, Unsizable, whole
from ollama_exporter.sizing.tensors import has_unlisted_draft, host_tables, listed_vocabulary, tensor_sizes

_QWEN_PIXELS = 28 * 28 * 1280
_SMALLEST_VOCABULARY = 30_000
_TOKENS_PER_WIDTH = 32  # Llama 3.1 8B has 31, LFM2 32 and Mistral Small 26


def read_model(
    model_info: Mapping[str, Any], *, vision: bool = False, projector: bool = False, tensors: object = None
) -> Model:
    """`projector` says that the vision tower is in a file of its own. Never raises."""
    meta, sizes = Metadata(model_info), tensor_sizes(tensors)
    rules = ARCHITECTURES.get(meta.architecture, UNLISTED)
    try:
        layers, unsizable = read_layers(meta, rules, unlisted_draft=has_unlisted_draft(meta, sizes)), None
    except Unsizable as reason:
        layers, unsizable = Layers(), str(reason)
    graph = _graph(meta, rules, listed_vocabulary(tensors))
    return Model(
        architecture=meta.architecture,
        trained_context=whole(meta.raw("context_length")) or None,
        embedding="pooling_type" in meta,
        vision=vision or projector or "vision.block_count" in meta,
        unsizable=unsizable,
        layers=layers,
        graph=graph,
        engine_accepts=not projector and _engine_accepts(meta, rules),
        head_lengths=(_head_length(meta, "key"), _head_length(meta, "value")),
        decision="decision.type" in meta,
        scheduler_cell=_scheduler_cell(meta),
        host_weights=host_tables(sizes),
        host_elements=graph.vocabulary
        * meta.hint("block_count")
        * meta.hint("embedding_length_per_layer_input"),
        parameters=parameters
        if isinstance(parameters := meta.info.get("general.parameter_count"), int)
        else 0,
    )


def needs_arrays(model_info: Mapping[str, Any]) -> bool:
    """Whether sizing takes a verbose /api/show, which also brings megabytes of vocabulary."""
    meta = Metadata(model_info)
    try:
        read_layers(meta, ARCHITECTURES.get(meta.architecture, UNLISTED))
    except Unsizable as reason:
        return isinstance(reason, ArrayWithheld)
    return False


def _engine_accepts(meta: Metadata, rules: Rules) -> bool:
    if meta.architecture == "llama" and meta.hint("expert_count"):
        return False
    return rules.engine_tokenizer in (None, meta.info.get("tokenizer.ggml.pre"))


def _head_length(meta: Metadata, part: str) -> int:
    heads = meta.hint("attention.head_count")
    return meta.hint(f"attention.{part}_length") or (heads and meta.hint("embedding_length") // heads)


def _scheduler_cell(meta: Metadata) -> int:
    """It takes the fewest KV heads of any layer, and ignores a stated head length."""
    stated = meta.raw("attention.head_count_kv")
    fewest = min((whole(each) or 0 for each in (stated if isinstance(stated, list) else [stated])), default=0)
    heads = meta.hint("attention.head_count") if "attention.head_count" in meta else 1
    return 4 * meta.hint("block_count") * (fewest or 1) * (heads and meta.hint("embedding_length") // heads)


def _graph(meta: Metadata, rules: Rules, vocabulary: int) -> Graph:
    width, heads = meta.hint("embedding_length"), meta.hint("attention.head_count")
    experts = meta.hint("expert_used_count")
    expert_width = meta.hint("expert_feed_forward_length") or meta.hint("feed_forward_length")
    widest = max(
        3 * heads * _head_length(meta, "key"),
        3 * (meta.hint("feed_forward_length") or 4 * width),
        experts * max(3 * expert_width, 2 * width),
        8 * meta.hint("ssm.inner_size"),
    )
    vocabulary = vocabulary or _vocabulary(meta, rules, width)
    return Graph(width, heads, 3 * width + widest, vocabulary, _image_scores(meta))


def _image_scores(meta: Metadata) -> int:
    """Each patch attends to every other. These are the towers whose size Ollama itself worked out."""
    match meta.architecture:
        case "gemma3" | "mistral3":
            pixels = meta.hint("vision.image_size") ** 2
        case "mllama":
            pixels = meta.hint("vision.image_size") ** 2 * meta.hint("vision.max_num_tiles")
        case "qwen25vl":
            pixels = meta.hint("vision.max_pixels") or _QWEN_PIXELS
        case _:
            return 0
    patch = meta.hint("vision.patch_size")
    patches = patch and pixels // (patch * patch)
    return patches * patches * meta.hint("vision.attention.head_count")


def _vocabulary(meta: Metadata, rules: Rules, width: int) -> int:
    """Most files do not state it. Special tokens tend to come last, so their ids come close."""
    last_special = max(
        whole(meta.info.get(f"tokenizer.ggml.{name}_token_id")) or 0 for name in ("bos", "eos", "mask")
    )
    estimate = last_special if last_special >= _SMALLEST_VOCABULARY else _TOKENS_PER_WIDTH * width
    return meta.hint("vocab_size") or rules.vocabulary or estimate
