from dataclasses import replace

import pytest

from ollama_exporter.records.settings import Engine, Requested
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.records.versions import NEWEST
from ollama_exporter.sizing.cache import kv_cache_bytes
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.settings import apply, default_context, load_fails, minimum_context
from tests.sizing.loads import ENGINES, MODELS, SHOW, metadata

LLAMA = MODELS["llama3.1-8b"]


@pytest.mark.parametrize(
    ("version", "vram", "context"),
    [
        ((0, 6, 6), None, 2048),
        ((0, 15, 4), 80 * GIB, 4096),
        ((0, 15, 5), None, None),
        ((0, 15, 5), 0, 4096),
        (NEWEST, 23 * GIB - 1, 4096),
        (NEWEST, 23 * GIB, 32768),
        (NEWEST, 47 * GIB, 262144),
    ],
)
def test_default_context(version, vram, context):
    assert default_context(version, vram) == context


@pytest.mark.parametrize(
    ("model", "version", "vram", "floor"),
    [
        (LLAMA, NEWEST, None, 4),
        (read_model(SHOW["gemma3-4b"], vision=True), NEWEST, None, 2048),
        (read_model(SHOW["gemma3-4b"], vision=True), (0, 11, 4), None, 4),
        (MODELS["gpt-oss-20b"], (0, 11, 0), 0, 8192),
        (MODELS["gpt-oss-20b"], (0, 15, 4), 19 * GIB, 4),
        (MODELS["gpt-oss-20b"], (0, 15, 4), 20 * GIB, 8192),
        (MODELS["gpt-oss-20b"], (0, 15, 5), 20 * GIB, 4),
    ],
)
def test_minimum_context(model, version, vram, floor):
    assert minimum_context(model, version, vram) == floor


@pytest.mark.parametrize(("version", "context"), [((0, 9, 2), 200_000), ((0, 9, 3), 131072)])
def test_context_is_clamped_to_the_trained_length(version, context):
    assert apply(LLAMA, version, Requested(200_000)).context == context


@pytest.mark.parametrize(
    ("model", "requested", "batch"),
    [
        (LLAMA, Requested(4096), 512),
        (LLAMA, Requested(4096, parallel=2), 1024),
        (LLAMA, Requested(32768), 1024),
        (LLAMA, Requested(32769), 2048),
        (LLAMA, Requested(32769, batch=64), 64),
        (MODELS["qwen3-embedding-0.6b"], Requested(4096), 2048),
        (MODELS["all-minilm"], Requested(4096), 512),
    ],
)
def test_llama_server_batch(model, requested, batch):
    assert apply(model, NEWEST, requested).batch == batch


@pytest.mark.parametrize(("name", "slots"), [("qwen3.5-9b", 1), ("all-minilm", 1), ("granite4-h-tiny", 4)])
def test_llama_server_slots(name, slots):
    assert apply(MODELS[name], (0, 33, 0), Requested(4096, parallel=4)).parallel == slots


@pytest.mark.parametrize(
    "model",
    [
        read_model(SHOW["gemma3-4b"], projector=True),
        read_model(metadata("llama", expert_count=8)),
        read_model({}),
    ],
)
def test_files_that_the_engine_rejects_fall_back(model):
    assert apply(model, ENGINES, Requested(4096, new_engine=True)).engine is Engine.LLAMA_CPP


def test_an_observed_runner_decides_what_becomes_of_the_cache_type():
    model, requested = MODELS["qwen3-8b"], Requested(4096, kv_cache_type="Q8_0")
    assert apply(model, ENGINES, requested).kv_cache_type == "q8_0"
    assert apply(model, ENGINES, requested, Engine.LLAMA_CPP).kv_cache_type == "f16"


@pytest.mark.parametrize(
    ("version", "cache_type", "mib"),
    [(NEWEST, "f32", 1024), (NEWEST, "q5_0", 176), (NEWEST, "iq4_nl", 144), (ENGINES, "q5_0", 512)],
)
def test_only_llama_server_takes_other_cache_types(version, cache_type, mib):
    applied = apply(LLAMA, version, Requested(4096, kv_cache_type=cache_type, flash_attention=True))
    assert kv_cache_bytes(LLAMA, version, applied) == mib * MIB


@pytest.mark.parametrize(
    ("version", "cache_type", "flash", "reason"),
    [
        (NEWEST, "q8_0", False, "needs flash attention"),
        (NEWEST, "q8", None, "does not know"),
        (NEWEST, "q8_0", None, None),
        (NEWEST, "bf16", False, None),
        (ENGINES, "q8_0", False, None),
    ],
)
def test_load_fails(version, cache_type, flash, reason):
    failure = load_fails(LLAMA, apply(LLAMA, version, Requested(4096, 1, cache_type, flash)))
    assert reason in failure if reason else failure is None


def test_the_empty_cache_type_of_a_log_line_is_f16():
    applied = apply(LLAMA, ENGINES, Requested(4096))
    assert replace(applied, kv_cache_type="") == applied
