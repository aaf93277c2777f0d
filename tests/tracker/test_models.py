"""Loaded models in states that cannot be brought about here: on 0.30+, on GPUs, stuck or swapping."""

import time

import pytest

from ollama_exporter.records.readings import Gpu
from ollama_exporter.records.units import GIB, MIB
from tests.support import lines
from tests.support.fake_ollama import LLAMA
from tests.support.lines import go
from tests.support.rig import Rig, runner, saved

A, B = "llama3.1:8b", "b:latest"


def names(rig):
    return [finding.name for finding in rig.findings()]


def started(version="0.32.5", **options):
    rig = Rig(version)
    rig.log(lines.start(version, **options))
    return rig


def test_a_healthy_server_has_no_finding():
    rig = started()
    rig.log(lines.load(A, 4096), lines.prompt(4096, 100), lines.access())
    rig.poll({A: 4096}, [runner(A, 4096)])
    assert names(rig) == []


@pytest.mark.parametrize(
    ("version", "variable", "num_ctx", "source", "tokens"),
    [
        ("0.32.5", 0, None, "default", 4096),
        ("0.32.5", 4096, None, "server", 4096),
        ("0.12.10", 4096, None, "default", 4096),
        ("0.32.5", 8192, 2048, "modelfile", 2048),
        ("0.32.5", 262144, None, "server", 131072),
    ],
)
def test_who_chose_the_context(version, variable, num_ctx, source, tokens):
    rig = started(version, OLLAMA_CONTEXT_LENGTH=variable)
    rig.install(A, num_ctx=num_ctx)
    rig.poll({A: tokens})
    assert rig.value("model_context_configured_tokens", source=source) == tokens
    assert names(rig) == []
    rig.poll({A: 1024})
    assert names(rig) == ["OllamaContextOverridden"]


def test_with_no_settings_seen_the_configured_context_is_unknown_and_the_cache_inexact():
    rig = Rig()
    rig.poll({A: 4096})
    assert rig.value("model_context_configured_tokens") is None
    assert (rig.value("model_kv_cache_expected_bytes"), rig.value("model_kv_cache_exact")) == (512 * MIB, 0)


def test_the_api_of_0_12_gives_a_context_that_was_not_applied():
    rig = Rig("0.12.10")
    rig.install(A, info=LLAMA | {"llama.context_length": 1024})
    rig.poll({A: 4096})
    assert rig.value("model_context_tokens") == 1024


def test_the_load_outranks_the_servers_settings():
    rig = started(OLLAMA_NUM_PARALLEL=4, OLLAMA_KV_CACHE_TYPE="q8_0")
    rig.poll({A: 4096})
    assert rig.value("model_kv_cache_expected_bytes") == 4 * 272 * MIB
    rig.poll({A: 4096}, [runner(A, 4096)])
    rig.log(lines.load(A, 4096))
    rig.poll({A: 4096}, [runner(A, 4096)])
    assert rig.value("model_kv_cache_expected_bytes") == 512 * MIB
    assert (
        rig.value("model_parallel_forced")
        == rig.value("model_kv_cache_quantization_ignored", requested="q8_0")
        == 1
    )
    assert (
        "q8_0 would save 240 MiB of 512 MiB" in rig.findings("OllamaKVCacheQuantizationIgnored")[0].evidence
    )


def test_a_model_that_cannot_be_sized_gets_no_number():
    rig = started()
    rig.install(A, info={"general.architecture": "novel", "novel.context_length": 8192})
    rig.poll({A: 4096})
    assert rig.value("model_context_tokens") == 4096
    assert rig.value("model_kv_cache_expected_bytes") is rig.value("model_context_fit_tokens") is None


