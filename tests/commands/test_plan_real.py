"""`plan` against what a real Ollama then allocates."""

import json
import re

import pytest

from ollama_exporter.records.units import MIB
from tests.support.exporter import run
from tests.support.ollama import real_ollama


@pytest.mark.parametrize(
    ("flash_attention", "applied"), [({}, "f16"), ({"OLLAMA_FLASH_ATTENTION": "1"}, "q8_0")]
)
def test_the_plan_is_what_ollama_allocates(tmp_path, flash_attention, applied):
    settings = {"OLLAMA_NUM_PARALLEL": "2", "OLLAMA_KV_CACHE_TYPE": "q8_0"} | flash_attention
    with real_ollama(tmp_path / "ollama", **settings) as ollama:
        ollama.create("llama", "llama3.1-8b")
        flags = (
            "plan",
            "llama",
            "--json",
            "--context=1000",
            "--kv-cache-type=q8_0",
            f"--ollama.url={ollama.url}",
        )
        from_environment = json.loads(run(*flags).stdout)
        from_log = json.loads(run(*flags, f"--logs.file={ollama.log}", "--no-collector.processes").stdout)
        assert not ollama.loaded()
        ollama.generate("llama", num_ctx=1000)
        logged = float(re.findall(r"KV buffer size = +([\d.]+) MiB", ollama.log.read_text())[-1])

    for plan in (from_environment, from_log):
        (row,) = plan["rows"]
        assert (plan["exact"], plan["assumed"], row["kv_cache_type"]) == (True, [], applied)
        assert row["kv_cache_bytes"] / MIB == pytest.approx(logged, abs=0.005)
