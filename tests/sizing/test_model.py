"""Metadata that no measured load covers: unseen architectures, missing keys and nonsense."""

import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.versions import NEWEST
from ollama_exporter.sizing.cache import inexact_reason, is_exact, kv_cache_bytes
from ollama_exporter.sizing.compute import compute_bytes
from ollama_exporter.sizing.model import needs_arrays, read_model
from ollama_exporter.sizing.settings import apply
from tests.sizing.loads import GGUF_ENGINES, MODELS, SHOW, SHOW_PLAIN, metadata, total_bytes

SERVER = Applied(Engine.LLAMA_SERVER, 16384, 1, "f16", True, 512)
CELL = 512
FULL = 16384 * CELL


def window(tokens):
    return (tokens + 512) * CELL


SSM = {"ssm__conv_kernel": 4, "ssm__inner_size": 100, "ssm__state_size": 10}
STATE = (3 * 100 + 100 * 10) * 4
WINDOW = {"attention__sliding_window": 1024}


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (metadata("new"), 8 * FULL),
        (metadata("new", attention__head_count_kv=[2, 4] * 4), 12 * FULL),
        (metadata("new", attention__sliding_window=0), 8 * FULL),
        (metadata("new", **WINDOW, attention__sliding_window_pattern=4), 2 * FULL + 6 * window(1024)),
        (metadata("new", **WINDOW, attention__sliding_window_pattern=[1, 0] * 4), 4 * (FULL + window(1024))),
        (metadata("new", attention__shared_kv_layers=3.0), 5 * FULL),
        (metadata("new", nextn_predict_layers=1), 7 * FULL),
        (metadata("new", **SSM, full_attention_interval=4), 2 * FULL + 6 * STATE),
        (metadata("new", **SSM, attention__head_count_kv=[0, 2] * 4), 4 * (FULL + STATE)),
        (metadata("new", wkv__head_size=64), 8 * (2 + 64) * 512 * 4),
        (metadata("new", attention__causal=False), 0),
        (
            metadata(
                "new", attention__key_length_mla=192, attention__kv_lora_rank=224, rope__dimension_count=32
            ),
            8 * FULL,
        ),
        (metadata("falcon-h1", **SSM), 8 * (FULL + STATE)),
        (metadata("deci", attention__head_count_kv=[0, 2] * 4), 4 * FULL),
        (metadata("gemma2"), 4 * (FULL + window(4096))),
        (metadata("gemma3", **WINDOW, pooling_type=1), 0),
        (metadata("exaone4", **WINDOW), 8 * FULL),
        (metadata("exaone4", block_count=64), 16 * FULL + 48 * window(4096)),
        (
            metadata("smallthinker", block_count=5, attention__sliding_window=4096),
            2 * FULL + 3 * window(4096),
        ),
        (metadata("laguna", attention__layer_types=[0, 1, 1, 1] * 2), 2 * FULL + 6 * window(512)),
        (metadata("llama4", attention__sliding_window=0), 8 * FULL),
        (metadata("llama", **WINDOW), 8 * FULL),
    ],
)
def test_sized_exactly(info, expected):
    model = read_model(info)
    assert kv_cache_bytes(model, NEWEST, SERVER) == expected
    assert is_exact(model, NEWEST, SERVER)


@pytest.mark.parametrize(
    ("info", "expected", "reason"),
    [
        (metadata("new", **WINDOW), 8 * FULL, "sliding window"),
        (metadata("new", attention__sliding_window_pattern=4), 8 * FULL, "sliding window"),
        (metadata("new", attention__indexer__key_length=128), 8 * FULL, "indexer"),
        (metadata("new", attention__head_count_kv=[0, 2] * 4), 4 * FULL, "no attention"),
        (metadata("mllama", attention__cross_attention_layers=[3, 7]), 6 * FULL, "cross-attention"),
    ],
)
def test_estimated_with_a_reason(info, expected, reason):
    model = read_model(info)
    assert kv_cache_bytes(model, NEWEST, SERVER) == expected
    assert not is_exact(model, NEWEST, SERVER)
    assert reason in inexact_reason(model, NEWEST, SERVER)


