from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.units import GIB
from ollama_exporter.records.versions import NEWEST
from ollama_exporter.sizing.cache import kv_cache_bytes, recurrent_bytes, token_bytes
from ollama_exporter.sizing.fit import SYSTEM_RESERVE, context_steps, largest_context, safe_prompt_cache_mib
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.settings import CACHE_TYPES, apply
from tests.sizing.loads import ENGINES, GGUF_ENGINES, MODELS, SHOW, total_bytes

PUBLISHED_LLAMA = read_model(SHOW["wide-llama-8b"] | {"llama.block_count": 32})


@pytest.mark.parametrize("model", [PUBLISHED_LLAMA, MODELS["llama3.1-8b"]], ids=["published", "narrow"])
@pytest.mark.parametrize("flash", [None, True, False])
@pytest.mark.parametrize("runner", GGUF_ENGINES)
def test_llama_8b(model, runner, flash):
    version = NEWEST if runner is Engine.LLAMA_SERVER else ENGINES

    def applied(context):
        return apply(model, version, Requested(context, flash_attention=flash), runner)

    def total(context):
        return total_bytes(model, version, applied(context), 4_900_000_000)

    def largest(memory):
        return largest_context(total, memory - SYSTEM_RESERVE, model.trained_context)

    steps = context_steps(model.trained_context)
    caches = [kv_cache_bytes(model, version, applied(context)) / GIB for context in steps]
    assert caches == [0.5, 1, 2, 4, 8, 16]
    assert 5.5e9 < total(4096) < 6e9
    assert largest(4 * GIB) == 0
    assert 8192 <= largest(8 * GIB) < 32768
    assert 32768 <= largest(16 * GIB) < 131072


APPLIED = st.builds(
    Applied,
    engine=st.sampled_from(GGUF_ENGINES),
    context=st.integers(1, 200).map(lambda steps: steps * 256),
    parallel=st.integers(1, 4),
    kv_cache_type=st.sampled_from(CACHE_TYPES),
    flash_attention=st.booleans(),
    batch=st.sampled_from([256, 512, 2048]),
)
MODEL = st.sampled_from(sorted(MODELS)).map(MODELS.get)


@given(MODEL, APPLIED, st.sampled_from([256, 16384]))
def test_token_bytes_is_the_slope_of_the_cache(model, applied, context):
    # Both contexts are a whole step of padding away from where any window stops growing.
    before, after = (replace(applied, context=tokens, batch=512) for tokens in (context, context + 256))
    growth = kv_cache_bytes(model, ENGINES, after) - kv_cache_bytes(model, ENGINES, before)
    assert growth == 256 * token_bytes(model, ENGINES, before)


@given(MODEL, APPLIED, st.integers(1, 5000))
def test_more_context_never_costs_less(model, applied, more):
    larger = replace(applied, context=applied.context + more)
    assert total_bytes(model, ENGINES, larger, 0) >= total_bytes(model, ENGINES, applied, 0)
    assert recurrent_bytes(model, ENGINES, larger) == recurrent_bytes(model, ENGINES, applied)


@given(st.integers(1, 70_000), st.integers(-10, 80_000), st.sets(st.integers(1, 70), max_size=3))
def test_largest_context_agrees_with_trying_them_all(trained, budget, spikes):
    def cost(context):
        return context + (10**6 if context // 1024 in spikes else 0)

    fitting = [context for context in (*range(1024, trained, 1024), trained) if cost(context) <= budget]
    assert largest_context(cost, budget, trained) == max(fitting, default=0)


def test_largest_context_tries_few_of_ten_million():
    tried = []
    assert largest_context(lambda context: tried.append(context) or context, 50_000, 10 << 20) == 49152
    assert len(tried) < 25


@pytest.mark.parametrize(
    ("trained", "steps"),
    [(512, (512,)), (4096, (4096,)), (16384, (4096, 8192, 16384)), (10_000, (4096, 8192, 10_000))],
)
def test_context_steps(trained, steps):
    assert context_steps(trained) == steps


@pytest.mark.parametrize(
    ("available", "held", "runners", "mib"),
    [(5 * GIB, 0, 1, 4096), (3 * GIB, 2 * GIB, 2, 2048), (GIB // 2, 0, 1, 0), (2 * GIB, 0, 0, 1024)],
)
def test_safe_prompt_cache(available, held, runners, mib):
    assert safe_prompt_cache_mib(available, held, runners, reserve=GIB) == mib
