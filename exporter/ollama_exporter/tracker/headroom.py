"""How much memory one model could have, given what the others hold."""

from collections.abc import Sequence

from ollama_exporter.records.events import HOST, DeviceFound, Holds
from ollama_exporter.records.readings import Observation
from ollama_exporter.records.snapshot import Room
from ollama_exporter.sizing import SYSTEM_RESERVE
from ollama_exporter.tracker.residents import Resident


class Headroom:
    def __init__(
        self,
        seen: Observation,
        residents: Sequence[Resident],
        logged_gpus: Sequence[DeviceFound] | None,
        gpu_overhead: int,
    ) -> None:
        """`logged_gpus` are those that Ollama says it uses, or None if its log does not say."""
        self._gpu_reserve = SYSTEM_RESERVE + gpu_overhead
        self._server_seen = bool(seen.processes and seen.processes.server)
        alive = [resident for resident in residents if self._is_alive(resident)]
        # Mapped weights are page cache, and so count as available, yet their model needs them.
        mapped = sum(_mapped_weights(resident) for resident in alive)
        self._host = seen.memory.available - mapped if seen.memory else None

        measured = [gpu for gpu in seen.gpus or () if not gpu.integrated]
        used_ids = {gpu.id for gpu in logged_gpus or ()}
        self._measured = [gpu for gpu in measured if gpu.uuid in used_ids] or measured
        self._gpu_count = len(self._measured if logged_gpus is None else logged_gpus)
        self._shares_host = any(gpu.integrated for gpu in logged_gpus or ())
        in_vram = sum(resident.listed.vram or 0 for resident in alive)
        self._vram: int | None = None
        if self._measured and len(self._measured) == self._gpu_count and not self._shares_host:
            self._vram = sum(gpu.total - gpu.used for gpu in self._measured)
        elif logged_gpus and all(gpu.available is not None for gpu in logged_gpus):
            self._vram = sum(gpu.available or 0 for gpu in logged_gpus) - in_vram
        self._on_gpu = bool(self._gpu_count or in_vram)

    def room(self, resident: Resident | None = None) -> Room | None:
        """A model that is loaded would first free what it holds."""
        in_ram, in_vram = self._held(resident) if resident and self._is_alive(resident) else (0, 0)
        host = None if self._host is None else self._host + in_ram - SYSTEM_RESERVE
        if not self._on_gpu:
            return None if host is None else Room(max(host, 0), on_gpu=False)
        if self._vram is None:
            return None
        size = self._vram + in_vram - self._gpu_reserve * self._gpu_count
        if self._shares_host and host is not None:
            size = min(size, host + in_vram)
        return Room(max(size, 0), on_gpu=True)

    def _is_alive(self, resident: Resident) -> bool:
        return resident.process is not None or not self._server_seen

    def _held(self, resident: Resident) -> tuple[int, int]:
        listed, process = resident.listed, resident.process
        if not process:
            return max((listed.size or 0) - (listed.vram or 0), 0), listed.vram or 0
        measured = sum(gpu.processes.get(process.pid, 0) for gpu in self._measured)
        return process.anonymous + _mapped_weights(resident), measured or listed.vram or 0


def _mapped_weights(resident: Resident) -> int:
    if not (process := resident.process):
        return 0
    file_backed = max(process.resident - process.anonymous, 0)
    on_host = resident.load.by_device(Holds.WEIGHTS).get(HOST)
    return min(file_backed, on_host if on_host is not None else file_backed)
