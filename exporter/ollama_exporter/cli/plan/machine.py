"""The machine that a plan is for: the server as it is, or the hardware and version that were given."""

from collections.abc import Sequence
from typing import NamedTuple

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.events.startup import DeviceFound, ServerSettings
from ollama_exporter.records.price import Room
from ollama_exporter.records.runner import Configured, Runner
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.versions import NEWEST_KNOWN, parse_version
from ollama_exporter.sizing.devices import gpus_used
from ollama_exporter.sizing.fit import GPU_RESERVE, reserve_for
from ollama_exporter.sizing.settings import default_context

_SETTINGS = ("parallel", "kv_cache_type", "flash_attention")


class Given(NamedTuple):
    """What the operator says of the machine, in place of what can be seen."""

    memory: int | None = None
    gpus: tuple[int, ...] = ()
    version: str | None = None
    reserve: int | None = None

    @property
    def has_hardware(self) -> bool:
        return bool(self.memory or self.gpus)


class Machine(NamedTuple):
    snapshot: Snapshot
    given: Given
    server: Server  # with the settings that runners show, where its own cannot be seen
    unseen: tuple[str, ...]  # the settings that nothing shows
    room: Room | None  # for a model that is not loaded
    reserve: int
    absent: str | None  # why no Ollama answers

    @property
    def loaded(self) -> tuple[Runner, ...]:
        """The runners that share the room."""
        return () if self.given.has_hardware else self.snapshot.loaded

    @property
    def cards(self) -> int:
        """The GPUs that a runner can use, or 1 where there is none."""
        devices = self.server.devices
        return max(len(self.snapshot.gpus if devices is None else gpus_used(devices)), 1)

    def problem(self, *sources: str) -> str | None:
        return next((s.problem for s in self.snapshot.sources if s.source in sources and s.problem), None)


def describe(snapshot: Snapshot, given: Given) -> Machine:
    problems = {state.source: state.problem for state in snapshot.sources}
    if problem := problems.get("file"):
        raise UserError(problem)
    absent = None if snapshot.installed else problems.get("api")
    server, room, reserve = snapshot.server, snapshot.room, snapshot.reserve
    unseen: tuple[str, ...] = ()
    if not server.settings:
        shown = settings_of_runners(snapshot.loaded)
        server = server._replace(settings=shown)
        unseen = tuple(setting for setting in _SETTINGS if getattr(shown, setting) is None)
    server = server._replace(version=given.version or server.version or ".".join(map(str, NEWEST_KNOWN)))
    if given.has_hardware:
        reserve = reserve_for(given.memory) if given.reserve is None else given.reserve
        ram = given.memory and max(given.memory - reserve, 0)
        cards = tuple(DeviceFound(str(n), "cuda", False, size, size) for n, size in enumerate(given.gpus))
        server = server._replace(total_vram=sum(given.gpus), devices=cards)
        room = gpu_room(given.gpus, ram) if given.gpus else Room(ram or 0, on_gpu=False)
    elif absent and room and server.total_vram is None:
        server = server._replace(total_vram=sum(gpu.total for gpu in snapshot.gpus if not gpu.integrated))
    if given.has_hardware or given.version or absent:
        server = _with_own_default(server)
    return Machine(snapshot, given, server, unseen, room, reserve, absent)


def gpu_room(cards: Sequence[int], ram: int | None = None) -> Room:
    return Room(sum(max(card - GPU_RESERVE, 0) for card in cards), True, ram)


def _with_own_default(server: Server) -> Server:
    """Ollama's default context follows the version and the GPUs."""
    if server.default_context and server.default_context.source != "default":
        return server
    tokens = default_context(parse_version(server.version), server.total_vram)
    return server._replace(default_context=Configured(tokens, "default") if tokens else None)


def settings_of_runners(models: Sequence[Runner]) -> ServerSettings:
    """Only what a load proves of the server: a value that Ollama may have forced on one model does not."""
    settings = ServerSettings()
    for model in models:
        facts = model.facts
        if facts.engine is Engine.MLX or facts.kv_unified:
            continue
        if facts.parallel and facts.parallel > 1:
            settings = settings._replace(parallel=facts.parallel)
        if facts.engine is Engine.LLAMA_SERVER and facts.kv_cache_type:
            settings = settings._replace(
                kv_cache_type=facts.kv_cache_type, flash_attention=facts.flash_attention
            )
        elif facts.kv_cache_type not in (None, "f16"):
            settings = settings._replace(kv_cache_type=facts.kv_cache_type)
            if facts.engine is Engine.LLAMA_CPP:
                settings = settings._replace(flash_attention=True)
    return settings
