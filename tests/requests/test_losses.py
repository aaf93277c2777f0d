"""Each way to lose text, with its own evidence and remedy."""

import json
import re
import time

import pytest

from tests.requests.recordings import TRAFFIC, log, truth
from tests.support import lines
from tests.support.exporter import run
from tests.support.lines import go
from tests.support.rig import Rig, saved

A = "a:latest"
TOO_LONG = go("llm embedding error: the input length exceeds the context length")


def slot(task, text):
    return f"slot   operator(): id  0 | task {task} | {text}"


def test_embeddings_are_cut_to_the_batch_or_to_the_context():
    rig = saved(log("embeddings"))
    scrape = rig.scrape()
    cuts = {s.labels["model"]: s.value for s in scrape.select("embedding_truncations_total") if s.value}
    assert cuts == {"tiny-bert:latest": 3, "tiny-bert8k:latest": 2}
    last = scrape.select("embedding_truncation_last_timestamp_seconds")
    assert {s.labels["model"]: s.labels["limit"] for s in last} == {
        "tiny-bert:latest": "context",
        "tiny-bert8k:latest": "batch",
    }
    assert not rig.findings("OllamaPromptRejected")
    [by_batch] = [f for f in rig.findings("OllamaPromptTruncated") if f.model == "tiny-bert8k:latest"]
    assert (
        "2 embedding inputs cut to the batch in this log, the longest 3,002 tokens at num_batch 2,048"
        in by_batch.evidence
    )


def test_an_embedding_that_is_not_sent_again_was_refused():
    error = "input (3002 tokens) is too large to process. increase the physical batch size "
    error += "(current batch size: 2048)"
    rig = saved(
        lines.load(A, 4096),
        slot(0, "new prompt, n_ctx_slot = 4096, n_keep = 0, task.n_tokens = 3002"),
        f"srv    send_error: task id = 0, error: {error}",
        slot(0, "stop processing: n_tokens = 0, truncated = 0"),
        lines.access("/api/embed", 400),
    )
    assert (rig.value("prompts_rejected_total"), rig.value("embedding_truncations_total")) == (1, 0)
    assert "num_batch" in rig.findings("OllamaPromptRejected")[0].fix


@pytest.mark.parametrize(
    ("answers", "cut", "refused"),
    [
        ([TOO_LONG, TOO_LONG, 200], 2, 0),
        ([TOO_LONG, 400], 0, 1),
        ([TOO_LONG, TOO_LONG, 400, 200], 0, 1),
        ([TOO_LONG, TOO_LONG, 400, 400, TOO_LONG, 200], 1, 2),
    ],
)
def test_before_0_30_the_access_line_tells_a_cut_embedding_from_a_refused_one(answers, cut, refused):
    rig = saved(
        lines.start("0.24.0"), [a if a == TOO_LONG else lines.access("/api/embed", a) for a in answers]
    )
    assert (rig.value("embedding_truncations_total"), rig.value("prompts_rejected_total")) == (cut, refused)


def test_a_reply_stopped_by_the_end_of_the_context():
    rig = saved(log("reply-stopped"))
    assert [(f.name, f.model) for f in rig.findings()] == [("OllamaReplyTruncated", "tiny-vis:latest")]
    # It needed more than the 4,096 tokens that it got.
    assert [rig.value("request_context_tokens_bucket", le=le) for le in ("4096.0", "8192.0")] == [0, 1]


def test_a_context_shift_is_no_stopped_reply():
    rig = saved(
        lines.load(A, 512),
        slot(0, "new prompt, n_ctx_slot = 512, n_keep = 4, task.n_tokens = 500"),
        slot(0, "slot context shift, n_keep = 5, n_left = 506, n_discard = 253"),
        slot(0, "stop processing: n_tokens = 300, truncated = 1"),
    )
    assert (rig.value("context_shifts_total"), rig.value("reply_truncations_total")) == (1, 0)
    assert rig.value("generated_tokens_total") == 54


def test_an_abandoned_stream_counts_its_tokens():
    rig = saved(
        lines.load(A, 4096),
        slot(0, "new prompt, n_ctx_slot = 4096, n_keep = 4, task.n_tokens = 1000"),
        slot(0, "cached n_tokens = 400, memory_seq_rm [400, end)"),
        slot(0, "cached n_tokens = 912, memory_seq_rm [912, end)"),
        slot(0, "stop processing: n_tokens = 1049, truncated = 0"),
    )
    names = ("prompt_tokens", "prompt_cached_tokens", "generated_tokens", "model_requests")
    assert [rig.value(f"{name}_total") for name in names] == [600, 400, 50, 1]


