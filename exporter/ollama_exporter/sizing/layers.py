"""Which layers of a model hold a cache, and how much for each token."""

from collections import Counter

from ollama_exporter.records.model import Attention, Layers
from ollama_exporter.sizing.architectures import UNLISTED, Rules
from ollama_exporter.sizing.metadata import MAX_LAYERS, Metadata, Unsizable, whole

_WINDOW, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
_HEADS, _KV_HEADS = "attention.head_count", "attention.head_count_kv"

# Keys that announce a cache which these rules leave out.
_PARTLY_SIZED = {
    "attention.indexer.key_length": "its indexer cache is not counted",
    "attention.cross_attention_layers": "its cross-attention cache, which holds images, is not counted",
}
_NOT_SIZED = {
    "attention.compress_ratios": "there is no rule for its compressed attention",
    "decoder_start_token_id": "there is no rule for an encoder-decoder model",
}


def read_layers(meta: Metadata, rules: Rules, unlisted_draft: bool = False) -> Layers:
    """`unlisted_draft` says that the file has a multi-token-prediction layer beyond its block_count."""
    if not meta.architecture:
        raise Unsizable("the metadata names no architecture")
    for key, reason in _NOT_SIZED.items():
        if key in meta:
            raise Unsizable(reason)
    blocks = meta.number("block_count")
    predicting = meta.number("nextn_predict_layers", 0)
    count = blocks - predicting - meta.number("attention.shared_kv_layers", 0)
    if count < 1 or blocks > MAX_LAYERS:
        raise Unsizable(f"a block_count of {blocks} with {count} caching layers is not plausible")
    loops = meta.number("num_loops", 1)  # Each pass over the layers has a cache of its own.
    if not 1 <= loops * blocks <= MAX_LAYERS:
        raise Unsizable(f"a num_loops of {loops} is not plausible")
    if _is_encoder(meta, rules):
        return Layers(encoder=True)

    state = _state(meta)
    heads = _kv_heads(meta, rules, count, hybrid=state > 0)
    if not state and not any(heads):
        raise Unsizable("the metadata describes neither attention heads nor a recurrent state")
    window = meta.number(_WINDOW, rules.window)
    windowed = _windowed(meta, rules, count, window)
    latent = "attention.key_length_mla" in meta
    kinds = Counter(zip(heads, windowed or [False] * count, strict=True))
    attention: Counter[Attention] = Counter()
    for (kv_heads, has_window), layers in kinds.items():
        if kv_heads:
            attention[_attention(meta, kv_heads, has_window, latent)] += layers * loops

    doubt = next((reason for key, reason in _PARTLY_SIZED.items() if key in meta), None)
    if not state and not all(heads) and not rules.drops_attention:
        doubt = doubt or "some layers have no attention, and the metadata does not say what they hold"
    widest = max((kind.keys + (0 if latent else kind.values) for kind in attention), default=0)
    return Layers(
        attention=tuple(attention.items()),
        window=window,
        latent=latent,
        state=state and state * loops * _recurrent_layers(meta, rules, heads),
        draft_width=(predicting or unlisted_draft) * widest,
        windows_unknown=windowed is None,
        doubt=doubt,
    )


def _is_encoder(meta: Metadata, rules: Rules) -> bool:
    if "decision.block_count" in meta:
        return True
    if rules is UNLISTED:
        return meta.raw("attention.causal") is False
    return rules.encoder or (rules.encoder_if_pooled and "pooling_type" in meta)


def _state(meta: Metadata) -> int:
    """Elements in one recurrent layer, or 0 for a model without any."""
    if "wkv.head_size" in meta:
        rows = meta.number("token_shift_count", 2) + meta.number("wkv.head_size")
        return rows * meta.number("embedding_length")
    if "shortconv.l_cache" in meta:
        return max(meta.number("shortconv.l_cache") - 1, 0) * meta.number("embedding_length")
    if "ssm.conv_kernel" in meta or "ssm.state_size" in meta:
        inner, size = meta.number("ssm.inner_size"), meta.number("ssm.state_size")
        channels = inner + 2 * meta.number("ssm.group_count", 0) * size
        return max(meta.number("ssm.conv_kernel") - 1, 0) * channels + inner * size
    return 0


def _kv_heads(meta: Metadata, rules: Rules, count: int, hybrid: bool) -> list[int]:
    """KV heads of each layer: 0 where nothing is kept for each token."""
    key = _KV_HEADS if _KV_HEADS in meta else _HEADS
    if "wkv.head_size" in meta or (hybrid and key not in meta):
        return [0] * count
    heads = meta.per_layer(key, count)
    if hybrid and all(heads) and not rules.state_beside_attention:
        interval = meta.number("full_attention_interval", rules.attention_interval or 0)
        if not interval:
            raise Unsizable("the metadata does not say which layers are recurrent")
        return [0 if (layer + 1) % interval else number for layer, number in enumerate(heads)]
    if "attention.cross_attention_layers" in meta:
        for layer in meta.array("attention.cross_attention_layers"):
            if layer < count:
                heads[layer] = 0
    return heads


def _recurrent_layers(meta: Metadata, rules: Rules, heads: list[int]) -> int:
    if rules.state_beside_attention:
        return len(heads)
    if isinstance(meta.raw(_KV_HEADS), list) and "feed_forward_length" in meta:
        widths = meta.per_layer("feed_forward_length", len(heads))
        # Where each layer does one job, as in Nemotron-H, the feed-forward ones hold nothing.
        if not all(widths):
            return sum(not kv_heads and not width for kv_heads, width in zip(heads, widths, strict=True))
    return heads.count(0)


def _windowed(meta: Metadata, rules: Rules, count: int, window: int) -> list[bool] | None:
    """Whether each layer has a sliding window, or None when nothing tells."""
    if rules.period == 1 or rules.window_depth not in (None, count):
        return [False] * count
    if not window:
        return None if _PATTERN in meta and _WINDOW not in meta else [False] * count
    period = whole(meta.raw(_PATTERN))
    if _PATTERN in meta and period is None:
        return [bool(flag) for flag in meta.per_layer(_PATTERN, count)]
    period = period or rules.period
    if period:
        full = 0 if rules.full_first else period - 1
        return [layer % period != full for layer in range(count)]
    if "attention.layer_types" in meta:
        return [kind == 1 for kind in meta.per_layer("attention.layer_types", count)]
    return None


def _attention(meta: Metadata, kv_heads: int, windowed: bool, latent: bool) -> Attention:
    if latent:
        # Converters disagree on what the head count and lengths mean here, but not on the rank.
        rank = meta.number("attention.kv_lora_rank")
        return Attention(rank + meta.number("rope.dimension_count"), rank, windowed)
    keys, values = (_head_length(meta, f"attention.{part}_length", windowed) for part in ("key", "value"))
    return Attention(kv_heads * keys, kv_heads * values, windowed)


def _head_length(meta: Metadata, key: str, windowed: bool) -> int:
    if windowed and f"{key}_swa" in meta:
        key += "_swa"
    if key in meta:
        length = meta.number(key)
    else:
        heads = meta.hint(_HEADS) or meta.per_layer(_HEADS, 1)[0]
        length = heads and meta.number("embedding_length") // heads
    if not length:
        raise Unsizable(f"the metadata gives no usable {key}")
    return length
