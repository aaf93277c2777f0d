"""GPU memory: NVIDIA's from NVML, AMD's from sysfs."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ollama_exporter.errors import SourceError

_DISPLAY_CLASS = "0x03"  # VGA and 3D controllers

# By NVML's return code.
_REMEDIES = {
    4: "let the exporter's user open /dev/nvidia*",
    9: "check `nvidia-smi`, and that the exporter's unit or container lets it open /dev/nvidia*",
    15: "the GPU has fallen off the bus; look for Xid lines in the kernel log, and reboot",
    18: "the driver was upgraded; reboot, or reload the nvidia modules, then restart Ollama",
}


@dataclass(frozen=True)
class Gpu:
    id: str
    total: int
    used: int
    processes: Mapping[int, int] = field(default_factory=dict)  # pid to bytes; empty when unknown
    uuid: str | None = None  # as in Ollama's `inference compute id=`
    integrated: bool = False  # it works from system memory, and `total` is only a carve-out


class Gpus:
    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        self._drivers = sysfs / "bus/pci/drivers"
        self._nvml: Any = None
        self._nvml_missing = False

    def read(self) -> tuple[Gpu, ...] | None:
        """None when there is no GPU with memory of its own to report."""
        return (*self._nvidia(), *self._amd()) or None

    def _devices(self, driver: str) -> list[Path]:
        """In bus order. Listed on every read, because a driver can load after the exporter."""
        directory = self._drivers / driver
        if not os.access(directory, os.R_OK):
            return []
        return sorted(directory.glob("*:*:*"))

    def _amd(self) -> list[Gpu]:
        found = (_amd_gpu(f"amd{index}", device) for index, device in enumerate(self._devices("amdgpu")))
        return [gpu for gpu in found if gpu]

    def _nvidia(self) -> list[Gpu]:
        if self._nvml_missing:
            return []
        if self._nvml is None:
            classes = (_text(device / "class") for device in self._devices("nvidia"))
            if not any(name.startswith(_DISPLAY_CLASS) for name in classes):
                return []
        try:
            import pynvml
        except ImportError:
            self._nvml_missing = True
            return []
        try:
            if self._nvml is None:
                pynvml.nvmlInit()
                self._nvml = pynvml
            found = [_nvidia_gpu(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            self._nvml = None
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
            remedy = _REMEDIES.get(error.value, "check `nvidia-smi`")
            raise SourceError(f"cannot read NVIDIA GPUs: {error}; {remedy}") from error
        return [gpu for gpu in found if gpu]


def _nvidia_gpu(nvml: Any, index: int) -> Gpu | None:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError_NotSupported:
        return None
    processes = {}
    with contextlib.suppress(nvml.NVMLError):
        processes = {
            p.pid: p.usedGpuMemory
            for p in nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            if p.usedGpuMemory
        }
    return Gpu(f"nvidia{index}", memory.total, memory.used, processes, nvml.nvmlDeviceGetUUID(handle))


def _amd_gpu(name: str, device: Path) -> Gpu | None:
    total, used = (_text(device / f"mem_info_vram_{part}") for part in ("total", "used"))
    if not (total.isdecimal() and used.isdecimal()):
        return None
    return Gpu(name, int(total), int(used))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
