"""How much memory one model could have, given what the others hold."""

from collections.abc import Sequence

from ollama_exporter.records.price import Room
from ollama_exporter.records.readings import Gpu
from ollama_exporter.records.runner import HOST, Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.sizing.fit import SYSTEM_RESERVE


def room_for(snapshot: Snapshot, runner: Runner | None) -> Room | None:
    """A runner that is loaded would first free what it holds."""
    server, memory = snapshot.server, snapshot.memory
    alive = [each for each in snapshot.loaded if each.process or server.resident is None]
    discrete = [gpu for gpu in snapshot.gpus if not gpu.integrated]
    used_ids = {device.id for device in server.devices or ()}
    measured = [gpu for gpu in discrete if gpu.uuid in used_ids] or discrete
    in_ram, in_vram = _held(runner, measured) if runner and runner in alive else (0, 0)
    # Mapped weights are page cache, and so count as available, yet their model needs them.
    host = memory.available - sum(map(_mapped_weights, alive)) + in_ram - SYSTEM_RESERVE if memory else None
    gpus = len(measured if server.devices is None else server.devices)
    if snapshot.polled is None or not (gpus or any(each.vram for each in alive)):
        return None if host is None else Room(max(host, 0), on_gpu=False)

    shares_host = any(device.integrated for device in server.devices or ())
    if measured and len(measured) == gpus and not shares_host:
        free = sum(gpu.total - gpu.used for gpu in measured)
    elif server.devices and all(device.available is not None for device in server.devices):
        free = sum(device.available or 0 for device in server.devices) - sum(each.vram for each in alive)
    else:
        return None
    size = free + in_vram - gpus * (SYSTEM_RESERVE + (server.settings.gpu_overhead if server.settings else 0))
    if shares_host and host is not None:
        size = min(size, host + in_vram)
    return Room(max(size, 0), on_gpu=True)


def _held(runner: Runner, gpus: Sequence[Gpu]) -> tuple[int, int]:
    """In RAM and in VRAM."""
    if not (process := runner.process):
        return max(((runner.ps and runner.ps.size) or 0) - runner.vram, 0), runner.vram
    measured = sum(gpu.processes.get(process.pid, 0) for gpu in gpus)
    return process.anonymous + _mapped_weights(runner), measured or runner.vram


def _mapped_weights(runner: Runner) -> int:
    if not (process := runner.process):
        return 0
    file_backed = max(process.resident - process.anonymous, 0)
    return min(file_backed, runner.weights.get(HOST, file_backed))
