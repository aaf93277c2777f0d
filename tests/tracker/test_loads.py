import pytest

from ollama_exporter.records.snapshot import Count
from ollama_exporter.records.units import GIB, MIB
from tests.support import lines
from tests.support.lines import go
from tests.support.rig import Rig, runner, saved

A, B = "a:latest", "b:latest"


def summary(load):
    return load.facts.context, load.facts.parallel, round(sum(load.cache.values()) / MIB, 1)


@pytest.mark.parametrize(
    ("name", "loads"),
    [
        ("0.5.12-requests", [(128, 4, 64), (2048, 4, 1024), (128, 4, 6), (2048, 4, 96)]),
        ("0.9.6-requests", [(128, 2, 32), (2048, 2, 512), (128, 2, 0), (2048, 2, 0)]),
        ("0.12.10-two-models", [(1024, 1, 26), (1024, 1, 128), (1024, 1, 12)]),
        ("0.24.0-requests", [(128, 1, 32), (2048, 1, 256), (128, 1, 6.5), (2048, 1, 30)]),
        ("0.24.0-requests-debug", [(128, 1, 32), (2048, 1, 256), (128, 1, 6.5), (2048, 1, 30)]),
        ("0.32.5-two-models", [(256, 1, 32), (512, 1, 68), (300, 1, 64), (4096, 1, 512), (8192, 1, 392)]),
    ],
)
def test_recorded_loads(name, loads):
    rig = saved(lines.recording(name).splitlines())
    assert [summary(load) for load in rig.tracker.snapshot(with_history=True).history.runners] == loads
    assert rig.value("model_loads_total") == rig.value("model_load_duration_seconds_count") == len(loads)


@pytest.mark.parametrize(
    ("name", "failures", "loads"),
    [
        ("0.5.12-insufficient-memory", {"host_memory": 1}, 0),
        ("0.24.0-insufficient-memory", {"host_memory": 2}, 0),
        ("0.9.6-runner-crash", {"other": 4}, 7),
        ("0.32.5-q8_0-flash-attention-off", {"cache_type": 1}, 1),
        ("0.32.5-runner-killed", {"killed": 1}, 8),
        ("0.32.5-terminated-line", {}, 6),
    ],
)
def test_recorded_failures_count_once_and_none_is_an_oom_kill(name, failures, loads):
    rig = saved(lines.recording(name).splitlines())
    assert rig.tracker.snapshot().load_failures == failures
    assert rig.value("model_loads_total") == loads
    assert rig.value("oom_kills_total") == 0


def test_a_refusal_with_nothing_loaded_evicts_nothing():
    rig = saved(
        lines.start("0.12.10"),
        go("starting runner", f'cmd="ollama runner --model /{lines.blob(A)} --port 1"'),
        go("model requires more memory than is currently available, evicting a model to make space"),
        go("model is too large for system memory", "requireFull=false"),
    )
    assert rig.value("model_load_failures_total", reason="host_memory") == 1
    assert rig.value("model_loads_total") == rig.value("model_evictions_total") == 0


def test_a_failed_trial_allocation_may_be_followed_by_a_good_load():
    trial = "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9.00 MiB on device 0: cudaMalloc failed"
    *loading, finished = lines.load(A, 4096)
    assert saved(loading, trial, finished).value("model_load_failures_total") == 0
    failed = saved(loading, trial, go("Load failed", 'error="exit status 2"'))
    assert failed.value("model_load_failures_total", reason="gpu_memory") == 1


def test_a_draft_context_is_neither_a_load_nor_part_of_the_cache():
    *loading, finished = lines.load(A, 4096)
    draft = ["llama_context: n_ctx = 4096", "llama_kv_cache:   CPU KV buffer size =   16.00 MiB"]
    (load,) = saved(loading, draft, finished).tracker.snapshot(with_history=True).history.runners
    assert summary(load) == (4096, 1, 512)