def test_a_refusal_that_only_the_access_log_shows_is_a_failed_request():
    report = json.loads(run("doctor", "--json", TRAFFIC / "refused-by-ollama.log.gz").stdout)
    assert (report["totals"]["failed_requests"], report["totals"]["prompts_rejected"]) == (1, 0)


@pytest.mark.parametrize(("name", "error"), [("one-client", 0.05), ("four-clients", 0.25), ("all-fit", 0)])
def test_dropped_history_is_inferred(name, error):
    rig, dropped = saved(log(name)), sum(row["lost"] == "history" for row in truth(name))
    assert rig.value("chat_truncations_inferred_total") == pytest.approx(dropped, rel=error)
    assert rig.value("chat_truncations_total") is None
    assert any("inferred" in f.evidence for f in rig.findings("OllamaPromptTruncated")) == bool(dropped)


def test_nothing_is_inferred_where_the_debug_log_counts_or_the_runner_logs_too_little():
    debug = saved([line.replace("OLLAMA_DEBUG:INFO", "OLLAMA_DEBUG:DEBUG") for line in log("one-client")])
    assert (debug.value("chat_truncations_inferred_total"), debug.value("chat_truncations_total")) == (
        None,
        0,
    )
    assert not any("inferred" in finding.evidence for finding in debug.findings())
    older = saved([line for line in log("one-client") if "lcp =" not in line and "checking sim" not in line])
    assert older.value("chat_truncations_inferred_total") is None


def chat(*turns):
    """Each turn is a prompt's length, and what it shares with the one before."""
    log = lines.load(A, 4096)
    for number, (tokens, shared) in enumerate(turns):
        log.append(slot(-1, f" - checking sim = 0.500 ({shared}/{tokens}) > 0.100"))
        log += lines.prompt(4096, tokens, task=9 * number)
    return saved(log).value("chat_truncations_inferred_total")


@pytest.mark.parametrize(
    ("last_turns", "inferred"),
    [
        pytest.param([(3700, 300)], 1, id="shortened"),
        pytest.param([(3700, 300), (3900, 3700)], 2, id="and then extended"),
        pytest.param([(400, 300)], 0, id="a new chat with the same system prompt"),
        pytest.param([(3950, 3000)], 0, id="the last message edited"),
        pytest.param([(3700, 5)], 0, id="an unrelated long prompt"),
    ],
)
def test_what_follows_a_chat_that_is_nearly_full(last_turns, inferred):
    assert chat((2000, 0), (3000, 2000), (3900, 3000), *last_turns) == inferred


def test_names_that_share_weights_are_not_blamed_one_by_one():
    findings = saved(log("shared-weights")).findings("OllamaPromptTruncated")
    assert len(findings) == 2
    for finding in findings:
        assert "base:latest" in finding.evidence
        assert "mybot:latest" in finding.evidence
        assert "does not say which" in finding.evidence


def test_the_longest_recent_cut_with_the_context_of_its_time():
    rig, now = Rig(), time.time()
    for context, prompt, ago in ((1024, 50_000, 4000), (2048, 9000, 600), (4096, 5000, 60)):
        rig.log(
            lines.load(A, context, when=now - ago), lines.cut(context, prompt, when=now - ago), live=False
        )
    rig.poll({A: 4096})
    names = ("prompt", "context", "needed_context")
    assert [rig.value(f"prompt_truncation_longest_{name}_tokens") for name in names] == [9000, 2048, 16384]


def test_who_sent_what_was_cut():
    def request(client, task, cut):
        return [*[lines.cut(4096, 9000)] * cut, *lines.prompt(4096, 2050, task), lines.access(client=client)]

    senders = [
        ("192.0.2.7", True),
        ("192.0.2.8", False),
        ("192.0.2.7", True),
        ("2001:db8::9", True),
        ("<b>", True),
    ]
    rig = saved(
        lines.load(A, 4096), *(request(client, 9 * n, cut) for n, (client, cut) in enumerate(senders))
    )
    assert "Sent by 192.0.2.7 (2) and 2001:db8::9 (1)." in rig.findings("OllamaPromptTruncated")[0].evidence
    assert "192.0.2" not in rig.scrape().text


def test_who_changed_the_context():
    def reload(context, client):
        return [
            *lines.load(A, context),
            lines.access(client="192.0.2.1", took="5ms"),
            lines.access(client=client, took="2s"),
        ]

    rig = saved(*(reload(*each) for each in [(4096, "192.0.2.7"), (8192, "192.0.2.8")] * 2))
    assert "192.0.2.8 (2) and 192.0.2.7 (1)" in rig.findings("OllamaModelReloading")[0].evidence


