"""Where a load's weights are, and what a saved log alone says of its price."""

import time

import pytest

from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sizing.price import changed, price
from tests.support import lines
from tests.support.rig import Rig, runner, saved

READY = lines.go("llama-server started in 1.50 seconds")


def load(*body, context=8192, free_ram=32, free_vram=15):
    room = [lines.go("system memory", f'total="64.0 GiB" free="{free_ram} GiB"')]
    room += [lines.go("gpu memory", f'id=GPU-1 library=CUDA free="{free_vram} GiB"')] * bool(free_vram)
    started = lines.loading("m", context)[0]
    return [*lines.start("0.33.0", gpu=bool(free_vram)), started, *room, *body]


def weights(layers, mapped, on_gpu):
    return [
        f"load_tensors: offloaded {layers} layers to GPU",
        f"load_tensors:   CPU_Mapped model buffer size = {mapped:8.2f} MiB",
        f"load_tensors:        CUDA0 model buffer size = {on_gpu:8.2f} MiB",
    ]


def cache(size, device="CUDA0", kind="KV"):
    return f"llama_kv_cache: {device:>10} {kind} buffer size = {size:8.2f} MiB"


def last(*parts):
    return saved(*parts).tracker.snapshot(with_history=True).history.runners[-1]


FILE = "print_info: file size   = 10.00 GiB (4.85 BPW) "
OVERFLOW = "common_params_fit_impl:   - CUDA0 (A card): 41 layers (12 overflowing),   7000 MiB used"


@pytest.mark.parametrize(
    ("body", "on_host", "ratio"),
    [
        ([FILE, *weights("31/41", 10240, 7680)], 2560, 0.75),
        (weights("31/41", 10240, 7680), 2560, 0.75),
        ([FILE, *weights("31/41", 2560, 7680)], 2560, 0.75),
        (weights("11/41", 7680, 2560), 7680, 0.25),
        ([FILE, "print_info: arch   = gemma4", *weights("41/41", 4096, 6144)], 4096, 1),
        ([OVERFLOW, FILE, *weights("41/41", 10240, 7168)], 3072, 0.7),
    ],
    ids=["span", "span of no known file", "no span", "no span or file", "embeddings", "experts"],
)
def test_the_hosts_weights_are_what_the_gpus_lack(body, on_host, ratio):
    placed = last(load(*body, READY))
    assert placed.weights["CPU"] == on_host * MIB
    assert placed.gpu_ratio == pytest.approx(ratio)


def test_a_spill_names_the_weights_and_the_free_memory():
    rig = saved(load(FILE, *weights("21/41", 5120, 5120), cache(512), cache(512, "CPU"), READY, free_vram=7))
    (finding,) = rig.findings("OllamaGPUSpill")
    assert "weights are 10 GiB, and 7 GiB of GPU memory was free at the load, of 16 GiB" in finding.evidence
    assert "at any context" in finding.evidence
    spilled = rig.tracker.snapshot(with_history=True).history.runners[-1]
    assert spilled.fit == 0
    assert spilled.price.gpu_share == pytest.approx(0.5, abs=0.05)


def test_a_saved_log_prices_other_contexts_and_cache_types():
    loaded = last(load(*weights("41/41", 500, 9740), cache(1280), READY))
    assert (loaded.room.size, loaded.room.host) == (14 * GIB, 31 * GIB)
    assert price(loaded.setup, 32768).cache == 5 * GIB
    assert price(changed(loaded.setup, kv_cache_type="q8_0"), 32768).cache == 5 * GIB * 34 // 64
    assert 20_000 < loaded.fit < 28_000
    assert loaded.price.doubt


def test_a_saved_log_shows_which_part_of_the_cache_does_not_grow():
    body = [
        "print_info: n_swa                 = 1024",
        *weights("41/41", 500, 4000),
        cache(160),
        "llama_kv_cache_iswa: creating     SWA KV cache, size = 1536 cells",
        cache(300),
        cache(50, kind="RS"),
    ]
    setup = changed(last(load(*body, READY)).setup, batch=512)
    assert price(setup, 16384).cache / MIB == pytest.approx(320 + 300 + 50, rel=0.01)
    assert price(setup, 8192).checkpoints / MIB == pytest.approx(3 * (200 + 50), rel=0.01)


def test_a_load_that_died_before_its_cache_is_priced_from_its_metadata():
    printed = {"arch": "llama", "n_embd": 4096, "n_layer": 32, "n_head": 32, "n_head_kv": 8, "n_ff": 14336}
    body = [f"print_info: {name:21} = {value}" for name, value in printed.items()]
    failed = lines.go("Load failed", f'model=/blobs/{lines.blob("m")} error="signal: killed"')
    killed = last(load(FILE, *body, failed, context=131072, free_ram=14, free_vram=0))
    assert (killed.price.cache, killed.price.fits) == (16 * GIB, False)
    assert 12_000 < killed.fit < 24_000


def test_a_kill_under_a_limit_shows_the_room_that_the_hosts_figure_hides():
    body = ["load_tensors:          CPU model buffer size =    40.00 MiB", cache(1024, "CPU"), READY]
    rig = saved(load(*body, free_vram=0), lines.oom(600, "llama-server"))
    (kill,) = rig.tracker.snapshot(with_history=True).history.kills
    assert kill.runner.room.size < kill.resident
    assert kill.runner.fit == 1024


@pytest.mark.parametrize(("context", "lifted"), [(1024, False), (8192, True)])
def test_a_later_load_above_the_limit_shows_that_it_was_lifted(context, lifted):
    now = time.time()
    free = lines.go("system memory", 'total="64.0 GiB" free="32 GiB"', when=now)
    later = lines.load("m", context, when=now)
    first = [lines.start(when=now - 90), lines.load("m", 8192, when=now - 60), lines.oom(600, "llama-server")]
    assert (last(*first, later[0], free, later[1:]).room.size == 31 * GIB) is lifted


@pytest.mark.parametrize(("subject", "flash"), [("", False), ("over K/V rows ", True)])
def test_a_runner_that_finds_no_flash_attention_says_so(subject, flash):
    line = f"resolve_fused_ops: Flash Attention {subject}not supported, set to disabled"
    assert (
        last(load(*weights("41/41", 500, 4000), cache(160), line, READY)).price.applied.flash_attention
        is flash
    )


def test_the_log_wins_over_a_prediction_that_disagrees():
    rig = Rig()
    rig.log(lines.start(), [line.replace("  512.00", " 1024.00") for line in lines.load("a", 4096)])
    rig.poll({"a": 4096}, [runner("a", 4096)])
    assert rig.value("model_kv_cache_expected_bytes", model="a") == 512 * MIB
    assert rig.value("model_kv_cache_exact", model="a") == 0
    assert rig.value("model_kv_cache_mispredicted", model="a") == 1
    assert price(rig.tracker.snapshot().loaded[0].setup, 8192).cache == 2 * GIB
    assert rig.findings("OllamaKVCacheLargerThanExpected")
