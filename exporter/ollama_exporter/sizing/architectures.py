"""What the runners fix in code for an architecture, so that no metadata tells it.

An architecture without a row is sized from its metadata alone.
"""

from dataclasses import dataclass

from ollama_exporter.records.model import Model
from ollama_exporter.records.versions import Version

ALWAYS: Version = (0, 0, 0)
NEVER: Version = (10_000, 0, 0)  # above any version that can be parsed


@dataclass(frozen=True, slots=True)
class Rules:
    # The releases from which Ollama ...
    engine: Version = NEVER  # runs it on its own engine
    flash: Version = NEVER  # turns flash attention on unasked
    no_flash: Version = NEVER  # refuses flash attention
    one_slot: Version = NEVER  # ignores OLLAMA_NUM_PARALLEL, until 0.40.15
    raised: Version = NEVER  # raises the context to 8192

    engine_optional: bool = False  # OLLAMA_NEW_ENGINE moves it to Ollama's engine
    engine_tokenizer: str | None = None  # the engine takes only files with this tokenizer.ggml.pre
    engine_pads: bool = True
    engine_memory: int = 0  # tokens that the engine's window layers keep, if more than the window

    period: int | None = None  # one layer in this many has full attention; 1 means no windows
    full_first: bool = False  # that layer opens its period rather than closing it
    window: int = 0  # when the metadata gives none
    window_depth: int | None = None  # only the model with this many layers has windows

    hybrid: bool = False  # some layers are recurrent
    attention_interval: int | None = None  # when the metadata gives no full_attention_interval
    state_beside_attention: bool = False  # every layer has both
    early_state_in_cache_type: bool = False  # before 0.17.1 the engine keeps one copy, and not as f32
    drops_attention: bool = False  # a layer without KV heads holds nothing
    encoder: bool = False  # has no cache
    encoder_if_pooled: bool = False  # its embedding variant has no cache
    vocabulary: int | None = None  # where neither vocab_size nor a special token's id tells


_WHOLE_CONTEXT = 1 << 40

_ROWS = {
    "afmoe cohere2 olmo2": Rules(period=4),
    "bert": Rules(engine=(0, 13, 5), encoder=True),
    "deci": Rules(drops_attention=True),
    "deepseek2": Rules(engine=(0, 13, 0), engine_tokenizer="deepseek-v3"),
    "deepseekocr": Rules(engine=(0, 13, 0)),
    "dream gemma-embedding jina-bert-v2 jina-bert-v3 llada llada-moe neo-bert rnd1": Rules(encoder=True),
    "exaone4": Rules(period=4, window=4096, window_depth=64),
    "falcon-h1": Rules(state_beside_attention=True),
    "gemma": Rules(vocabulary=256_000),
    "gemma2": Rules(
        engine_optional=True,
        engine_pads=False,
        no_flash=(0, 11, 11),
        period=2,
        window=4096,
        vocabulary=256_000,
    ),
    "gemma3": Rules(engine=(0, 6, 0), flash=(0, 12, 6), period=6, encoder_if_pooled=True, vocabulary=262_144),
    "gemma3n": Rules(engine=(0, 9, 3), period=5, vocabulary=262_144),
    "gemma4": Rules(engine=(0, 20, 0), flash=(0, 20, 4), engine_memory=4096, vocabulary=262_144),
    "glm4moelite": Rules(engine=(0, 14, 3), flash=(0, 14, 3)),
    "glmocr": Rules(engine=(0, 15, 5), flash=(0, 15, 5)),
    "gpt-oss": Rules(engine=(0, 11, 5), flash=(0, 11, 8), raised=(0, 11, 5), period=2, engine_memory=4096),
    "gptoss": Rules(engine=(0, 11, 0), flash=(0, 11, 8), raised=(0, 11, 0), period=2, engine_memory=4096),
    "grok": Rules(no_flash=ALWAYS),
    "laguna": Rules(engine=(0, 22, 0), window=512),
    "lfm2": Rules(
        engine=(0, 14, 3), flash=(0, 14, 3), one_slot=(0, 15, 5), early_state_in_cache_type=True, hybrid=True
    ),
    "lfm2moe": Rules(engine=(0, 17, 1), flash=(0, 17, 1), one_slot=(0, 15, 5), hybrid=True),
    "llama qwen2": Rules(engine_optional=True, period=1),
    "llama4": Rules(engine=(0, 6, 7), period=4, window=8192, engine_memory=_WHOLE_CONTEXT),
    "mistral3": Rules(engine=(0, 6, 5), flash=(0, 13, 2), period=1),
    "mllama": Rules(engine=(0, 7, 0), one_slot=ALWAYS),
    "nemotron_h nemotron_h_moe": Rules(engine=(0, 17, 1), flash=(0, 17, 1), one_slot=(0, 17, 1), hybrid=True),
    "nemotron_h_omni": Rules(engine=(0, 22, 0), flash=(0, 22, 0), one_slot=(0, 22, 0), hybrid=True),
    "nomic-bert": Rules(engine=(0, 13, 1), encoder=True),
    "nomic-bert-moe": Rules(engine_optional=True, encoder=True),
    "olmo3": Rules(engine=(0, 13, 4), flash=(0, 13, 4), period=4),
    "phi3 phimoe qwen2moe qwen2vl starcoder2": Rules(period=1),
    "qwen25vl": Rules(engine=(0, 7, 0), period=1),
    "qwen3": Rules(engine=(0, 12, 0), flash=(0, 12, 4), period=1),
    "qwen35 qwen35moe": Rules(
        engine=(0, 17, 1), flash=(0, 17, 1), one_slot=(0, 17, 1), attention_interval=4, hybrid=True
    ),
    "qwen3moe": Rules(engine=(0, 12, 2), flash=(0, 12, 4), period=1),
    "qwen3next": Rules(
        engine=(0, 15, 5), flash=(0, 15, 5), one_slot=(0, 15, 5), attention_interval=4, hybrid=True
    ),
    "qwen3vl qwen3vlmoe": Rules(engine=(0, 12, 7), flash=(0, 12, 8), one_slot=(0, 12, 7), raised=(0, 12, 7)),
    "smallthinker": Rules(period=4, full_first=True),
}

ARCHITECTURES = {name: rules for names, rules in _ROWS.items() for name in names.split()}
UNLISTED = Rules()


def rules_of(model: Model) -> Rules:
    return ARCHITECTURES.get(model.architecture, UNLISTED)