def test_when_the_runners_lines_stop_their_series_go_and_the_reason_is_given():
    rig = Rig()
    rig.log(lines.start(), lines.load(A, 4096), lines.prompt(4096, 100, task=0), lines.access())
    rig.poll({A: 4096})
    rig.log([lines.access(took="3ms")] * 20)  # These only renew the keep-alive.
    assert (rig.value("model_requests_total"), rig.value("exporter_source_up", source="requests")) == (
        1,
        None,
    )
    rig.log([lines.access()] * 5)
    scrape = rig.scrape()
    for name in (
        "model_requests_total",
        "prompt_tokens_total",
        "reply_truncations_total",
        "runner_prompt_cache_bytes",
    ):
        assert scrape.value(name) is None
    assert (
        scrape.value("exporter_source_up", source="requests"),
        scrape.value("prompt_truncations_total"),
    ) == (0, 0)
    rig.log(lines.prompt(4096, 100, task=9))
    assert rig.value("model_requests_total") == 2


def test_doctor_says_what_the_traffic_needs():
    path = TRAFFIC / "one-client.log.gz"
    usage = {each["model"]: each for each in json.loads(run("doctor", "--json", path).stdout)["usage"]}
    rows = [row for row in truth("one-client") if row["model"] == "writer:latest"]
    expected = {
        "requests": len(rows),
        "prompt_tokens": sum(row["kept"] for row in rows),
        "generated_tokens": sum(row["generated"] for row in rows),
        "prompts_cut": sum(row["lost"] == "prompt" for row in rows),
    }
    assert usage["writer:latest"].items() >= expected.items()
    longest = max(row["sent"] + row["generated"] for row in rows if row["lost"] == "prompt")
    assert usage["writer:latest"]["needed_tokens"]["max"] == pytest.approx(longest, abs=3)
    assert re.search(r"writer:latest +57 .*16,384", run("doctor", path).stdout)


@pytest.mark.parametrize(
    "task",
    [
        pytest.param([(2925, 1515), (3182, 2925), (3439, 3182)], id="an agent with a long system prompt"),
        pytest.param([(2825, 315), (3052, 2825)], id="a document and one more question"),
    ],
)
def test_new_chats_that_begin_long_have_lost_nothing(task):
    assert chat(*task * 4) == 0


@pytest.mark.parametrize("name", ["embedding-beside-404", "embedding-two-clients"])
def test_another_clients_answer_does_not_end_a_batch_of_embeddings(name):
    rig = saved(log(name))
    assert (rig.value("embedding_truncations_total"), rig.value("prompts_rejected_total")) == (3, 0)
    assert "Sent by 127.0.0.2" in rig.findings("OllamaPromptTruncated")[0].evidence


@pytest.mark.parametrize(
    ("version", "answers"),
    [
        ("0.24.0", [(404, "192.0.2.1"), (200, "192.0.2.7")]),
        ("0.32.5", [(499, "192.0.2.7"), (200, "192.0.2.1")]),
    ],
)
def test_a_cut_with_no_task_is_not_blamed_on_a_bystander(version, answers):
    access = [lines.access(code=code, client=client, took="20s") for code, client in answers]
    next_task = lines.prompt(4096, 2050, 0) if version == "0.32.5" else []
    rig = saved(
        lines.start(version), lines.load(A, 4096), lines.cut(4096, 9000), access[0], next_task, access[1]
    )
    evidence = rig.findings("OllamaPromptTruncated")[0].evidence
    assert ("192.0.2.7" in evidence, "192.0.2.1" in evidence) == (True, False)


@pytest.mark.parametrize(
    "traffic",
    [
        pytest.param([lines.access(took="2.4s")] * 9, id="cloud models and no runner"),
        pytest.param(
            [*lines.load(A, 4096), *lines.prompt(4096, 100, 0), *[lines.access(took="140ms")] * 9],
            id="slow keep-alive requests",
        ),
        pytest.param(
            lines.load(A, 4096)
            + [line for n in range(10) for line in lines.prompt(4096, 100, 9 * n)]
            + [lines.access()] * 10,
            id="ten answers at once",
        ),
    ],
)
def test_requests_without_lines_of_their_own_are_no_silence(traffic):
    assert saved(lines.start(), traffic).value("exporter_source_up", source="requests") is None
