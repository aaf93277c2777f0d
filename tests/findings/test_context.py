"""Findings about the context fire with their facts, and stay silent just short of their conditions."""

import pytest

from tests.support import lines
from tests.support.rig import Rig, saved

MODEL = "a:latest"


def serving(load, context=4096, **settings):
    rig = Rig()
    rig.log(lines.start(**settings), load)
    rig.poll({MODEL: context})
    return rig


def too_long(tokens, cells):
    return [
        lines.prompt(cells, tokens)[0],
        f"srv    send_error: task id = 1, error: request ({tokens} tokens) exceeds the available context "
        f"size ({cells} tokens), try increasing it",
    ]


def shifted(cells, task):
    began, *rest = lines.prompt(cells, 100, task, generated=cells)
    left = cells - 5
    shift = f"slot context shift, n_keep = 4, n_left = {left}, n_discard = {left // 2}"
    return [began, f"slot update_slots: id  0 | task {task} | {shift}", *rest]


def with_cache_of(mib):
    """A load at context 4096, whose settings explain 512 MiB."""
    return [line.replace("512.00 MiB", f"{mib:.2f} MiB") for line in lines.load(MODEL, 4096)]


def test_a_prompt_that_the_runner_refuses():
    rig = serving(lines.load(MODEL, 4096))
    rig.log(lines.prompt(4096, 4087))
    assert not rig.findings("OllamaPromptRejected")

    rig.log(too_long(5000, 4096))
    [finding] = rig.findings("OllamaPromptRejected")
    assert (finding.severity, finding.model) == ("warning", MODEL)
    for fact in ("1 prompt ", "5,000", "4,096"):
        assert fact in finding.evidence


def test_replies_that_shift_the_context():
    rig = serving(lines.load(MODEL, 4096))
    rig.log(lines.prompt(4096, 100, generated=3995))
    assert not rig.findings("OllamaContextShifted")

    rig.log(shifted(4096, task=2), shifted(4096, task=3))
    [finding] = rig.findings("OllamaContextShifted")
    assert (finding.severity, finding.model) == ("warning", MODEL)
    assert "2 context shifts" in finding.evidence and "4,096" in finding.evidence


def test_a_prompt_over_nine_tenths_of_the_context():
    rig = serving(lines.load(MODEL, 5120), 5120)
    rig.log(lines.prompt(5120, 4608))
    assert not rig.findings("OllamaContextNearlyFull")

    rig.log(lines.prompt(5120, 4609, task=2))
    [finding] = rig.findings("OllamaContextNearlyFull")
    assert (finding.severity, finding.model) == ("warning", MODEL)
    for fact in ("1 prompt ", "4,609", "5,120"):
        assert fact in finding.evidence


def test_a_cache_over_a_tenth_larger_than_its_settings_explain():
    assert not serving(with_cache_of(563)).findings("OllamaKVCacheLargerThanExpected")

    [finding] = serving(with_cache_of(564)).findings("OllamaKVCacheLargerThanExpected")
    assert (finding.severity, finding.model) == ("warning", MODEL)
    assert "564 MiB" in finding.evidence and "512 MiB" in finding.evidence


CLAMPED = lines.go("requested context size too large for model", "num_ctx=131073 n_ctx_train=131072", "WARN")


def test_a_context_above_the_trained_length():
    assert not serving(lines.load(MODEL, 131072), 131072).findings("OllamaContextClamped")

    [finding] = serving([CLAMPED, *lines.load(MODEL, 131072)], 131072).findings("OllamaContextClamped")
    assert (finding.severity, finding.model) == ("info", MODEL)
    assert "131,073" in finding.evidence and "131,072" in finding.evidence


ONE_SLOT = lines.go(
    "model architecture does not currently support parallel requests", "architecture=qwen35", "WARN"
)


def test_a_model_that_gets_one_slot_of_several():
    assert not serving(lines.load(MODEL, 4096)).findings("OllamaParallelForced")
    assert not serving(lines.load(MODEL, 4096, slots=4), OLLAMA_NUM_PARALLEL=4).findings(
        "OllamaParallelForced"
    )

    rig = serving([ONE_SLOT, *lines.load(MODEL, 4096)], OLLAMA_NUM_PARALLEL=4)
    [finding] = rig.findings("OllamaParallelForced")
    assert (finding.severity, finding.model) == ("info", MODEL)
    assert "one slot" in finding.evidence


@pytest.mark.parametrize(
    ("name", "warning"),
    [("OllamaContextClamped", CLAMPED), ("OllamaParallelForced", ONE_SLOT)],
    ids=["context", "slots"],
)
def test_in_a_saved_log_an_adjustment_belongs_to_the_next_load_alone(name, warning):
    before, after = lines.load("before", 4096, port=40002), lines.load("after", 4096, port=40003)
    [finding] = saved(lines.start(), before, warning, lines.load(MODEL, 131072), after).findings(name)
    assert finding.model == lines.blob(MODEL)
