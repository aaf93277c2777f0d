"""The daemon beside real Ollama."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.exporter import exporter
from tests.support.ollama import real_ollama
from tests.support.programs import eventually
from tests.support.prometheus import prometheus

LLAMA, GEMMA = "llama3.1:8b", "gemma:latest"


def watching(ollama, directory, interval="10s"):
    return exporter(
        directory, "--ollama.url", ollama.url, "--logs.file", ollama.log, "--poll.interval", interval
    )


def resident(process):
    return 1024 * int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@pytest.mark.parametrize("version", ["0.24.0", "0.12.10"])
@pytest.mark.parametrize(
    ("name", "geometry", "runner", "cache"),
    [(LLAMA, "llama3.1-8b", "llama.cpp", 536870912), (GEMMA, "gemma3-1b", "ollama", 38 << 20)],
)
def test_a_load_before_the_exporter_started(tmp_path, version, name, geometry, runner, cache):
    with real_ollama(tmp_path / "ollama", version) as ollama:
        ollama.create(name, geometry)
        ollama.generate(name, num_ctx=4096)
        with watching(ollama, tmp_path) as daemon:
            scrape = daemon.wait_for("model_kv_cache_allocated_bytes", cache, model=name, device="CPU")
            (process,) = ollama.runners()
            assert scrape.value("runner_resident_memory_bytes", model=name) == pytest.approx(
                resident(process), rel=0.02
            )
    assert scrape.value("model_kv_cache_expected_bytes", model=name) == cache
    assert scrape.value("model_context_tokens", model=name) == 4096
    assert scrape.value("model_context_allocated_tokens", model=name) == 4096
    assert scrape.value("model_context_configured_tokens", model=name, source="default") == 4096
    assert scrape.value("model_info", model=name, runner=runner, kv_cache_type="f16") == 1
    assert scrape.value("version_info", version=version) == 1
    assert scrape.value("model_loads_total") == 0


def test_a_cut_prompt_with_two_models_loaded_reaches_prometheus(ollama, tmp_path):
    ollama.create(LLAMA, "llama3.1-8b")
    ollama.create(GEMMA, "gemma3-1b")
    # No timed poll comes: the loads themselves must bring one about.
    with watching(ollama, tmp_path, "1h") as daemon, prometheus(tmp_path, daemon.url) as server:
        assert daemon.wait_for("model_loads_total", 0, model=GEMMA).value("model_loaded") is None
        ollama.generate(LLAMA, num_ctx=512)
        ollama.generate(GEMMA, num_ctx=256)
        assert daemon.wait_for("model_loaded", 2).value("prompt_truncations_total", model=GEMMA) == 0
        assert ollama.generate(GEMMA, "x" * 400, num_ctx=256)["prompt_eval_count"] == 256
        scrape = daemon.wait_for("prompt_truncations_total", 1, model=GEMMA)
        assert scrape.value("prompt_truncations_total") == 1
        assert scrape.value("prompt_dropped_tokens_total") == 401 - 256
        assert daemon.wait_for("api_requests_total", 3, path="/api/generate").value("api_requests_total") == 3
        eventually(lambda: server.query(f'ollama_prompt_truncations_total{{model="{GEMMA}"}} == 1'), 30)


def test_a_model_that_never_stays_loaded_is_still_named(ollama, tmp_path):
    ollama.create(LLAMA, "llama3.1-8b")
    ollama.create(GEMMA, "gemma3-1b")
    with watching(ollama, tmp_path) as daemon:
        options = {"num_ctx": 64, "num_predict": 1}
        ollama.post(
            "/api/generate", model=GEMMA, prompt="x" * 100, keep_alive=0, stream=False, options=options
        )
        assert (
            daemon.wait_for("prompt_truncations_total", 1, model=GEMMA).value(
                "model_loads_total", model=GEMMA
            )
            == 1
        )


def test_a_killed_runner_then_an_unload_then_a_stop(ollama, tmp_path):
    ollama.create(GEMMA, "gemma3-1b")
    with watching(ollama, tmp_path, "200ms") as daemon:
        ollama.generate(GEMMA, num_ctx=256)
        daemon.wait_for("runner_up", 1, model=GEMMA)
        ollama.runners()[0].kill()
        scrape = daemon.wait_for("runner_up", 0, model=GEMMA)
        assert GEMMA in ollama.loaded()
        assert not scrape.value("oom_kills_total", victim="ollama")
        assert scrape.value("runner_resident_memory_bytes") is None

        def left(scrape):
            return {
                s.name
                for s in scrape.samples
                if s.labels.get("model") == GEMMA and not s.name.endswith("_total")
            }

        ollama.generate(GEMMA, num_ctx=256)
        daemon.wait_for("runner_up", 1, model=GEMMA)
        ollama.unload(GEMMA)
        assert left(daemon.wait_for("model_loaded", None)) == {
            "ollama_model_disk_bytes",
            "ollama_runner_crash_last_timestamp_seconds",
        }

        ollama.generate(GEMMA, num_ctx=256)
        daemon.wait_for("model_loads_total", 3, model=GEMMA)
        os.killpg(ollama.process.pid, signal.SIGKILL)
        daemon.wait_for("up", 0)
        scrape = daemon.wait_for("server_resident_memory_bytes", None)
        assert left(scrape) == {"ollama_runner_crash_last_timestamp_seconds"}
        assert not [
            sample for sample in scrape.samples if sample.name.startswith(("ollama_server", "ollama_version"))
        ]
        assert scrape.value("model_loads_total", model=GEMMA) == 3


def test_a_runner_that_outlives_its_server_is_orphaned(ollama, tmp_path):
    ollama.create(GEMMA, "gemma3-1b")
    ollama.generate(GEMMA, num_ctx=256)
    with watching(ollama, tmp_path, "200ms") as daemon:
        daemon.wait_for("runner_up", 1)
        (runner,) = ollama.runners()
        ollama.process.kill()
        daemon.wait_for("runners_orphaned", 1)
        runner.kill()
        daemon.wait_for("runners_orphaned", 0)


def test_a_second_ollama_with_the_same_model_is_not_counted(ollama, tmp_path):
    with real_ollama(tmp_path / "second") as second:
        for server, context in ((second, 4096), (ollama, 256)):
            server.create(LLAMA, "llama3.1-8b")
            server.generate(LLAMA, num_ctx=context)
        with watching(ollama, tmp_path, "200ms") as daemon:
            scrape = daemon.wait_for("runner_up", 1)
            assert scrape.value("runner_resident_memory_bytes") == pytest.approx(
                resident(ollama.runners()[0]), rel=0.05
            )
            assert scrape.value("runners_orphaned") == 0
            os.killpg(ollama.process.pid, signal.SIGKILL)
            assert daemon.wait_for("server_resident_memory_bytes", None).value("runners_orphaned") == 0


def test_settings_that_ollama_does_not_apply(tmp_path):
    settings = {"OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_NUM_PARALLEL": "2", "OLLAMA_DEBUG": "1"}
    with real_ollama(tmp_path / "ollama", **settings) as ollama, watching(ollama, tmp_path) as daemon:
        ollama.create("small", "qwen2.5-0.5b", parameters={"num_ctx": 128})
        ollama.generate("small", num_ctx=40000)
        scrape = daemon.wait_for("model_context_requested_tokens", 40000)
        assert scrape.value("model_context_tokens") == scrape.value("model_context_trained_tokens") == 32768
        assert scrape.value("model_context_configured_tokens", source="modelfile") == 128
        assert scrape.value("model_parallel_slots") == 2
        assert scrape.value("model_kv_cache_quantization_ignored", requested="q8_0") == 1
        assert scrape.value("model_kv_cache_expected_bytes") == scrape.value("model_kv_cache_allocated_bytes")

        chat = [{"role": role, "content": "x" * 60} for role in ("user", "assistant") * 3 + ("user",)]
        ollama.post(
            "/api/chat",
            model="small",
            messages=chat,
            stream=False,
            options={"num_predict": 70, "num_thread": 1},
        )
        daemon.wait_for("chat_truncations_total", 1, model="small:latest")
        eventually(lambda: daemon.scrape().value("context_shifts_total", model="small:latest"))
        assert daemon.scrape().value("model_context_changes_total") == 1


def test_two_models_requested_at_once(ollama, tmp_path):
    models = {GEMMA: "gemma3-1b", "larger:latest": "gemma3-4b"}
    for name, geometry in models.items():
        ollama.create(name, geometry)
    with watching(ollama, tmp_path) as daemon:
        with ThreadPoolExecutor() as pool:
            list(pool.map(ollama.generate, models))
        daemon.wait_for("model_load_duration_seconds_count", 2)
        scrape = daemon.wait_for("model_kv_cache_allocated_bytes", (38 + 254) << 20)
        assert [scrape.value("model_loads_total", model=name) for name in (*models, "unknown")] == [1, 1, 0]