@pytest.mark.parametrize("change", [{"engine": Engine.LLAMA_CPP}, {"context": 1024}])
def test_unknown_window_pattern_is_exact_where_it_makes_no_difference(change):
    assert is_exact(read_model(metadata("new", **WINDOW)), NEWEST, replace(SERVER, **change))


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ({}, "no architecture"),
        (None, "no architecture"),
        ({"general.architecture": "llama"}, "block_count"),
        (metadata("llama", block_count=4_000_000_000), "not plausible"),
        (metadata("llama", block_count="32"), "block_count"),
        (metadata("llama", attention__shared_kv_layers=8), "not plausible"),
        (metadata("llama", attention__head_count_kv=None), "verbose"),
        (metadata("llama", attention__head_count_kv=[2, 2]), "2 entries for 8 layers"),
        (metadata("llama", attention__head_count_kv=0), "neither attention"),
        (metadata("llama", attention__head_count=0), "key_length"),
        (metadata("new", **SSM), "which layers are recurrent"),
        (metadata("new", ssm__conv_kernel=4, attention__head_count_kv=[0, 2] * 4), "ssm.inner_size"),
        (metadata("t5", decoder_start_token_id=0), "encoder-decoder"),
    ],
)
def test_unsizable_with_a_reason(info, reason):
    model = read_model(info)
    assert reason in model.unsizable
    assert not is_exact(model, NEWEST, apply(model, NEWEST, Requested(4096)))


def test_drafting_copies_the_state_and_adds_an_f16_cache_and_buffers_to_the_total():
    info = metadata("new", **SSM, block_count=9, nextn_predict_layers=1, full_attention_interval=4)
    model = read_model(info)
    plain, drafting = (apply(model, NEWEST, Requested(16384, 1, "q8_0", draft=n)) for n in (0, 4))
    assert kv_cache_bytes(model, NEWEST, drafting) == 2 * FULL * 34 // 64 + 5 * 6 * STATE
    extra = total_bytes(model, NEWEST, drafting, 0) - total_bytes(model, NEWEST, plain, 0)
    assert extra == FULL + 4 * 6 * STATE + compute_bytes(model, drafting)


@pytest.mark.parametrize("name", SHOW_PLAIN)
def test_real_plain_replies_need_arrays(name):
    assert needs_arrays(SHOW_PLAIN[name])
    assert not needs_arrays(SHOW[name])


@pytest.mark.parametrize("name", SHOW)
def test_arrays_are_asked_for_only_when_the_size_depends_on_them(name):
    plain = {key: None if isinstance(value, list) else value for key, value in SHOW[name].items()}
    plain["tokenizer.ggml.tokens"] = None
    assert needs_arrays(plain) == (read_model(plain).layers != MODELS[name].layers)


def test_vocabulary_is_not_kept():
    info = SHOW["llama3.1-8b"] | {"tokenizer.ggml.tokens": [str(token) for token in range(50_000)]}
    assert len(pickle.dumps(read_model(info))) < 1000


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 70) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=70) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=70,
)
SUFFIXES = sorted({key.split(".", 1)[1] for info in SHOW.values() for key in info})


@given(st.sampled_from(sorted(SHOW)), st.sampled_from(GGUF_ENGINES), st.data())
def test_damaged_metadata_never_raises(name, runner, data):
    info = dict(SHOW[name])
    foreign = [f"{info['general.architecture']}.{suffix}" for suffix in SUFFIXES]
    keys = st.sampled_from(sorted(info)) | st.sampled_from(foreign)
    info |= data.draw(st.dictionaries(keys, JSON, max_size=4))
    for key in data.draw(st.lists(keys, max_size=2)):
        info.pop(key, None)
    model = read_model(info)
    applied = apply(model, NEWEST, Requested(8192, 2), runner)
    assert not needs_arrays(info) or model.unsizable
    assert total_bytes(model, NEWEST, applied, 0) > kv_cache_bytes(model, NEWEST, applied) >= 0
