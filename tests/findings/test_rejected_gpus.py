"""A GPU that Ollama rejected is reported when it matters, and hides no other cause."""

import pytest

from tests.support import lines
from tests.support.lines import go
from tests.support.rig import saved


def dropped(description):
    return go("dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1", f'description="{description}"')


def start_with(*rejections):
    start = lines.start()
    return [*start[:2], *rejections, *start[2:]]


@pytest.mark.parametrize(
    ("description", "severity"),
    [
        ("AMD Radeon 890M Graphics", "warning"),
        ("Intel(R) Arc(TM) 140V GPU", "warning"),
        ("Intel(R) UHD Graphics 630", "info"),
        ("Intel(R) HD Graphics 530 (SKL GT2)", "info"),
    ],
)
def test_only_integrated_graphics_that_are_worth_using_warn(description, severity):
    rig = saved(start_with(dropped(description)))
    [finding] = rig.findings()
    assert finding.severity == severity
    assert ("OLLAMA_IGPU_ENABLE" in finding.fix) == bool(rig.tracker.snapshot().server.gpu_lost)
    assert ("OLLAMA_IGPU_ENABLE" in finding.fix) == (severity == "warning")


def test_integrated_graphics_do_not_hide_a_card_that_has_gone():
    [finding] = saved(lines.start(gpu=True), start_with(dropped("AMD Radeon Graphics"))).findings()
    assert "had 1 before" in finding.evidence and "OLLAMA_IGPU_ENABLE" not in finding.fix


def test_an_extract_that_lists_no_device():
    log = [
        *lines.start()[:2],
        go("NVIDIA driver too old", 'driver=560 required_driver="570 or newer"', "WARN"),
    ]
    [finding] = saved(log).findings()
    assert finding.name == "OllamaGPULost" and "570" in finding.fix
    on_a_gpu = [
        "load_tensors: offloaded 9/9 layers to GPU",
        "load_tensors: ROCm0 model buffer size = 900.00 MiB",
    ]
    assert not saved(log, on_a_gpu).findings()


@pytest.mark.parametrize(
    ("failure", "is_lost"),
    [
        ("/usr/lib/libcuda.so.550: cuda driver library init failure: 999", True),
        ("/usr/lib/libcuda.so.390: symbol lookup for cuCtxCreate_v3 failed", True),
        ("/usr/lib/libcuda.so.550: cuda driver library init failure: 100", False),
        ("/usr/lib/ollama/libcudart.so.12: cudart init failure: 35", False),
    ],
)
def test_a_cuda_driver_that_an_older_ollama_could_not_load(failure, is_lost):
    assert bool(saved(start_with(go(f"Unable to load cudart library {failure}"))).findings()) == is_lost


def test_a_later_search_in_a_log_without_the_start():
    assert not saved(lines.access(), go("failure during GPU discovery", 'error="runner crashed"')).findings()
