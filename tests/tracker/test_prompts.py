import pytest

from tests.support import lines
from tests.support.fake_ollama import LLAMA
from tests.support.lines import go
from tests.support.rig import Rig, saved

A, B = "a:latest", "b:latest"
CHAT_CUT = go("truncating input messages which exceed context length", "truncated=3", "DEBUG")


def loaded(version="0.32.5", **contexts):
    rig = Rig(version)
    rig.poll({f"{name}:latest": context for name, context in contexts.items()})
    return rig


def test_a_cut_goes_to_the_one_model_whose_half_context_fits():
    rig = loaded(a=4096, b=2048)
    rig.log(lines.cut(4096, 9928))
    scrape = rig.scrape()
    assert [scrape.value("prompt_truncations_total", model=m) for m in (A, B, "unknown")] == [1, 0, 0]
    assert scrape.value("prompt_dropped_tokens_total", model=A) == 9928 - 2050
    assert scrape.value("prompt_truncation_last_needed_context_tokens", model=A) == 16384


@pytest.mark.parametrize(("version", "limit"), [("0.24.0", 4096), ("0.30.4", 4095), ("0.32.5", 2050)])
def test_each_era_has_its_own_limit(version, limit):
    rig = loaded(version, a=4096, b=8192)
    rig.log(go("truncating input prompt", f"limit={limit} prompt=9000 keep=4 new={limit}", "WARN"))
    assert rig.value("prompt_truncations_total", model=A) == 1


@pytest.mark.parametrize("contexts", [{"a": 4096, "b": 4096}, {"a": 8192}, {}])
def test_a_cut_that_fits_several_models_or_none_is_unknown(contexts):
    rig = loaded(**contexts)
    rig.log(lines.cut(4096, 9928))
    rig.tracker.end_of_backlog()
    assert (
        rig.value("prompt_truncations_total", model="unknown") == rig.value("prompt_truncations_total") == 1
    )


def test_a_line_read_just_after_its_model_went_is_still_its_own():
    rig = loaded(a=4096)
    rig.poll()
    rig.log(lines.cut(4096, 9928))
    assert rig.value("prompt_truncations_total", model=A) == 1


def test_interleaved_requests_of_two_runners():
    rig = loaded(a=4096, b=300)
    first, second = (
        lines.prompt(4096, 4000, task=1, generated=10),
        lines.prompt(512, 30, task=2, generated=20),
    )
    rig.log(line for pair in zip(first, second, strict=True) for line in pair)
    scrape = rig.scrape()
    assert [scrape.value("generated_tokens_total", model=m) for m in (A, B)] == [10, 20]
    assert [scrape.value("prompt_tokens_total", model=m) for m in (A, B)] == [4000, 30]
    assert [scrape.value("context_fill_ratio_bucket", model=m, le="0.9") for m in (A, B)] == [0, 1]
    assert [finding.model for finding in rig.findings("OllamaContextNearlyFull")] == [A]


def test_the_same_task_number_open_in_two_runners():
    rig = loaded(a=4096, b=512)
    first, second = lines.prompt(4096, 40), lines.prompt(512, 30)
    rig.log(first[0], second[0], first[1:], second[1:])
    assert [rig.value("prompt_tokens_total", model=model) for model in (A, B)] == [40, 30]


def test_chat_history_has_no_series_while_the_log_level_hides_it():
    rig = loaded("0.24.0", a=4096)
    rig.log(lines.start("0.24.0", OLLAMA_DEBUG="INFO"))
    assert rig.value("chat_truncations_total") is rig.value("context_shifts_total") is None
    rig.log(lines.start("0.24.0", OLLAMA_DEBUG="DEBUG"))
    assert rig.value("chat_truncations_total", model=A) == rig.value("context_shifts_total", model=A) == 0


def test_an_embedding_model_has_no_chat_history():
    rig = Rig()
    rig.install(B, info=LLAMA | {"llama.pooling_type": 1})
    rig.log(lines.start(OLLAMA_DEBUG="DEBUG"))
    rig.poll({A: 4096, B: 4096})
    rig.log(CHAT_CUT)
    assert rig.value("chat_truncations_total", model=A) == 1


@pytest.mark.parametrize(
    ("model", "cuts", "shifts", "refusals", "generated"),
    [
        ("demo-llama", 3, 1, 2, 161),
        ("demo-gemma", 2, 1, 1, 80),
        ("demo-qwen", 2, 0, 1, 57),
        ("demo-jinja", 1, 0, 3, 24),
    ],
)
def test_the_four_ways_to_lose_input_are_counted_apart(model, cuts, shifts, refusals, generated):
    scrape = saved(lines.recording("0.32.5-requests").splitlines()).scrape()
    names = ("prompt_truncations", "context_shifts", "prompts_rejected", "generated_tokens")
    assert [scrape.value(f"{name}_total", model=f"{model}:latest") for name in names] == [
        cuts,
        shifts,
        refusals,
        generated,
    ]


def test_the_prompt_cache_goes_to_the_runner_with_that_context():
    rig = Rig()
    rig.log(lines.load(A, 4096), lines.load(B, 512))
    rig.poll({A: 4096, B: 512})
    rig.log(
        "srv        update:  - cache state: 2 prompts, 100.000 MiB (limits: 8192.000 MiB, 512 tokens, 9 est)"
    )
    assert [rig.value("runner_prompt_cache_bytes", model=m) for m in (A, B)] == [0, 100 << 20]
    assert rig.value("runner_prompt_cache_limit_bytes", model=B) == 8 << 30
