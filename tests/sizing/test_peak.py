"""The total against the peak resident size of a real llama-server, once a chat has filled its context."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from gguf import GGUFReader

from ollama_exporter.records.price import Setup
from ollama_exporter.records.settings import Requested
from ollama_exporter.records.units import MIB
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.price import price
from tests.support.programs import PROGRAMS, ROOT, eventually, free_port, require, running

pytestmark = pytest.mark.slow

CONTEXT = 2048
TURN = 128  # tokens


def metadata(path):
    fields = GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("tokenizer.")}


def chat(url):
    """Each turn extends the last, as a chat's prompts do."""
    tokens = []
    while len(tokens) + TURN < CONTEXT:
        tokens += [100 + (len(tokens) + n) % 23 for n in range(TURN - 2)]
        request = {"prompt": tokens, "n_predict": 2, "return_tokens": True, "cache_prompt": True}
        tokens += httpx.post(f"{url}/completion", json=request, timeout=250).json()["tokens"]


@pytest.mark.parametrize("name", ["llama3.1-8b", "gemma3-4b", "qwen3.5-9b-hf"])
def test_the_total_bounds_the_real_peak(name, tmp_path):
    """LLAMA_SERVER names another build, and OLLAMA_VERSION the release whose rules it follows."""
    server = require(os.environ.get("LLAMA_SERVER", PROGRAMS / "llama.cpp/bin/llama-server"), "make programs")
    version = tuple(map(int, os.environ.get("OLLAMA_VERSION", "0.30.0").split(".")))
    path, port = tmp_path / "model.gguf", free_port()
    subprocess.run([sys.executable, ROOT / "tests/tools/make_gguf.py", name, path], check=True)
    priced = price(Setup(read_model(metadata(path)), version, Requested(), path.stat().st_size), CONTEXT)

    batch, url = priced.applied.batch, f"http://127.0.0.1:{port}"
    command = [server, "--model", path, "--port", port, "-c", CONTEXT, "-np", 1, "-b", batch, "-ub", batch]
    with running([*command, "--no-webui", "--offline", "-t", 1], tmp_path / "log") as process:
        eventually(lambda: httpx.get(f"{url}/health").is_success, timeout=60)
        chat(url)
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
    print(f"{name}: peak {peak // MIB} MiB, total {priced.total // MIB} MiB")
    assert peak <= priced.total <= 1.25 * peak + 200 * MIB
