"""0.30+: a real llama-server, as the child of a stand-in for `ollama serve`."""

import shutil
import sys

import httpx
import psutil
import pytest

from tests.support import lines
from tests.support.exporter import ENV, exporter
from tests.support.ollama import gguf
from tests.support.programs import PROGRAMS, ROOT, eventually, free_port, require, running

MODEL = "llama3.1:8b"
SERVER = f"""
import subprocess, sys
from tests.support.fake_ollama import FakeOllama
api = FakeOllama(port=int(sys.argv[1]))
api.load({MODEL!r}, 512)
subprocess.Popen(sys.argv[2:])
api.serve_forever()
"""


def test_its_process_and_its_log(tmp_path):
    binary = require(PROGRAMS / "llama.cpp/bin/llama-server", "make programs")
    weights = tmp_path / "blobs" / lines.blob(MODEL)
    weights.parent.mkdir()
    shutil.copy(gguf("llama3.1-8b"), weights)
    (tmp_path / "ollama").symlink_to(sys._base_executable)
    (tmp_path / "serve").write_text(SERVER)

    def runner(port):
        flags = "--host 127.0.0.1 --no-webui --offline -c 1024 -np 2 --log-verbosity 4 --no-log-prefix"
        flags += " --no-log-timestamps --flash-attn auto -b 512 -ub 512 -t 1"
        flags += " --cache-type-k q8_0 --cache-type-v q8_0"
        return [str(binary), "--model", str(weights), "--port", str(port), *flags.split()]

    log, api_port, port = tmp_path / "server.log", free_port(), free_port()
    lines.append(log, lines.start(), lines.go("starting llama-server", f'cmd="{" ".join(runner(port))}"'))
    env = ENV | {"PYTHONPATH": ":".join([str(ROOT), *sys.path])}
    with (
        running(
            [tmp_path / "ollama", "serve", api_port, *runner(port)], log, cwd=tmp_path, env=env
        ) as server,
        running(runner(free_port()), tmp_path / "foreign.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as llama_server,
    ):
        eventually(lambda: llama_server.get("/health").is_success, 60)
        lines.append(log, lines.go("llama-server started in 1.00 seconds"))
        with exporter(tmp_path, f"--ollama.url=127.0.0.1:{api_port}", "--logs.file", log) as daemon:
            scrape = daemon.wait_for("model_kv_cache_allocated_bytes", 68 << 20, model=MODEL)
            (child,) = psutil.Process(server.pid).children()
            assert scrape.value("runner_resident_memory_bytes") == pytest.approx(
                child.memory_info().rss, rel=0.02
            )
            assert scrape.value("model_kv_cache_expected_bytes") == 68 << 20
            assert scrape.value("model_info", runner="llama-server", kv_cache_type="q8_0") == 1
            assert scrape.value("runner_prompt_cache_limit_bytes") == 8 << 30
            assert scrape.value("runners_orphaned") == 0

            timings = llama_server.post("/completion", json={"prompt": "x" * 40, "n_predict": 5}).json()[
                "timings"
            ]
            assert llama_server.post("/completion", json={"prompt": "y" * 900}).status_code == 400
            scrape = daemon.wait_for("prompts_rejected_total", 1, model=MODEL)
            assert scrape.value("prompt_tokens_total", model=MODEL) == timings["prompt_n"]
            assert scrape.value("generated_tokens_total", model=MODEL) == timings["predicted_n"]
            assert scrape.value("prefill_seconds_total") == pytest.approx(
                timings["prompt_ms"] / 1000, abs=1e-4
            )
