"""The model that `plan` or `probe` was asked about, and what is known of the server that would load it."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from ollama_exporter.errors import UserError
from ollama_exporter.grammar.events import ServerSettings
from ollama_exporter.names import canonical
from ollama_exporter.options import Target
from ollama_exporter.sizing import SYSTEM_RESERVE, Runner
from ollama_exporter.snapshot import Budget, LoadedModel, Server, Snapshot
from ollama_exporter.sources.readings import Card, Installed
from ollama_exporter.survey import Survey
from ollama_exporter.versions import Version, parse_version

_SETTINGS = ("parallel", "kv_cache_type", "flash_attention")
_SUGGESTIONS = 5


class Subject(NamedTuple):
    name: str
    card: Card
    weights: int
    server: Server  # with the settings that runners show, where its own cannot be seen
    unseen: tuple[str, ...]  # the settings that nothing shows
    loaded: LoadedModel | None  # under this name, or under another with the same weights
    budget: Budget | None
    memory: int | None  # another machine's RAM
    snapshot: Snapshot

    @property
    def version(self) -> Version:
        return parse_version(self.server.version)

    @property
    def settings(self) -> ServerSettings:
        return self.server.settings or ServerSettings()

    def problem(self, *sources: str) -> str | None:
        return next((s.problem for s in self.snapshot.sources if s.source in sources and s.problem), None)


def survey_of(target: Target) -> Survey:
    return Survey(target._replace(collectors=target.collectors - {"kernel"}))


def find_subject(survey: Survey, name: str, memory: int | None = None) -> Subject:
    survey.glance()
    snapshot = survey.tracker.snapshot()
    problems = {state.source: state.problem for state in snapshot.sources}
    if problem := (not snapshot.installed and problems.get("api")) or problems.get("file"):
        raise UserError(problem)
    installed = _installed(name, snapshot.installed)
    card = survey.poller.api.card(installed)
    loaded = runner_of(installed.name, card, snapshot)

    server, budget = snapshot.server, loaded.budget if loaded else snapshot.budget
    unseen: tuple[str, ...] = ()
    if not server.settings:
        shown = _settings_of_runners(snapshot.models)
        server = server._replace(settings=shown)
        unseen = tuple(setting for setting in _SETTINGS if getattr(shown, setting) is None)
    if memory is not None:
        server, budget = server._replace(total_vram=0), Budget(max(memory - SYSTEM_RESERVE, 0), on_gpu=False)
    weights = max(installed.size or 0, (loaded and loaded.weights_bytes) or 0)
    return Subject(installed.name, card, weights, server, unseen, loaded, budget, memory, snapshot)


def runner_of(name: str, card: Card, snapshot: Snapshot) -> LoadedModel | None:
    """Names that share weights share a runner, which Ollama lists under the name that loaded it."""
    return next((m for m in snapshot.models if m.name == name or m.facts.weights == card.weights), None)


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


def _settings_of_runners(models: Sequence[LoadedModel]) -> ServerSettings:
    """Only what a load proves of the server: a value that Ollama may have forced on one model does not."""
    settings = ServerSettings()
    for model in models:
        facts = model.facts
        if facts.parallel and facts.parallel > 1:
            settings = settings._replace(parallel=facts.parallel)
        if facts.runner is Runner.LLAMA_SERVER and facts.kv_cache_type:
            settings = settings._replace(
                kv_cache_type=facts.kv_cache_type, flash_attention=facts.flash_attention
            )
        elif facts.kv_cache_type not in (None, "f16"):
            settings = settings._replace(kv_cache_type=facts.kv_cache_type)
            if facts.runner is Runner.LLAMA_CPP:
                settings = settings._replace(flash_attention=True)
    return settings
