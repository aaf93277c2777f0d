"""What each MODEL on the command line means: a file, an installed model, or a name in a registry."""

import difflib
import os
import re
from collections.abc import Sequence
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from ollama_exporter.cli.plan.machine import Machine
from ollama_exporter.collect.glance import Show
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.names import canonical
from ollama_exporter.records.readings import Installed
from ollama_exporter.records.reference import has_host
from ollama_exporter.records.stored import StoredModel
from ollama_exporter.sources.model_files import read_model_file

_SUGGESTIONS = 5
# No model's name starts like a path, and only a tag may follow a colon.
_PATH = re.compile(r"[./~\\].*|[a-z]:[/\\].*|[^:]*\.(?:gguf|safetensors)", re.IGNORECASE | re.DOTALL)


class Origin(StrEnum):
    INSTALLED = auto()
    FILE = auto()
    REGISTRY = auto()


class Found(NamedTuple):
    name: str
    origin: Origin
    stored: StoredModel


def origin_of(word: str, installed: Sequence[Installed], use_registry: bool) -> Origin:
    """Nobody is asked about a name but the server, unless the name or a flag says where to look."""
    known = bool(_named(word, installed))
    if os.path.isfile(word) and (_PATH.fullmatch(word) or not (known or use_registry)):  # noqa: PTH113
        return Origin.FILE
    if _PATH.fullmatch(word) and not known:
        return Origin.FILE
    return Origin.REGISTRY if use_registry or (has_host(word) and not known) else Origin.INSTALLED


def from_file(word: str) -> Found:
    return Found(word, Origin.FILE, read_model_file(Path(os.path.expanduser(word))))  # noqa: PTH111


def from_server(word: str, machine: Machine, show: Show) -> Found:
    wanted, installed = canonical(word), machine.snapshot.installed
    if machine.absent:
        raise UserError(f"{machine.absent}. To plan for {wanted} without a server, add --registry")
    if not (model := _named(word, installed)):
        local = [model.name for model in installed if not model.remote]
        hint = f"the nearest are {', '.join(_nearest(wanted, local))}" if local else "nor is any other"
        raise UserError(
            f"model {wanted} is not installed; {hint}. "
            "`ollama pull` installs one, and `plan --registry` sizes one before the pull"
        )
    if model.remote:
        raise UserError(f"{model.name} is a cloud model and takes no memory here; name a local one")
    return Found(model.name, Origin.INSTALLED, StoredModel(show(model), model.size or 0))


def is_installed(word: str, machine: Machine) -> bool:
    return bool(_named(word, machine.snapshot.installed))


def _named(word: str, installed: Sequence[Installed]) -> Installed | None:
    wanted = canonical(word)
    alike = [model for model in installed if model.name.lower() == wanted.lower()]
    return max(alike, key=lambda model: model.name == wanted, default=None)


def _nearest(wanted: str, names: Sequence[str]) -> list[str]:
    """Names that hold what was typed come first, as with a forgotten tag or namespace."""
    typed = wanted.lower().removesuffix(":latest")
    stem = typed.partition(":")[0]
    matcher = difflib.SequenceMatcher(b=typed)

    def likeness(name: str) -> tuple[bool, float]:
        matcher.set_seq1(name.lower().removesuffix(":latest"))
        return stem in name.lower(), matcher.ratio()

    return sorted(names, key=likeness, reverse=True)[:_SUGGESTIONS]
