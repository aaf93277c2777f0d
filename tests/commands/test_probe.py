"""`probe` on real Ollama, and on a stand-in for what only 0.30 and later do."""

import json
import signal
import subprocess
import time
from datetime import datetime

import pytest

from tests.commands.test_plan import BLIND, LLAMA, host_flags
from tests.support.exporter import COMMAND, ENV, run
from tests.support.fake_ollama import fake_ollama
from tests.support.ollama import real_ollama

QUIET = {"num_thread": 1}


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A server with room for one model, so that every load evicts."""
    with real_ollama(tmp_path_factory.mktemp("probe") / "ollama", OLLAMA_MAX_LOADED_MODELS="1") as server:
        server.create("small", "gemma3-1b", parameters=QUIET | {"num_ctx": 384})
        server.create("alias", "gemma3-1b", parameters=QUIET)
        server.create("embedder", "all-minilm", parameters=QUIET)
        yield server


def state(ollama):
    """Each loaded model's context, and the minutes until it expires."""
    return {
        name: (
            m["context_length"],
            round((datetime.fromisoformat(m["expires_at"]).timestamp() - time.time()) / 60),
        )
        for name, m in ollama.loaded().items()
    }


def probe(server, *words):
    result = run("probe", *words, "--json", f"--ollama.url={server.url}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.startswith("This will reload")
    return json.loads(result.stdout)["rows"]


def test_measures_each_context_and_restores_an_evicted_model(crowded):
    crowded.post("/api/embed", model="embedder", input="hi", keep_alive="1h", options={"num_ctx": 200})
    rows = probe(crowded, "small", "--context=256", "--context=512")
    assert [(row["context"], row["kept_tokens"]) for row in rows] == [(256, 256), (512, 512)]
    for row in rows:
        assert row["short_prefill_tokens"] < row["long_prefill_tokens"] < row["sent_tokens"]
        assert 0.2 < row["resident_bytes"] / row["predicted_bytes"] < 2
        assert all(value > 0 for key, value in row.items() if key.endswith(("per_second", "seconds")))
    assert state(crowded) == {"embedder:latest": (200, 60)}
    assert '127.0.0.1 | POST     "/api/generate"' in crowded.log.read_text()
    assert '0.0.114.80 | POST     "/api/generate"' not in crowded.log.read_text()


def test_default_context_and_a_runner_loaded_for_ever_under_another_name(crowded):
    crowded.post("/api/generate", model="alias", keep_alive=-1, options={"num_ctx": 300})
    (row,) = probe(crowded, "small")
    assert (row["requested_context"], row["context"], row["kept_tokens"]) == (None, 384, 384)
    ((name, (context, minutes)),) = state(crowded).items()
    assert (name, context) == ("alias:latest", 300)
    assert minutes > 100 * 365 * 24 * 60


def test_an_embedding_model_is_probed_and_nothing_stays_loaded(crowded):
    for name in crowded.loaded():
        crowded.unload(name)
    result = run("probe", "embedder", "--context=128", f"--ollama.url={crowded.url}")
    assert result.returncode == 0, result.stdout
    assert "a longer prompt is cut to 12" in result.stdout
    assert not crowded.loaded()


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, "long prompt"), (signal.SIGTERM, "loading")])
def test_restores_after_a_signal(crowded, number, step):
    crowded.post("/api/generate", model="small", keep_alive="30m", options={"num_ctx": 300})
    command = [*COMMAND, "probe", "small", "--context=16k", f"--ollama.url={crowded.url}"]
    with subprocess.Popen(command, env=ENV, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert any(step.encode() in line for line in process.stderr)
        time.sleep(0.3)
        process.send_signal(number)
        assert any(b"back as it was" in line for line in process.stderr)
        process.send_signal(number)
        assert process.stderr.read() == b""
    assert process.returncode == 128 + number
    assert state(crowded) == {"small:latest": (300, 30)}


def test_an_older_engine_times_every_prompt(tmp_path):
    with real_ollama(tmp_path / "ollama", "0.12.10") as ollama:
        ollama.create("small", "gemma3-1b", parameters=QUIET)
        (row,) = probe(ollama, "small", "--context=256")
    assert row["kept_tokens"] == 256
    assert row["short_prefill_tokens_per_second"] > 0 < row["long_prefill_tokens_per_second"]


@pytest.fixture
def fake():
    """From 0.30.9 an overlong prompt is halved, or refused if `refuses` is set. A word is a token."""

    def generate(body):
        if body.get("keep_alive") == 0:
            server.loaded.clear()
            return 200, {}
        context, tokens = body["options"].get("num_ctx", 4096), len(body["prompt"].split())
        if context > 65536:
            return 500, {"error": "llama-server process has terminated: signal: killed"}
        server.load(body["model"], context)
        if tokens > context and server.refuses:
            return 400, {"error": "the prompt is longer than the context length"}
        kept = tokens if tokens <= context else context - (context - 5) // 2
        return 200, {"prompt_eval_count": kept, "prompt_eval_duration": kept * 10**7}

    with fake_ollama() as server:
        server.install(LLAMA)
        server.refuses = False
        server.faults["/api/generate"] = lambda call: call.reply(*generate(server.calls[-1][1]))
        yield server


@pytest.mark.parametrize(
    ("refuses", "kept", "long", "words"), [(False, 2051, 2051, "about half"), (True, 0, 3072, "is refused")]
)
def test_a_halved_or_refused_prompt_is_an_answer(fake, tmp_path, refuses, kept, long, words):
    fake.refuses = refuses
    flags = (LLAMA, "--context=4k", *BLIND, *host_flags(tmp_path, 16 << 30))
    (row,) = probe(fake, *flags)
    assert (row["context"], row["kept_tokens"], row["long_prefill_tokens"]) == (4096, kept, long)
    assert row["long_prefill_tokens_per_second"] == 100
    assert words in run("probe", *flags, f"--ollama.url={fake.url}").stdout
    timed = [body for _, body in fake.calls if body.get("prompt") and body["options"]["num_predict"] == 2]
    openings = [body["prompt"][:32] for body in timed]
    assert len(set(openings)) == len(openings) > 4


def test_a_context_that_does_not_fit_needs_force(fake, tmp_path):
    flags = ("probe", LLAMA, "--context=128k", "--context=4k", f"--ollama.url={fake.url}", *BLIND)
    refused = run(*flags, *host_flags(tmp_path, 16 << 30))
    assert refused.returncode == 2
    assert "128k does not fit" in refused.stderr
    assert "/api/generate" not in {path for path, *_ in fake.calls}

    forced = run(*flags, *host_flags(tmp_path, 16 << 30), "--force", "--json")
    failed, passed = json.loads(forced.stdout)["rows"]
    assert (forced.returncode, passed["kept_tokens"], fake.loaded) == (1, 2051, {})
    assert "signal: killed" in failed["error"]


def test_says_what_it_could_not_put_back(fake, tmp_path):
    fake.load(LLAMA, 131072, size=0)
    result = run(
        "probe", LLAMA, "--json", f"--ollama.url={fake.url}", *BLIND, *host_flags(tmp_path, 16 << 30)
    )
    assert (result.returncode, json.loads(result.stdout)["restored"]) == (1, False)
    assert f"could not put {LLAMA} back as it was: llama-server process has terminated" in result.stderr
