"""How much memory models could have: on a live server as it is now, and in a saved log as a load found it."""

from collections.abc import Sequence

from ollama_exporter.records.events.startup import DeviceFound
from ollama_exporter.records.price import Room
from ollama_exporter.records.readings import Gpu
from ollama_exporter.records.runner import HOST, Runner
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.thresholds import SPILL
from ollama_exporter.sizing.devices import gpus_used, is_integrated
from ollama_exporter.sizing.fit import GPU_RESERVE


def room_for(snapshot: Snapshot, *leaving: Runner) -> Room | None:
    """The room once these runners have freed what they hold."""
    server, memory = snapshot.server, snapshot.memory
    alive = [each for each in snapshot.loaded if each.process or server.resident is None]
    freed = [each for each in alive if any(each is runner for runner in leaving)]
    ram = None
    if memory:
        # Mapped weights are page cache, and so count as available, yet their model needs them.
        ram = memory.available - sum(map(_mapped_weights, alive)) + sum(map(_in_ram, freed))
        ram = max(ram - snapshot.reserve, 0)
    cards = [gpu for gpu in snapshot.gpus if not gpu.integrated]
    devices = [_as_device(card) for card in cards] if server.devices is None else server.devices
    if not devices and not any(each.vram for each in alive):
        return None if ram is None else Room(ram, on_gpu=False)

    def free_now(gpu: DeviceFound) -> int | None:
        return card.total - card.used if (card := _card(gpu, devices, cards)) else gpu.available

    # The library that has the models counts what they hold, since it would have that back.
    in_use = [gpu for gpu in devices if freed and all(_is_on(runner, gpu) for runner in freed)]
    gpus = gpus_used(in_use or devices, free_now)
    measured = [card for gpu in gpus if (card := _card(gpu, devices, cards))]
    if gpus and len(measured) == len(gpus):
        free = sum(card.total - card.used for card in measured) + sum(_in_vram(r, measured) for r in freed)
    elif gpus and all(gpu.available is not None for gpu in gpus):
        staying = [each for each in alive if each not in freed and _may_be_on(each, gpus)]
        free = sum(gpu.available or 0 for gpu in gpus) - sum(each.vram for each in staying)
        # That figure is from the server's start. A load that spilled shows what has been taken since.
        if len(freed) == 1 and (freed[0].gpu_ratio or 0) < SPILL and freed[0].logged.free_vram is not None:
            free = min(free, freed[0].logged.free_vram)
    else:
        return None
    if ram is not None and any(map(is_integrated, gpus)):
        ram += sum(each.vram for each in freed)
    return _gpu_room(server, gpus, free, ram)


def logged_room(server: Server, runner: Runner, reserve: int, alone: bool) -> Room | None:
    """`alone` says that no other model can have been on the GPUs that the load does not mention."""
    logged = runner.logged
    ram = None if logged.free_ram is None else max(logged.free_ram - reserve, 0)
    known = {(gpu.library, gpu.id): gpu for gpu in server.devices or ()}
    devices = dict(known) if alone or not logged.gpus else {}
    for library, name, free in logged.gpus:
        found = known.get((library, name)) or DeviceFound(name, library, False, None, None)
        devices[library, name] = found._replace(available=free)
    if not (gpus := gpus_used(list(devices.values()))):
        return None if ram is None or runner.gpu_ratio else Room(ram, on_gpu=False)
    if any(gpu.available is None for gpu in gpus):
        return None
    # macOS compresses and pages out to make room, so its free RAM is no limit.
    ram = None if gpus[0].library == "metal" else ram
    return _gpu_room(server, gpus, sum(gpu.available or 0 for gpu in gpus), ram)


def _gpu_room(server: Server, gpus: Sequence[DeviceFound], free: int, ram: int | None) -> Room:
    overhead = server.settings.gpu_overhead if server.settings else 0
    size, shared = max(free - len(gpus) * (GPU_RESERVE + overhead), 0), any(map(is_integrated, gpus))
    return Room(min(size, ram) if shared and ram is not None else size, True, ram, shared)


def _as_device(card: Gpu) -> DeviceFound:
    library = "cuda" if card.id.startswith("nvidia") else "rocm"
    return DeviceFound(card.uuid or card.id, library, False, card.total, None, pci=card.pci)


def _card(gpu: DeviceFound, devices: Sequence[DeviceFound], cards: Sequence[Gpu]) -> Gpu | None:
    """The reading of a GPU in Ollama's log. From 0.30 its id is only an index, so the address comes first."""
    if is_integrated(gpu):
        return None
    for card in cards:
        if gpu.pci == card.pci if gpu.pci and card.pci else gpu.id in (card.uuid, card.id):
            return card
    # With nothing to compare, as many cards as the library has are taken to be the same ones.
    peers = [each for each in devices if each.library == gpu.library and not is_integrated(each)]
    unaddressed = [card for card in cards if not (gpu.pci and card.pci)]
    alike = [card for card in unaddressed if gpu.library in ("vulkan", _as_device(card).library)]
    return alike[peers.index(gpu)] if len(alike) == len(peers) else None


def _is_on(runner: Runner, gpu: DeviceFound) -> bool:
    """Whether its buffers, named like CUDA0, are on a device of this one's library."""
    prefixes = (gpu.library, "mtl") if gpu.library == "metal" else gpu.library
    return any(device.lower().startswith(prefixes) for device in runner.weights)


def _may_be_on(runner: Runner, gpus: Sequence[DeviceFound]) -> bool:
    return not runner.weights.keys() - {HOST} or _is_on(runner, gpus[0])


def _in_ram(runner: Runner) -> int:
    if not (process := runner.process):
        return max(((runner.ps and runner.ps.size) or 0) - runner.vram, 0)
    return process.anonymous + _mapped_weights(runner)


def _in_vram(runner: Runner, cards: Sequence[Gpu]) -> int:
    pid = runner.process.pid if runner.process else 0
    return sum(card.processes.get(pid, 0) for card in cards) or runner.vram


def _mapped_weights(runner: Runner) -> int:
    if not (process := runner.process):
        return 0
    file_backed = max(process.resident - process.anonymous, 0)
    return min(file_backed, runner.weights.get(HOST, file_backed))
