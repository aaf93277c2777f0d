"""GPU memory: NVIDIA's from NVML, AMD's from sysfs."""

import contextlib
from collections import Counter
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import Gpu

_DISPLAY_CLASS = "0x03"  # VGA and 3D controllers

# By NVML's return code.
_REMEDIES = {
    4: "let the exporter's user open /dev/nvidia*",
    9: "check `nvidia-smi`, and that the exporter's unit or container lets it open /dev/nvidia*",
    12: "install the driver's libnvidia-ml (in a container, pass the GPU in), or use --no-collector.gpu",
    15: "the GPU has fallen off the bus; look for Xid lines in the kernel log, and reboot",
    18: "the driver was upgraded; reboot, or reload its modules and restart Ollama and the exporter",
}


class Gpus:
    """NVML stays initialised between reads, because starting it can take seconds."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        self._drivers = sysfs / "bus/pci/drivers"
        self._nvml_started = False

    def read(self) -> tuple[Gpu, ...] | None:
        """None when there is no GPU with memory of its own to report."""
        return (*self._nvidia(), *self._amd()) or None

    def _devices(self, driver: str) -> list[Path]:
        """In bus order. Listed on every read, because a driver can load after the exporter."""
        return sorted((self._drivers / driver).glob("*:*:*"))

    def _amd(self) -> list[Gpu]:
        found = (_amd_gpu(f"amd{index}", device) for index, device in enumerate(self._devices("amdgpu")))
        return [gpu for gpu in found if gpu]

    def _nvidia(self) -> list[Gpu]:
        if not self._nvml_started:
            classes = (_text(device / "class") for device in self._devices("nvidia"))
            if not any(name.startswith(_DISPLAY_CLASS) for name in classes):
                return []
        try:
            import pynvml
        except ImportError:
            return []
        try:
            if not self._nvml_started:
                pynvml.nvmlInit()
                self._nvml_started = True
            found = [_nvidia_gpu(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            self._nvml_started = False
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
            remedy = _REMEDIES.get(error.value, "check `nvidia-smi`")
            raise SourceError(f"cannot read NVIDIA GPUs: {error}", remedy) from error
        return [gpu for gpu in found if gpu]


def _nvidia_gpu(nvml: Any, index: int) -> Gpu | None:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError_NotSupported:
        return None  # unified memory, which the host's own figures cover
    processes: Counter[int] = Counter()
    with contextlib.suppress(nvml.NVMLError):
        for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle):
            if process.usedGpuMemory is not None:
                processes[process.pid] += process.usedGpuMemory
    pci = None
    with contextlib.suppress(nvml.NVMLError):
        address = nvml.nvmlDeviceGetPciInfo(handle)
        pci = f"{address.domain:04x}:{address.bus:02x}:{address.device:02x}.0"
    uuid = nvml.nvmlDeviceGetUUID(handle)
    return Gpu(f"nvidia{index}", memory.total, memory.used, MappingProxyType(dict(processes)), uuid, pci=pci)


def _amd_gpu(name: str, device: Path) -> Gpu | None:
    total, used = (_text(device / f"mem_info_vram_{part}") for part in ("total", "used"))
    if not (total.isdecimal() and used.isdecimal() and int(total)):
        return None
    serial = _text(device / "unique_id")
    uuid = f"GPU-{serial}" if serial.strip("0") else None
    return Gpu(name, int(total), int(used), uuid=uuid, integrated=not _is_discrete(device), pci=device.name)


def _is_discrete(device: Path) -> bool:
    """Size cannot tell, as a carve-out may be 96 GiB. The driver shows these only for cards.

    Older kernels have no board_info, and each of the other two is missing on some cards.
    """
    return (
        (device / "board_info").exists()
        or (device / "mem_busy_percent").exists()
        or _text(device / "mem_info_vram_vendor") not in ("", "unknown")
    )


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