def test_loads_whose_first_lines_are_missing_are_listed():
    extract = [*lines.loading(A, 4096)[1:], *lines.loading(A, 8192)[1:]]
    assert [summary(load) for load in saved(extract).tracker.snapshot(with_history=True).history.runners] == [
        (4096, None, 512),
        (8192, None, 1024),
    ]


def test_a_load_is_counted_for_its_model_once_a_poll_names_it():
    rig = Rig()
    rig.install(A)
    rig.poll()
    assert rig.value("model_loads_total", model=A) == 0
    rig.log(lines.load(A, 4096), lines.cut(4096, 9000))
    assert rig.value("model_loads_total") == 0
    rig.poll({A: 4096})
    assert rig.value("model_loads_total", model=A) == rig.value("prompt_truncations_total", model=A) == 1


def test_a_model_that_came_and_went_between_polls_is_named_by_its_weights_and_context():
    rig = Rig()
    rig.install(A, "shared")
    rig.install(B, "shared", num_ctx=8192)
    rig.poll()
    rig.log(lines.load("shared", 8192))
    rig.poll()
    assert (rig.value("model_loads_total", model=A), rig.value("model_loads_total", model=B)) == (0, 1)


def test_context_changes():
    rig = Rig()
    for context in (4096, 4096, 8192, 4096, 8192):
        rig.log(lines.load(A, context))
        rig.poll({A: context})
    assert rig.value("model_context_changes_total", model=A) == 3
    (finding,) = rig.findings("OllamaModelReloading")
    assert "loaded 5 times in the last hour, which took 7.5 s" in finding.evidence


def test_the_backlog_teaches_but_does_not_count():
    rig = Rig()
    rig.tracker.set_replaying("log", True)
    rig.poll({A: 4096})
    rig.log(lines.start(), lines.load(A, 4096, when=1e9), lines.cut(4096, 9000, when=1e9), live=False)
    rig.tracker.set_replaying("log", False)
    assert rig.value("model_kv_cache_allocated_bytes", model=A) == 512 * MIB
    assert rig.value("prompt_truncation_last_timestamp_seconds", model=A) == 1e9
    assert not any(
        tally.counts.get(count) for tally in rig.tracker.snapshot().tallies.values() for count in Count
    )


def test_the_figures_of_an_earlier_load_are_not_shown_for_a_new_runner():
    rig = Rig()
    rig.log(lines.load(A, 4096, port=1))
    rig.poll({A: 4096}, [runner(A, 4096, port=1)])
    rig.poll({A: 8192}, [runner(A, 8192, pid=601, port=2)])
    assert rig.value("model_context_tokens") == 8192
    assert rig.value("model_kv_cache_allocated_bytes") is None
    rig.log(lines.load(A, 8192, port=2))
    rig.poll({A: 8192}, [runner(A, 8192, pid=601, port=2)])
    assert rig.value("model_kv_cache_allocated_bytes") == GIB
    assert rig.value("model_context_changes_total") == 1


def test_removed_models_keep_their_counters_up_to_a_bound():
    rig = Rig()
    for number in range(200):
        rig.infos.clear()
        rig.log(lines.load(f"m{number}:latest", 4096))
        rig.poll({f"m{number}:latest": 4096})
    assert len(rig.scrape().select("model_loads_total")) == 64 + len(["the installed one", "unknown"])
    assert rig.value("model_loads_total", model="m198:latest") == 1


def on_own_engine(weights, context, port):
    """0.24's engine: the scheduler registers the runner, and moves on, before it is ready."""
    request = f"{{Operation:commit Parallel:1 BatchSize:512 KvSize:{context} KvCacheType: GPULayers:[] X:1}}"
    return (
        go(
            "starting runner",
            f'cmd="ollama runner --ollama-engine --model /{lines.blob(weights)} --port {port}"',
        ),
        [
            go("load", f'request="{request}"').replace('"load"', "load"),
            go("kv cache", f'device=CPU size="{context // 8}.0 MiB"'),
            go("loaded runners", f"count={port}"),
        ],
    )


