"""A sysfs fixture tree, and the real pynvml on a stand-in for the driver's library."""

import sys

import pynvml
import pytest

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import Gpu
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sources.gpu import Gpus

NOT_AVAILABLE = 2**64 - 1
UUID = "GPU-11111111-2222-3333-4444-555555555555"


def add_device(sysfs, driver, address="0000:01:00.0", pci_class="0x030000", **files):
    device = sysfs / "devices/pci0000:00" / address
    device.mkdir(parents=True)
    for name, value in (files | {"class": pci_class}).items():
        (device / name).write_text(f"{value}\n")
    directory = sysfs / "bus/pci/drivers" / driver
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "bind").touch()
    (directory / address).symlink_to(device)


def add_amd(sysfs, address="0000:03:00.0", total=16 * GIB, **files):
    add_device(sysfs, "amdgpu", address, mem_info_vram_total=total, mem_info_vram_used=MIB, **files)


class Library:
    """The C functions of libnvidia-ml that pynvml calls, with one 24 GiB device."""

    def __init__(self):
        self.started = 0
        self.failures = {}
        self.processes = [(4242, 5 * GIB)]

    def __getattr__(self, name):
        name = name.removeprefix("nvml").split("_v")[0]
        function = getattr(type(self), name)
        return lambda *args: self.failures.get(name) or function(self, *args) or 0

    def InitWithFlags(self, flags):
        self.started += 1

    def Shutdown(self):
        if not self.started:
            return pynvml.NVML_ERROR_UNINITIALIZED
        self.started -= 1
        return None

    def DeviceGetCount(self, count):
        count._obj.value = 1

    def DeviceGetHandleByIndex(self, index, handle):
        return None if self.started else pynvml.NVML_ERROR_UNINITIALIZED

    def DeviceGetMemoryInfo(self, handle, memory):
        memory._obj.total, memory._obj.used = 24 * GIB, 6 * GIB

    def DeviceGetPciInfo(self, handle, address):
        address._obj.bus = 0x3F

    def DeviceGetUUID(self, handle, text, size):
        text.value = UUID.encode()

    def DeviceGetComputeRunningProcesses(self, handle, count, entries):
        count._obj.value = len(self.processes)
        if entries is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for entry, (pid, used) in zip(entries, self.processes, strict=False):
            entry.pid, entry.usedGpuMemory = pid, used
        return None


@pytest.fixture
def library(monkeypatch):
    library = Library()
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return library


@pytest.fixture
def nvidia(tmp_path, library):
    add_device(tmp_path, "nvidia", pci_class="0x030200")
    return Gpus(tmp_path)


@pytest.mark.parametrize(
    ("driver", "pci_class"),
    [("vfio-pci", "0x030000"), ("nouveau", "0x030000"), ("i915", "0x030000"), ("nvidia", "0x068000")],
)
def test_without_a_usable_gpu_pynvml_is_not_imported(tmp_path, monkeypatch, driver, pci_class):
    monkeypatch.delitem(sys.modules, "pynvml")
    add_device(tmp_path, driver, pci_class=pci_class)
    assert Gpus(tmp_path).read() is None
    assert "pynvml" not in sys.modules


def test_no_sysfs(tmp_path):
    assert Gpus(tmp_path / "absent").read() is None


def test_nvidia_without_pynvml_does_not_apply(nvidia, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert nvidia.read() is None


def test_nvidia(nvidia, library):
    expected = (Gpu("nvidia0", 24 * GIB, 6 * GIB, {4242: 5 * GIB}, UUID, pci="0000:3f:00.0"),)
    assert [nvidia.read(), nvidia.read()] == [expected, expected]
    assert library.started == 1


def test_a_driver_that_loads_late_is_found(tmp_path, library):
    gpus = Gpus(tmp_path)
    assert gpus.read() is None
    add_device(tmp_path, "nvidia")
    add_amd(tmp_path)
    assert [gpu.id for gpu in gpus.read()] == ["nvidia0", "amd0"]


def test_unknown_process_figures_are_left_out(nvidia, library):
    library.processes = [(1, NOT_AVAILABLE), (2, GIB), (2, GIB)]
    assert nvidia.read()[0].processes == {2: 2 * GIB}
    library.failures["DeviceGetComputeRunningProcesses"] = pynvml.NVML_ERROR_NO_PERMISSION
    assert nvidia.read()[0].processes == {}


def test_unified_memory_is_no_error(nvidia, library):
    library.failures["DeviceGetMemoryInfo"] = pynvml.NVML_ERROR_NOT_SUPPORTED
    assert nvidia.read() is None


@pytest.mark.parametrize(
    ("function", "code", "message"),
    [
        ("InitWithFlags", pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "mismatch.*driver was upgraded; reboot"),
        ("InitWithFlags", pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "Driver Not Loaded.*/dev/nvidia"),
        ("InitWithFlags", pynvml.NVML_ERROR_NO_PERMISSION, "Permissions.*/dev/nvidia"),
        ("InitWithFlags", pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "Not Found.*install"),
        ("DeviceGetMemoryInfo", pynvml.NVML_ERROR_GPU_IS_LOST, "lost.*fallen off the bus"),
        ("DeviceGetHandleByIndex", pynvml.NVML_ERROR_UNKNOWN, "Unknown Error.*nvidia-smi"),
    ],
)
def test_a_failure_names_its_remedy_and_a_later_read_recovers(nvidia, library, function, code, message):
    library.failures[function] = code
    with pytest.raises(SourceError, match=message):
        nvidia.read()
    library.failures.clear()
    assert nvidia.read()[0].total == 24 * GIB
    assert library.started == 1


def test_amd_cards_in_bus_order(tmp_path):
    add_amd(tmp_path, "0000:0a:00.0", total=8 * GIB, board_info="type : cem")
    add_amd(tmp_path, "0000:03:00.0", board_info="type : cem", unique_id="00c0ffee00c0ffee")
    assert Gpus(tmp_path).read() == (
        Gpu("amd0", 16 * GIB, MIB, uuid="GPU-00c0ffee00c0ffee", pci="0000:03:00.0"),
        Gpu("amd1", 8 * GIB, MIB, pci="0000:0a:00.0"),
    )


@pytest.mark.parametrize(
    ("total", "files", "integrated"),
    [
        (512 * MIB, {}, True),
        (512 * MIB, {"mem_info_vram_vendor": "unknown"}, True),
        (96 * GIB, {}, True),
        (2 * GIB, {"mem_info_vram_vendor": "unknown", "mem_busy_percent": 0}, False),
        (8 * GIB, {"mem_info_vram_vendor": "samsung"}, False),
    ],
)
def test_an_apu_is_told_from_a_card(tmp_path, total, files, integrated):
    add_amd(tmp_path, total=total, **files)
    assert Gpus(tmp_path).read()[0].integrated is integrated


def test_an_unreadable_card_is_left_out_and_the_next_keeps_its_name(tmp_path):
    add_amd(tmp_path, "0000:03:00.0", total="")
    add_amd(tmp_path, "0000:04:00.0")
    assert [gpu.id for gpu in Gpus(tmp_path).read()] == ["amd1"]
