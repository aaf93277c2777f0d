"""A model that `plan` or `probe` was asked about, on the machine that would load it."""

from typing import NamedTuple

from ollama_exporter.cli.plan.machine import Machine
from ollama_exporter.cli.plan.models import Found, Origin
from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.price import Room, Setup
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.versions import parse_version
from ollama_exporter.sizing.price import setup_for
from ollama_exporter.sizing.runners import as_shown_by


class Inputs(NamedTuple):
    name: str
    origin: Origin
    info: ModelInfo
    setup: Setup
    loaded: Runner | None  # under this name, or under another with the same weights
    room: Room | None
    machine: Machine
    remarks: tuple[str, ...]  # on the model's files

    @property
    def server(self) -> Server:
        return self.machine.server

    @property
    def snapshot(self) -> Snapshot:
        return self.machine.snapshot

    @property
    def settings(self) -> ServerSettings:
        return self.server.settings or ServerSettings()


def inputs_for(found: Found, machine: Machine) -> Inputs:
    name, origin, stored = found
    loaded = runner_of(name if origin is Origin.INSTALLED else "", stored.info, machine.snapshot)
    weights = max(stored.size, (loaded and loaded.weights_bytes) or 0)
    setup = setup_for(stored.info, machine.server, weights)._replace(draft_cell=stored.draft_cell)
    # What a load showed holds only for the version that loaded it.
    if loaded and loaded.setup and loaded.setup.version == setup.version:
        setup = as_shown_by(loaded.setup, setup)
    room = loaded.room if loaded and not machine.given.has_hardware else machine.room
    remarks = stored.notes
    if stored.requires and setup.version < parse_version(stored.requires) < parse_version(None):
        remarks += (f"{name} needs Ollama {stored.requires} or later.",)
    return Inputs(name, origin, stored.info, setup, loaded, room, machine, remarks)


def runner_of(name: str, info: ModelInfo, snapshot: Snapshot) -> Runner | None:
    """Names that share weights share a runner, which Ollama lists under the name that loaded it."""
    return next(
        (m for m in snapshot.loaded if m.name == name or (info.weights and m.facts.weights == info.weights)),
        None,
    )
