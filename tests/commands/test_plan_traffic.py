"""`plan` with no model, which sizes a server from its log."""

import time

import pytest

from ollama_exporter.records.units import GIB
from tests.support import lines
from tests.support.fake_ollama import LLAMA, fake_ollama
from tests.support.planning import plan, plan_text
from tests.support.programs import DATA

MODEL = "llama:8b"


@pytest.fixture
def ask(tmp_path):
    """Plans a server whose one model has served prompts of these sizes, each with a reply of 8 tokens."""

    def ask(context, prompts, *words, version="0.32.5", run=plan):
        served = ([*lines.prompt(context, size, task), lines.access()] for task, size in enumerate(prompts))
        start = lines.start(version, when=time.time() - 60)
        (log := tmp_path / "server.log").write_text(lines.text(start, lines.load(MODEL, context), *served))
        with fake_ollama(version=version) as fake:
            info = LLAMA | {"llama.context_length": 262144}
            fake.install(MODEL, info=info, parameters=f"num_ctx {context}")
            fake.load(MODEL, context)
            return run(f"--logs.file={log}", *words, server=fake)

    return ask


def contexts(answer):
    return {each["model"]: each["settings"].get("num_ctx") for each in answer["prescription"]["actions"]}


def test_a_model_at_256k_whose_requests_never_pass_6k_is_told_what_it_would_free(ask):
    answer = ask(262144, range(100, 6001, 100))
    (model,) = answer["models"]
    assert (model["context"], model["requests"], model["needed_context"]) == (262144, 60, 8192)
    assert model["needed_tokens"]["max"] == 6008
    assert -35 * GIB < model["cost_bytes"] <= -31 * GIB
    assert contexts(answer) == {MODEL: 8192}
    assert answer["prescription"]["cost_bytes"] <= -31 * GIB
    assert "frees 34." in ask(262144, range(100, 6001, 100), run=plan_text)


def test_a_context_is_not_lowered_below_the_one_long_request(ask):
    answer = ask(131072, [3000] * 200 + [40_000])
    assert (answer["models"][0]["needed_context"], contexts(answer)) == (4096, {MODEL: 65536})
    assert "longest request, of 40,008 tokens" in answer["notes"][0]


def test_a_context_that_suits_the_traffic_is_left(ask):
    odd = ask(6144, [5000] * 40)
    assert (contexts(odd), odd["models"][0]["needed_context"], odd["models"][0]["cost_bytes"]) == (
        {},
        6144,
        0,
    )
    assert "no setting to change" in ask(8192, [5000] * 40, run=plan_text)


@pytest.mark.parametrize(
    ("prompts", "words", "version", "note"),
    [
        ([500] * 29, (), "0.32.5", "too little traffic"),
        ([], (), "0.32.5", "too little traffic"),
        ([500] * 40, ("--since=2200-01-01",), "0.32.5", "too little traffic"),
        ([], (), "0.24.0", "only from 0.30"),
    ],
)
def test_it_does_not_guess(ask, prompts, words, version, note):
    answer = ask(131072, prompts, *words, version=version)
    assert (answer["models"][0]["needed_context"], contexts(answer)) == (None, {})
    assert note in " ".join(answer["notes"])
    assert "no setting to change" not in ask(131072, prompts, *words, version=version, run=plan_text)


def test_a_server_whose_log_is_not_seen_says_so():
    with fake_ollama() as fake:
        fake.load(MODEL, 131072)
        answer = plan(server=fake)
    assert (answer["models"][0]["requests"], contexts(answer)) == (None, {})
    assert "--logs.file" in answer["notes"][-1]


def test_recorded_chats_that_lost_history_need_at_least_more():
    answer = plan(f"--logs.file={DATA / 'traffic/one-client.log.gz'}")
    sized = [each for each in answer["models"] if each["needed_context"]]
    assert len(sized) == 4
    for model in sized:
        assert model["lower_bound"]
        assert contexts(answer)[model["model"]] >= model["needed_context"] > model["context"]