def test_the_finding_for_cut_prompts():
    rig = started()
    rig.log(lines.load(A, 4096), [lines.cut(4096, 9928 - n) for n in range(14)])
    rig.poll({A: 4096}, [runner(A, 4096)])
    (finding,) = rig.findings()
    assert finding.evidence.startswith(
        "llama3.1:8b: 14 prompts cut in the last hour, the longest 9,928 tokens at context 4,096. "
        "16,384 would hold it, costs 1."
    )
    assert finding.evidence.endswith("GiB more and fits.")
    assert "PARAMETER num_ctx 16384" in finding.fix


def test_a_fit_counts_what_the_model_would_free():
    rig = started()
    rig.memory = rig.memory._replace(available=2 * GIB)
    rig.poll({A: 4096}, [runner(A, 4096, resident=6 * GIB, anonymous=6 * GIB)])
    scrape = rig.scrape()
    fit = scrape.value("model_context_fit_tokens")
    assert scrape.value("model_projected_bytes", context="8192") < 7 * GIB
    assert scrape.value("model_projected_bytes", context="32768") > 7 * GIB
    assert 8192 <= fit < 32768

    mapped = runner(B, 4096, pid=601, resident=2 * GIB, anonymous=0)
    rig.poll({A: 4096, B: 4096}, [runner(A, 4096, resident=6 * GIB, anonymous=6 * GIB), mapped])
    assert rig.value("model_context_fit_tokens", model=A) < fit


def test_with_a_gpu_a_fit_is_one_without_spilling():
    rig = started(gpu=True)
    rig.log(lines.load(A, 4096, device="CUDA0"))
    gpu = Gpu("nvidia0", 16 * GIB, 14 * GIB, {600: 6 * GIB}, "GPU-1")
    rig.poll({A: 4096}, [runner(A, 4096)], gpus=(gpu,), vram=5 * GIB)
    scrape = rig.scrape()
    assert 8192 <= scrape.value("model_context_fit_tokens") < 32768
    assert scrape.value("runner_gpu_memory_bytes", gpu="nvidia0") == 6 * GIB
    assert scrape.value("model_gpu_ratio") == scrape.value("server_gpus") == 1

    rig.poll({A: 4096}, [runner(A, 4096)], vram=5 * GIB)
    assert 32768 < rig.value("model_context_fit_tokens") < 131072
    assert rig.value("gpu_memory_total_bytes", gpu="cuda0") == 16 * GIB


@pytest.mark.parametrize(
    ("on_gpu", "on_host", "ratio", "findings"),
    [(1500, 450, 1, []), (6000, 4000, 0.6, ["OllamaGPUSpill"]), (0, 1900, 0, ["OllamaGPULost"])],
)
def test_placement_comes_from_the_buffers_not_the_layer_count(on_gpu, on_host, ratio, findings):
    rig = started(gpu=True)
    start, *_, finished = lines.load(A, 4096)
    buffers = [
        f"load_tensors: {d} model buffer size = {s}.00 MiB"
        for d, s in (("CUDA0", on_gpu), ("CPU_Mapped", on_host))
    ]
    rig.log(start, "load_tensors: offloaded 29/29 layers to GPU", buffers, finished)
    rig.poll({A: 4096})
    assert (rig.value("model_gpu_ratio"), names(rig)) == (ratio, findings)


def test_a_gpu_is_lost_when_an_earlier_start_or_the_host_has_one():
    rig = started(gpu=True)
    rig.poll()
    assert rig.value("server_gpu_lost") == 0
    rig.log(lines.start())
    assert rig.value("server_gpu_lost") == 1
    rig.log(lines.start(CUDA_VISIBLE_DEVICES=-1))
    assert rig.value("server_gpu_lost") == 0

    rig = started()
    rig.poll(gpus=(Gpu("amd0", GIB, 0, integrated=True),))
    assert rig.value("server_gpu_lost") == 0
    rig.poll(gpus=(Gpu("amd0", 16 * GIB, 0),))
    assert names(rig) == ["OllamaGPULost"]