@pytest.mark.parametrize(
    ("end_of_a", "failures"),
    [
        (go("llama runner started in 2.00 seconds"), 0),
        (go("error loading llama server", 'error="exit status 2"'), 1),
    ],
)
def test_a_load_can_end_after_the_next_has_begun(end_of_a, failures):
    (start_a, rest_a), (start_b, rest_b) = on_own_engine(A, 1024, 1), on_own_engine(B, 2048, 2)
    rig = Rig("0.24.0")
    rig.install(A)
    rig.log(start_a, rest_a, start_b, end_of_a, rest_b, go("llama runner started in 3.00 seconds"))
    rig.poll({B: 2048} if failures else {A: 1024, B: 2048})
    scrape = rig.scrape()
    assert scrape.value("model_kv_cache_allocated_bytes", model=B) == 256 * MIB
    assert scrape.value("model_kv_cache_allocated_bytes", model=A) == (None if failures else 128 * MIB)
    assert [scrape.value("model_loads_total", model=model) for model in (A, B, "unknown")] == [1, 1, 0]
    assert scrape.value("model_load_failures_total") == failures
    assert scrape.value("model_load_duration_seconds_sum") == (3 if failures else 5)


@pytest.mark.parametrize("echoed", [True, False])
@pytest.mark.parametrize("with_buffers", [True, False])
def test_the_second_started_line_does_not_end_the_next_load(echoed, with_buffers):
    first, (start, *buffers, finished) = lines.load(A, 4096), lines.load(B, 8192)
    rig = saved(
        *(first, go("loaded runners", "count=1"), start, first[-1:] * echoed),
        *(buffers * with_buffers, finished, go("loaded runners", "count=2"), [finished] * echoed),
    )
    assert [summary(load)[2] for load in rig.tracker.snapshot(with_history=True).history.runners] == [
        512,
        1024 * with_buffers,
    ]
    assert rig.value("model_load_duration_seconds_count") == rig.value("model_loads_total") == 2


def test_names_that_share_weights_keep_their_own_cuts():
    rig = Rig()
    rig.install(A, "shared", num_ctx=256)
    rig.install(B, "shared", num_ctx=2048)
    rig.log(lines.load("shared", 256), lines.cut(256, 900), lines.load("shared", 2048), live=False)
    rig.poll({B: 2048})
    assert [finding.model for finding in rig.findings("OllamaPromptTruncated")] == [A]


CACHE = "llama_kv_cache: size =  64.00 MiB ({:6} cells,  26 layers,  {} seqs), K (f16):  32.00 MiB"
WINDOW = ["llama_kv_cache_iswa: creating     SWA KV cache, size = 1536 cells", CACHE.format(1536, "2/2")]


@pytest.mark.parametrize(
    ("log", "context"),
    [
        ([CACHE.format(8192, "2/2")], 8192),
        ([CACHE.format(8192, "2/2"), *WINDOW], 8192),
        (WINDOW, None),
        ([*lines.loading("a", 300), CACHE.format(512, "1/1")], 300),
    ],
)
def test_a_load_without_its_first_lines_takes_its_context_from_the_cells(log, context):
    [load] = saved(log).tracker.snapshot(with_history=True).history.runners
    assert load.context == context


def test_an_mlx_load_is_named_by_its_start_line():
    log = [lines.go("starting mlx runner subprocess", "model=a:4b port=1"), lines.go("mlx runner is ready")]
    [load] = saved(log).tracker.snapshot(with_history=True).history.runners
    assert load.name == "a:4b"


@pytest.mark.parametrize(
    ("probe", "on"), [("Flash Attention", False), ("Flash Attention over K/V rows", True)]
)
def test_only_flash_attention_itself_turns_it_off(probe, on):
    log = ["resolve: Flash Attention enabled", f"resolve: {probe} not supported, set to disabled"]
    [load] = saved(lines.loading("a", 4096), log).tracker.snapshot(with_history=True).history.runners
    assert load.facts.flash_attention is on
