"""Which model served each request, from the log alone."""

import re
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_exporter.tracker.requests.counts import RequestCounts
from tests.requests.recordings import log, truth
from tests.support import lines
from tests.support.lines import go
from tests.support.rig import Rig, saved

A, B = "a:latest", "b:latest"


def shares(monkeypatch, name, text):
    """The shares of the tokens that went to the right model, to another, or to none."""
    counted, add = [], RequestCounts.add

    def spy(counts, ended):
        ended.trail.count(lambda runner: counted.append((runner and runner.name, ended.request)))
        add(counts, ended)

    monkeypatch.setattr(RequestCounts, "add", spy)
    saved(text)
    models, tokens = defaultdict(set), Counter()
    for row in truth(name):
        models[row["kept"], row["generated"]].add(row["model"])
    for model, request in counted:
        if right := models[request.kept, request.generated]:
            tokens["right" if model in right else "wrong" if model else "unknown"] += (
                request.kept + request.generated
            )
    assert tokens.total() > 0.8 * sum(row["kept"] + row["generated"] for row in truth(name))
    return defaultdict(float, {verdict: count / tokens.total() for verdict, count in tokens.items()})


@pytest.mark.parametrize("older_runner", [False, True])
@pytest.mark.parametrize(("name", "least"), [("one-client", 1), ("all-fit", 1), ("four-clients", 0.95)])
def test_tokens_go_to_their_model(monkeypatch, name, least, older_runner):
    text = [
        line for line in log(name) if not (older_runner and re.search("lcp =|checking sim|skipping, ", line))
    ]
    found = shares(monkeypatch, name, text)
    assert (found["right"] >= least, found["wrong"]) == (True, 0)


@pytest.mark.parametrize("every", [500, 900, 1700])
@pytest.mark.parametrize(("name", "least"), [("one-client", 0.95), ("four-clients", 0.8)])
def test_a_trail_is_found_again_after_lost_lines(monkeypatch, name, least, every):
    text = [line for n, line in enumerate(log(name)) if n < 800 or n % every >= every // 30]
    found = shares(monkeypatch, name, text)
    assert found["right"] >= least
    assert found["wrong"] <= 0.02


@pytest.mark.parametrize("name", ["one-client", "four-clients"])
def test_each_cut_and_each_token_is_counted_once(name):
    scrape, rows = saved(log(name)).scrape(), truth(name)
    for loss, metric in (
        ("prompt", "prompt_truncations_total"),
        ("embedding", "embedding_truncations_total"),
    ):
        lost = Counter(row["model"] for row in rows if row["lost"] == loss)
        assert {s.labels["model"]: s.value for s in scrape.select(metric) if s.value} == lost
    assert scrape.value("model_requests_total") == len(rows)
    assert scrape.value("generated_tokens_total") == sum(row["generated"] for row in rows)
    given = scrape.value("prompt_tokens_total") + scrape.value("prompt_cached_tokens_total")
    assert given == sum(row["kept"] for row in rows)
    assert scrape.value("prompts_rejected_total") == 0


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 1400), st.integers(1, 60), st.booleans()), max_size=6))
def test_no_cut_is_lost_however_the_lines_are_dropped_or_repeated(damage):
    text = log("four-clients")[:2000]
    for start, length, repeat in damage:
        text[start : start + length] = text[start : start + length] * (2 * repeat)
    cuts = sum("truncating input prompt" in line for line in text)
    assert saved(text).value("prompt_truncations_total") == cuts


def named_load(name, **options):
    return [*lines.load(name, 4096, **options), go("template selection", f"model={name}")]


def test_a_runner_whose_load_is_not_in_the_log_is_not_taken_for_one_whose_load_is():
    own, others = lines.prompt(4096, 100, task=0), lines.prompt(4096, 3000, task=5000)
    scrape = saved(named_load(A), go("loaded runners", "count=2"), own, lines.access(), others).scrape()
    assert [scrape.value("prompt_tokens_total", model=model) for model in (A, "unknown")] == [100, 3000]


def test_the_debug_log_names_the_runner_of_a_cut():
    def request(name):
        weights = f"/models/blobs/{lines.blob(name)}"
        cut = go("truncating input prompt", "limit=4096 prompt=9000 keep=4 new=4096", "WARN")
        done = go("after processing request finished event", f"runner.model={weights}", "DEBUG")
        return [go("evaluating already loaded", f"model={weights}", "DEBUG"), cut, lines.access(), done]

    rig = Rig("0.24.0")
    rig.poll({A: 4096, B: 4096})
    rig.log(request(A), request(B), request(B))
    assert [rig.value("prompt_truncations_total", model=model) for model in (A, B)] == [1, 2]


def test_the_prompt_cache_is_its_own_runners():
    rig = Rig()
    rig.log([line for line in log("prompt-cache-two-models") if "terminated" not in line])
    runners = rig.tracker.snapshot(with_history=True).history.runners
    assert {r.name: r.prompt_cache for r in runners if r.prompt_cache} == {
        "tiny-b:latest": round(16.394 * 2**20)
    }


def test_requests_that_run_and_the_checkpoints_that_they_leave():
    def checkpoint(verb, tokens, size):
        figures = f"(pos_min = 0, pos_max = 9, n_tokens = {tokens}, size = {size}.000 MiB)"
        return f"slot create_check: id  0 | task 0 | {verb} {figures}"

    rig, request = Rig(), lines.prompt(4096, 100, task=0)
    rig.log(lines.load(A, 4096), request[0])
    rig.poll({A: 4096})
    assert (rig.value("model_requests_running"), rig.value("runner_checkpoint_bytes")) == (1, 0)
    rig.log(
        checkpoint("created context checkpoint 1 of 32", 10, 5),
        checkpoint("created context checkpoint 2 of 32", 20, 7),
    )
    rig.log(checkpoint("erasing old context checkpoint", 10, 5), request[1:])
    assert (rig.value("model_requests_running"), rig.value("runner_checkpoint_bytes")) == (0, 7 << 20)


def test_models_with_the_same_shape_and_traffic_are_told_apart_by_when_they_last_worked():
    scrape = saved(log("equal-models")).scrape()
    assert [scrape.value("model_requests_total", model=m) for m in ("twin:latest", "writer:latest")] == [4, 4]
    assert scrape.value("prompt_truncations_total", model="writer:latest") == 2


def test_a_model_that_is_loaded_anew_for_each_request():
    scrape = saved(log("keep-alive-0")).scrape()
    assert scrape.value("model_requests_total", model="writer:latest") == 6
    assert scrape.value("prompt_truncations_total", model="writer:latest") == 1


@pytest.mark.parametrize("start", [1500, 3000, 4500])
def test_a_log_that_begins_midway_blames_no_other_model(start):
    scrape = saved(log("one-client")[start:]).scrape()
    lost = Counter(row["model"] for row in truth("one-client") if row["lost"] == "prompt")
    served = Counter(row["model"] for row in truth("one-client"))
    for model in served:
        assert (scrape.value("prompt_truncations_total", model=model) or 0) <= lost[model]
        assert (scrape.value("model_requests_total", model=model) or 0) <= served[model]