def test_a_runner_is_stuck_only_while_nothing_finishes():
    rig = started()
    rig.poll({A: 4096}, [runner(A, 4096)], expires=time.time() - 3600)
    assert names(rig) == ["OllamaRunnerStuck"]
    rig.log(lines.access("/api/ps"))
    assert rig.value("runner_stuck") == 1
    rig.log(lines.access("/api/chat"))
    assert rig.value("runner_stuck") == 0


def test_a_runner_that_outstays_its_unload_is_orphaned_but_one_that_is_loading_is_not():
    rig = started()
    runners = [runner(A, 4096), runner(B, 4096, pid=601, port=2)]
    rig.log(lines.loading(B, 4096, port=2))
    rig.poll({A: 4096}, runners)
    rig.poll({}, runners)
    assert rig.value("runners_orphaned") == 0
    rig.poll({}, runners, later=100)
    assert [finding.change.commands for finding in rig.findings()] == ["sudo kill 600"]


def test_swapped_is_not_thrashing():
    rig = started()
    rig.poll({A: 4096}, [runner(A, 4096, swap=GIB)])
    rig.poll({A: 4096}, [runner(A, 4096, swap=GIB, major_faults=50)], later=10)
    assert names(rig) == ["OllamaRunnerSwapping"]
    rig.poll({A: 4096}, [runner(A, 4096, swap=GIB, major_faults=50_000)], later=20)
    assert names(rig) == ["OllamaRunnerThrashing"]


def test_a_prompt_cache_that_can_exceed_memory_gets_a_safe_ceiling():
    rig = started()
    rig.memory = rig.memory._replace(available=3 * GIB)
    rig.log(lines.load(A, 4096))
    rig.poll({A: 4096})
    assert not rig.findings("OllamaPromptCacheCanExceedMemory")
    rig.log("srv        update:  - cache state: 9 prompts, 3072.000 MiB (limits: 8192.000 MiB)")
    rig.log(lines.prompt(4096, 100))
    assert "LLAMA_ARG_CACHE_RAM=5120" in rig.findings("OllamaPromptCacheCanExceedMemory")[0].fix


def test_a_context_that_ollama_lowered_itself_was_not_overridden():
    rig = started(OLLAMA_CONTEXT_LENGTH=32768)
    rig.log(go("llama-server load failed; reducing automatic context and retrying once"), lines.load(A, 4096))
    rig.poll({A: 4096})
    assert names(rig) == ["OllamaContextReduced"]


def test_a_model_created_anew_while_loaded_was_not_overridden():
    rig = started()
    rig.install(A, num_ctx=16384)
    rig.poll({A: 4096}, digest="that of the old Modelfile")
    assert names(rig) == []


def test_a_runner_that_was_never_listed_is_judged_by_its_age():
    rig = started()
    runners = [runner(A, 4096, age=3600), runner(B, 4096, pid=601, age=1)]
    rig.poll({}, runners)
    assert rig.tracker.is_unsettled()
    rig.poll({}, runners, later=3)
    assert [orphan.pid for orphan in rig.tracker.snapshot().orphans] == [600]


@pytest.mark.parametrize(
    ("context", "fix"), [(32768, "OLLAMA_CONTEXT_LENGTH=65536"), (2048, '"num_ctx": 4096')]
)
def test_the_servers_context_is_the_fix_only_where_it_applied(context, fix):
    rig = saved(
        lines.start(OLLAMA_CONTEXT_LENGTH=32768), lines.load(A, context), lines.cut(context, context + 9)
    )
    assert fix in rig.findings("OllamaPromptTruncated")[0].change.commands


def test_gpu_overhead_is_not_room():
    rigs = [started(gpu=True, OLLAMA_GPU_OVERHEAD=overhead) for overhead in (0, 4 * GIB)]
    for rig in rigs:
        rig.poll()
    assert [rig.tracker.snapshot().room.size for rig in rigs] == [14 * GIB, 10 * GIB]
