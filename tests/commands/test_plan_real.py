"""`plan` against what a real Ollama then allocates."""

import json
import re
from functools import partial

import pytest

import tests.support.ollama
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.units import MIB
from tests.support.exporter import run
from tests.support.ollama import real_ollama
from tests.support.planning import plan
from tests.support.registry import docker_registry, front, push
from tests.tools import make_gguf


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

    for answer in (from_environment, from_log):
        (row,) = answer["rows"]
        assert (answer["exact"], answer["assumed"], row["kv_cache_type"]) == (True, [], applied)
        assert row["kv_cache_bytes"] / MIB == pytest.approx(logged, abs=0.005)


def caches(answer):
    return [(row["context"], row["kv_cache_type"], row["kv_cache_bytes"]) for row in answer["rows"]]


def test_a_file_a_registry_and_an_installed_model_give_the_same_cache(ollama, tmp_path, monkeypatch):
    def without_layers(build):
        """No cache depends on their weights, and with them the files take gigabytes."""
        model = build()
        model.shapes = {name: shape for name, shape in model.shapes.items() if not name.startswith("blk.")}
        return model

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(tests.support.ollama, "gguf", lambda geometry: tmp_path / f"{geometry}.gguf")
    with docker_registry(tmp_path / "registry") as registry, front() as redirecting:
        redirecting.upstream = registry
        for geometry, build in make_gguf.MODELS.items():
            monkeypatch.setitem(make_gguf.MODELS, geometry, partial(without_layers, build))
            make_gguf.write(geometry, file := tmp_path / f"{geometry}.gguf")
            ollama.create(geometry, geometry, parameters={"num_ctx": 512})
            push(ollama, geometry, registry)
            for version in ("0.24.0", "0.40.16"):
                flags = (f"--ollama.version={version}", "--parallel=2", "--gpu=24GiB")
                installed = plan(geometry, *flags, server=ollama)
                with front(registry) as redirecting.storage:
                    url = registry if version == "0.24.0" else redirecting.url
                    pushed = plan(geometry, f"--registry.url={url}", *flags)
                assert caches(plan(file, *flags)) == caches(pushed) == caches(installed) != [], geometry
                assert pushed["configured_context"] == installed["configured_context"] == 512
                assert pushed["weights_bytes"] == pytest.approx(installed["weights_bytes"], abs=1024)
        with pytest.raises(UserError, match="answered 404"):
            plan("never-pushed", f"--registry.url={registry}")


def test_a_pair_that_fits_stays_loaded_and_one_too_many_evicts_the_model_named(tmp_path):
    geometries = {"llama:latest": "llama3.1-8b", "gemma:latest": "gemma3-1b", "qwen:latest": "qwen2.5-0.5b"}
    with real_ollama(tmp_path / "ollama", OLLAMA_NUM_PARALLEL="4", OLLAMA_MAX_LOADED_MODELS="2") as ollama:
        for name, geometry in geometries.items():
            ollama.create(name, geometry)
        flags = ("--json", "--context=1k", f"--ollama.url={ollama.url}", f"--logs.file={ollama.log}")
        *pair, third = geometries
        two, three = (json.loads(run("plan", *names, *flags).stdout) for names in (pair, geometries))
        assert (two["fits"], three["fits"], two["models"][0]["parallel"]) == (True, False, 4)

        for name in pair * 2:
            ollama.generate(name, num_ctx=1024)
        assert ollama.loaded().keys() == set(pair)
        assert sum(runner.memory_info().rss for runner in ollama.runners()) < two["total_bytes"]

        (eviction,) = three["evictions"]
        ollama.generate(third, num_ctx=1024)
        assert ollama.loaded().keys() == geometries.keys() - {eviction["evicted"]}
