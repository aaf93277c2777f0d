"""The models that a prescription must allow for, and who chose their contexts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ollama_exporter.records.names import is_name
from ollama_exporter.records.prescription import Place
from ollama_exporter.records.price import Room, Setup
from ollama_exporter.records.readings import Installed
from ollama_exporter.records.runner import Runner, RunnerFacts
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.thresholds import SPILL, WINDOW
from ollama_exporter.sizing.price import changed, largest_fit, setup_for
from ollama_exporter.sizing.settings import configured_context

_MAX_MODELS = 50


@dataclass(frozen=True, eq=False)
class Served:
    """One set of weights, under all its names. None is unknown."""

    loads: Sequence[Runner]  # oldest first; none if it is only installed
    runner: Runner  # the last of them
    names: Mapping[str, int | None]  # with the context that a request without num_ctx gets now
    following: Sequence[str]  # the names that get the server's context
    context: int | None  # of its next load, if nothing is changed
    chooser: Place | None  # of that context
    setup: Setup | None  # with the server's present settings
    room: Room | None
    resident: bool
    recent: bool
    overflows: bool = False  # It runs, but is too large for the GPUs at any context.

    @property
    def identity(self) -> str | None:
        return self.runner.identity

    @property
    def own(self) -> int | None:
        return self.names.get(self.runner.label)

    @property
    def trained(self) -> int | None:
        return (self.setup and self.setup.model.trained_context) or self.runner.facts.trained_context

    @property
    def embedding(self) -> bool:
        return bool(self.setup and self.setup.model.embedding)

    def has_loaded(self, name: str) -> bool:
        return any(load.name == name for load in self.loads)

    def answers_to(self, model: str | None) -> bool:
        return model in self._aliases

    @cached_property
    def _aliases(self) -> set[str]:
        logged = (alias for load in self.loads for alias in (load.name, load.facts.weights) if alias)
        return {*self.names, *logged}


def served_models(snapshot: Snapshot) -> list[Served]:
    by_weights: defaultdict[str | None, list[Runner]] = defaultdict(list)
    history = snapshot.history
    for runner in (*history.unlisted, *history.runners, *snapshot.loaded):
        key = runner.facts.weights or runner.name
        by_weights[key] = by_weights.pop(key, [])  # keeps the latest last
        by_weights[key].append(
            runner if runner.name else runner._replace(name=_likely_name(snapshot, runner))
        )
    models = [_served(snapshot, loads) for loads in list(by_weights.values())[-_MAX_MODELS:]]
    for name in snapshot.infos:
        if not any(model.answers_to(name) for model in models):
            models.append(_installed(snapshot, name))
    return models


def chooser_of(snapshot: Snapshot, loads: Sequence[Runner], context: int | None) -> Place | None:
    """Who chose this context when the model last ran with it."""
    if not loads:
        return None
    load = next((load for load in reversed(loads) if load.context == context), loads[-1])
    then = snapshot.server_at(load.started)
    # Ollama lowers only a context that nobody set.
    if any(each.facts.context_reduced for each in loads[loads.index(load) :][:2]):
        return Place.SERVER
    if info := snapshot.infos.get(load.label):
        configured = configured_context(info, then)
        if configured and configured.tokens == context:
            return Place.MODELFILE if info.num_ctx else Place.SERVER
        return Place.CLIENT if configured and not _created_since(snapshot, load) else None
    default = _default(then, load)
    if default and default == context:
        return Place.SERVER
    # A Modelfile gives every load the same context.
    contexts = [each.context for each in loads if each.name == load.name and each.context]
    since = contexts[contexts.index(context) :] if context in contexts else []
    others = [at for at, each in enumerate(since) if each != context]
    returned = bool(others) and context in since[others[0] :]
    return Place.CLIENT if returned or default in since else None


def _likely_name(snapshot: Snapshot, load: Runner) -> str | None:
    """Of several on its weights, the one that has its context, or else the one that was changed last."""

    def likelihood(model: Installed) -> tuple[bool, float]:
        return _own(snapshot, (), model.name) == load.context, model.modified or 0

    sharing = _sharing(snapshot, load)
    likely = max(
        (model for model in snapshot.installed if model.name in sharing), key=likelihood, default=None
    )
    return likely.name if likely else None


def _sharing(snapshot: Snapshot, load: Runner) -> list[str]:
    return [
        name for name, info in snapshot.infos.items() if info.weights and info.weights == load.facts.weights
    ]


def _served(snapshot: Snapshot, loads: Sequence[Runner]) -> Served:
    # A load that was refused may not even have logged its context.
    runner = next((load for load in reversed(loads) if load.context), loads[-1])
    chooser = chooser_of(snapshot, loads, runner.context)
    names = {name: _own(snapshot, loads, name) for name in _names(snapshot, runner, loads)}
    own = names.get(runner.label) if names else _default(snapshot.server, runner)
    if runner.facts.context_reduced and not own:
        own = next((load.context for load in reversed(loads) if load.failure), None)
    follows = chooser in (Place.SERVER, Place.MODELFILE) or _created_since(snapshot, runner)
    if follows and (info := snapshot.infos.get(runner.label)):
        chooser = Place.MODELFILE if info.num_ctx else Place.SERVER
    priced = next((load for load in (runner, *reversed(loads)) if load.setup), None)
    priced = priced or _unloaded(snapshot, runner)
    if snapshot.now is None:
        resident = not runner.failure and snapshot.server_at(runner.started) is snapshot.server
    else:
        resident = runner.ps is not None and runner.up is not False
    room, whole = priced.room, snapshot.whole_room or priced.room
    spills = not runner.failure and runner.gpu_ratio is not None and runner.gpu_ratio < SPILL
    overflows = bool(
        spills and priced.setup and room and room.on_gpu and largest_fit(priced.setup, whole, 1024) == 0
    )
    return Served(
        overflows=overflows,
        loads=loads,
        runner=runner,
        names=names,
        following=_following(snapshot, names),
        context=own if follows and own else runner.context,
        chooser=chooser,
        setup=priced.setup and _with_present_settings(snapshot, priced, priced.setup),
        room=priced.room,
        resident=resident,
        recent=bool(snapshot.now and runner.started and snapshot.now - runner.started < WINDOW),
    )


def _installed(snapshot: Snapshot, name: str) -> Served:
    info = snapshot.infos[name]
    runner = Runner(RunnerFacts(weights=info.weights, trained_context=info.model.trained_context), name)
    names = {each: _own(snapshot, (), each) for each in _names(snapshot, runner, ())}
    setup = _unloaded(snapshot, runner).setup
    chooser = Place.MODELFILE if info.num_ctx else Place.SERVER
    following = _following(snapshot, names)
    return Served((), runner, names, following, names[name], chooser, setup, snapshot.room, False, False)


def _unloaded(snapshot: Snapshot, runner: Runner) -> Runner:
    """Priced from its metadata alone."""
    info = snapshot.infos.get(runner.label)
    if not info or info.model.unsizable:
        return runner
    size = next((model.size for model in snapshot.installed if model.name == runner.name), None)
    return runner._replace(setup=setup_for(info, snapshot.server, size or 0), room=snapshot.room)


def _names(snapshot: Snapshot, runner: Runner, loads: Sequence[Runner]) -> list[str]:
    sharing = _sharing(snapshot, runner)
    names = dict.fromkeys((runner.name, *runner.names, *(load.name for load in loads), *sharing))
    installed = {model.name for model in snapshot.installed}
    return [name for name in names if name and is_name(name) and (name in installed or not installed)]


def _following(snapshot: Snapshot, names: Mapping[str, int | None]) -> list[str]:
    infos = snapshot.infos
    return [name for name, own in names.items() if (not infos[name].num_ctx if name in infos else own)]


def _own(snapshot: Snapshot, loads: Sequence[Runner], name: str) -> int | None:
    if info := snapshot.infos.get(name):
        configured = configured_context(info, snapshot.server)
        return configured.tokens if configured else None
    # A name that has run at the server's context has none of its own.
    for load in loads:
        if load.name == name and load.context == _default(snapshot.server_at(load.started), load):
            return _default(snapshot.server, load)
    return None


def _default(server: Server, load: Runner) -> int | None:
    default = server.default_context
    return min(default.tokens, load.facts.trained_context or default.tokens) if default else None


def _created_since(snapshot: Snapshot, load: Runner) -> bool:
    model = next((model for model in snapshot.installed if model.name == load.name), None)
    if model and load.ps:
        return model.digest != load.ps.digest
    return bool(model and model.modified and load.started and model.modified > load.started)


def _with_present_settings(snapshot: Snapshot, load: Runner, setup: Setup) -> Setup:
    info, settings = snapshot.infos.get(load.label), snapshot.server.settings
    if info and info.num_batch and info.num_batch != load.facts.batch:
        setup = changed(setup, batch=info.num_batch)
    if settings and snapshot.server_at(load.started) is not snapshot.server:
        setup = changed(
            setup,
            parallel=settings.parallel,
            kv_cache_type=settings.kv_cache_type,
            flash_attention=settings.flash_attention,
        )
    return setup
