"""Which of a server's GPUs a runner gets, and what they can do."""

from collections.abc import Callable, Sequence

from ollama_exporter.records.events.startup import DeviceFound


def gpus_used(
    devices: Sequence[DeviceFound], free: Callable[[DeviceFound], int | None] = lambda gpu: gpu.available
) -> list[DeviceFound]:
    """Those of the one library that has most free, and integrated ones only where there is no card."""
    usable = [gpu for gpu in devices if not is_integrated(gpu)] or devices
    libraries: dict[str, list[DeviceFound]] = {}
    for gpu in usable:
        libraries.setdefault(gpu.library, []).append(gpu)
    return max(libraries.values(), key=lambda gpus: sum(free(gpu) or 0 for gpu in gpus), default=[])


def is_integrated(gpu: DeviceFound) -> bool:
    return gpu.integrated or gpu.library == "metal"


def has_flash_attention(gpu: DeviceFound) -> bool:
    major = (gpu.compute or "").partition(".")[0]
    too_old = major in ("1", "2", "3", "4", "5") or gpu.compute == "7.2"
    return not (gpu.library == "cuda" and too_old)
