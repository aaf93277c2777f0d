"""The model that `plan` or `probe` was asked about, and what is known of the server that would load it."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.names import canonical
from ollama_exporter.records.price import Room, Setup
from ollama_exporter.records.readings import Installed, ModelInfo
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.sizing.fit import reserve_for
from ollama_exporter.sizing.price import setup_for
from ollama_exporter.sizing.runners import as_shown_by

_SETTINGS = ("parallel", "kv_cache_type", "flash_attention")
_SUGGESTIONS = 5


class Inputs(NamedTuple):
    name: str
    info: ModelInfo
    setup: Setup
    server: Server  # with the settings that runners show, where its own cannot be seen
    unseen: tuple[str, ...]  # the settings that nothing shows
    loaded: Runner | None  # under this name, or under another with the same weights
    room: Room | None
    memory: int | None  # another machine's RAM
    reserve: int
    snapshot: Snapshot

    @property
    def settings(self) -> ServerSettings:
        return self.server.settings or ServerSettings()

    def problem(self, *sources: str) -> str | None:
        return next((s.problem for s in self.snapshot.sources if s.source in sources and s.problem), None)


def monitor_for(target: Target) -> Monitor:
    return Monitor(target._replace(collectors=target.collectors - {"kernel"}))


def read_inputs(monitor: Monitor, name: str, memory: int | None = None, reserve: int | None = None) -> Inputs:
    """`memory` is another machine's RAM, and `reserve` what the operator would leave free of it."""
    monitor.read_settings()
    snapshot = monitor.tracker.snapshot()
    problems = {state.source: state.problem for state in snapshot.sources}
    if problem := (not snapshot.installed and problems.get("api")) or problems.get("file"):
        raise UserError(problem)
    installed = _installed(name, snapshot.installed)
    info = monitor.poller.api.info(installed)
    loaded = runner_of(installed.name, info, snapshot)

    server, room = snapshot.server, loaded.room if loaded else snapshot.room
    unseen: tuple[str, ...] = ()
    if not server.settings:
        shown = _settings_of_runners(snapshot.loaded)
        server = server._replace(settings=shown)
        unseen = tuple(setting for setting in _SETTINGS if getattr(shown, setting) is None)
    if memory is None:
        reserve = snapshot.reserve
    else:
        reserve = reserve_for(memory) if reserve is None else reserve
        server, room = server._replace(total_vram=0, devices=()), Room(max(memory - reserve, 0), on_gpu=False)
    weights = max(installed.size or 0, (loaded and loaded.weights_bytes) or 0)
    setup = setup_for(info, server, weights)
    if loaded and loaded.setup:
        setup = as_shown_by(loaded.setup, setup)
    return Inputs(installed.name, info, setup, server, unseen, loaded, room, memory, reserve, snapshot)


def runner_of(name: str, info: ModelInfo, snapshot: Snapshot) -> Runner | None:
    """Names that share weights share a runner, which Ollama lists under the name that loaded it."""
    return next((m for m in snapshot.loaded if m.name == name or m.facts.weights == info.weights), None)


def _installed(name: str, installed: Sequence[Installed]) -> Installed:
    wanted = canonical(name)
    alike = [model for model in installed if model.name.lower() == wanted.lower()]
    if not alike:
        local = [model.name for model in installed if not model.remote]
        hint = f"the nearest are {', '.join(_nearest(wanted, local))}" if local else "nor is any other"
        raise UserError(f"model {wanted} is not installed; {hint}. `ollama pull` installs one")
    model = max(alike, key=lambda model: model.name == wanted)
    if model.remote:
        raise UserError(f"{model.name} is a cloud model and takes no memory here; name a local one")
    return model


def _nearest(wanted: str, names: Sequence[str]) -> list[str]:
    """Names that hold what was typed come first, as with a forgotten tag or namespace."""
    typed = wanted.lower().removesuffix(":latest")
    stem = typed.partition(":")[0]
    matcher = difflib.SequenceMatcher(b=typed)

    def likeness(name: str) -> tuple[bool, float]:
        matcher.set_seq1(name.lower().removesuffix(":latest"))
        return stem in name.lower(), matcher.ratio()

    return sorted(names, key=likeness, reverse=True)[:_SUGGESTIONS]


def _settings_of_runners(models: Sequence[Runner]) -> ServerSettings:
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
