"""Adds room and prices to a snapshot."""

from collections.abc import Mapping

from ollama_exporter.records.price import Room
from ollama_exporter.records.readings import Installed
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.sizing.cache import inexact_reason
from ollama_exporter.sizing.fit import reserve_for
from ollama_exporter.sizing.price import in_room, largest_fit, price_as, setup_for
from ollama_exporter.sizing.runners import agrees, applied_to, setup_of
from ollama_exporter.sizing.settings import configured_context
from ollama_exporter.tracker.pricing.room import room_for
from ollama_exporter.tracker.pricing.saved import with_logged_prices


def with_prices(snapshot: Snapshot, reserve: int | None = None) -> Snapshot:
    """`reserve` is the operator's choice, if there is one."""
    if snapshot.now is None:
        return with_logged_prices(snapshot, reserve)
    if reserve is None:
        memory = snapshot.memory
        reserve = reserve_for(memory.limit, memory.limited_by_cgroup) if memory else reserve_for(None)
    snapshot = snapshot._replace(reserve=reserve)
    server, installed = snapshot.server, {model.name: model for model in snapshot.installed}
    room = room_for(snapshot)
    loaded = tuple(
        _priced(_configured(runner, server, installed), server, installed, room_for(snapshot, runner))
        for runner in snapshot.loaded
    )
    # Of a model that has gone, the last runner stands for it.
    last = {runner.name: runner for runner in snapshot.history.runners if runner.info}
    past = tuple(
        _priced(runner, server, installed, room) if last.get(runner.name) is runner else runner
        for runner in snapshot.history.runners
    )
    return snapshot._replace(
        loaded=loaded,
        room=room,
        whole_room=room_for(snapshot, *snapshot.loaded),
        history=snapshot.history._replace(runners=past),
    )


def _configured(runner: Runner, server: Server, installed: Mapping[str, Installed]) -> Runner:
    # Once a model is created anew, what Ollama shows under its name is no longer what is loaded.
    on_disk = installed.get(runner.label)
    if not runner.info or (on_disk and runner.ps and not on_disk.holds(runner.ps.digest)):
        return runner
    if runner.facts.engine is Engine.MLX:  # Its context is only advisory.
        return runner
    configured = configured_context(runner.info, server)
    if configured and runner.facts.context_reduced and runner.context:
        configured = configured._replace(tokens=runner.context)
    return runner._replace(configured=configured)


def _priced(runner: Runner, server: Server, installed: Mapping[str, Installed], room: Room | None) -> Runner:
    facts, info, settings = runner.facts, runner.info, server.settings
    runner = runner._replace(
        room=room, parallel_forced=facts.parallel_forced or (False if settings else None)
    )
    if facts.engine is Engine.MLX:
        return runner._replace(unsized="it runs on MLX, whose cache grows with use")
    if not info:
        return runner._replace(unsized="its metadata could not be read")
    if info.model.embedding:  # Its runner announces a prompt cache, and never uses it.
        runner = runner._replace(prompt_cache=None, prompt_cache_limit=None)
    if not facts.context:
        return runner._replace(unsized=info.model.unsizable or "its context is not known")
    applied = applied_to(facts, facts.context, setup_for(info, server, 0))
    runner = runner._replace(applied=applied, unsized=info.model.unsizable)
    if settings and runner.ps and not info.model.embedding:
        ignored = settings.kv_cache_type if applied.kv_cache_type == "f16" != settings.kv_cache_type else None
        runner = runner._replace(
            ignored_cache_type=runner.ignored_cache_type or ignored,
            parallel_forced=runner.parallel_forced or applied.parallel == 1 < (settings.parallel or 1),
        )
    if runner.unsized:
        return runner
    setup = setup_of(runner, info, server, _weights(runner, installed.get(runner.label)), applied)
    doubt = None
    if not settings and not (facts.parallel and facts.kv_cache_type):
        doubt = "the server's settings could not be seen"
    elif facts.has_draft and not facts.draft_tokens:
        doubt = "the size of its draft is not known"
    sure = not doubt and not inexact_reason(setup.model, setup.version, applied)
    cost = in_room(setup, price_as(setup, applied), room)
    return runner._replace(
        setup=setup,
        price=cost._replace(doubt=doubt or cost.doubt),
        fit=largest_fit(setup, room),
        mispredicted=sure and not agrees(runner, setup, applied) if runner.cache else None,
    )


def _weights(runner: Runner, on_disk: Installed | None) -> int:
    """A runner can hold tied embeddings twice, and its log leaves out a projector."""
    logged, size = sum(runner.weights.values()), (on_disk and on_disk.size) or 0
    if logged and on_disk and runner.ps and on_disk.digest != runner.ps.digest:
        return logged  # The size on disk is that of another file under this name.
    return max(size, logged + max(size - (runner.logged.file_size or size), 0))
