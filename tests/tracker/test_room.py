"""The room for a model: which GPUs count, how free they are, and what is kept in reserve."""

import pytest

from ollama_exporter.records.readings import Gpu, MemoryReading
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sizing.fit import prompt_caches_threaten
from ollama_exporter.tracker import Tracker
from tests.sizing.loads import SHOW
from tests.support import lines
from tests.support.rig import UNIT, Rig, runner


def gpu(library, free, index=0, kind="discrete", bus=1):
    fields = f"id={index} library={library} pci_id=0000:{bus:02}:00.0 type={kind}"
    return lines.go("inference compute", f'{fields} total="{free} GiB" available="{free} GiB"')


def server_with(*devices, cards=None):
    rig = Rig()
    rig.log(lines.start()[:2], *devices)
    rig.poll(gpus=cards)
    return rig


@pytest.mark.parametrize(
    ("devices", "room"),
    [
        ([gpu("Vulkan", 32, kind="iGPU"), gpu("CUDA", 8, bus=2)], 7),
        ([gpu("Vulkan", 32, kind="iGPU"), gpu("Vulkan", 8, index=1, bus=2)], 7),
        ([gpu("CUDA", 12), gpu("ROCm", 16, bus=2)], 15),
        ([gpu("CUDA", 12), gpu("CUDA", 12, index=1, bus=2), gpu("ROCm", 16, bus=3)], 22),
        ([gpu("Vulkan", 32, kind="iGPU")], 31),
        ([gpu("Vulkan", 96, kind="iGPU")], 59),
    ],
)
def test_a_runner_gets_the_cards_of_one_library(devices, room):
    assert server_with(*devices).tracker.snapshot().room.size == room * GIB


def test_a_pinned_card_is_found_by_its_address_and_is_as_free_as_it_is_now():
    cards = (
        Gpu("nvidia0", 24 * GIB, 0, uuid="GPU-a", pci="0000:01:00.0"),
        Gpu("nvidia1", 24 * GIB, 20 * GIB, uuid="GPU-b", pci="0000:02:00.0"),
    )
    assert server_with(gpu("CUDA", 24, bus=2), cards=cards).tracker.snapshot().room.size == 3 * GIB


def test_another_vendors_card_is_not_taken_for_ollamas():
    cards = (Gpu("amd0", 24 * GIB, 0, pci="0000:05:00.0"),)
    assert server_with(gpu("CUDA", 8), cards=cards).tracker.snapshot().room.size == 7 * GIB


def test_the_whole_room_has_what_every_model_holds():
    rig = server_with(gpu("CUDA", 24))
    rig.log(lines.load("a", 4096, device="CUDA0"), lines.load("b", 4096, device="CUDA0", port=40002))
    rig.poll({"a": 4096, "b": 4096}, [runner("a", 4096), runner("b", 4096, 601, 40002)], vram=5 * GIB)
    snapshot = rig.tracker.snapshot()
    rooms = (snapshot.room, snapshot.loaded[0].room, snapshot.whole_room)
    assert [(room.size / GIB, room.host / GIB) for room in rooms] == [(13, 59), (18, 60), (23, 61)]


@pytest.mark.parametrize(
    ("limit", "in_cgroup", "chosen", "reserve"),
    [
        (64 * GIB, False, None, GIB),
        (2 * GIB, False, None, 512 * MIB),
        (600 * MIB, True, None, 60 * MIB),
        (32 * GIB, True, None, GIB),
        (64 * GIB, False, 8 * GIB, 8 * GIB),
        (600 * MIB, True, 0, 0),
    ],
)
def test_the_reserve_scales_with_the_limit(limit, in_cgroup, chosen, reserve):
    rig = Rig()
    rig.tracker, rig.memory = Tracker(UNIT, reserve=chosen), MemoryReading(limit, limit, in_cgroup, 0, 0, 0)
    rig.poll()
    assert rig.value("memory_reserve_bytes") == reserve
    assert rig.tracker.snapshot().room.size == limit - reserve


@pytest.mark.parametrize(
    ("held", "available", "threatens"),
    [(0, 2, False), (0, 0.5, False), (1, 4, False), (2, 2.5, True), (7.5, 2, False), (8, 0.5, False)],
)
def test_a_prompt_cache_threatens_once_doubling_would_take_the_reserve(held, available, threatens):
    rig = Rig()
    rig.memory = rig.memory._replace(available=int(available * GIB))
    state = f"srv        update:  - cache state: 2 prompts, {held * 1024:.3f} MiB (limits: 8192.000 MiB)"
    rig.log(lines.start(), lines.load("a", 4096), state, lines.prompt(4096, 100))
    rig.poll({"a": 4096}, [runner("a", 4096)])
    assert prompt_caches_threaten(rig.tracker.snapshot()) is threatens


def test_an_embedder_has_no_prompt_cache():
    rig = Rig()
    rig.install("e", info=SHOW["qwen3-embedding-0.6b"])
    rig.log(lines.start(), lines.load("e", 4096))
    rig.poll({"e": 4096}, [runner("e", 4096)])
    assert rig.value("model_loaded", model="e") == 1
    assert rig.value("runner_prompt_cache_limit_bytes", model="e") is None
