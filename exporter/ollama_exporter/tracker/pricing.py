"""Adds room and prices to a snapshot. Settings come from a runner, then from the server, then defaults."""

from collections.abc import Mapping
from dataclasses import replace

from ollama_exporter.records.price import Room, Setup
from ollama_exporter.records.readings import Installed
from ollama_exporter.records.runner import Runner, RunnerFacts
from ollama_exporter.records.settings import Applied
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.sizing.price import largest_fit, price_as, setup_for
from ollama_exporter.sizing.settings import apply, configured_context
from ollama_exporter.tracker.room import room_for


def with_prices(snapshot: Snapshot, reserve: int | None = None) -> Snapshot:
    server, installed = snapshot.server, {model.name: model for model in snapshot.installed}
    room = room_for(snapshot, None)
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
    return snapshot._replace(loaded=loaded, room=room, history=snapshot.history._replace(runners=past))


def _configured(runner: Runner, server: Server, installed: Mapping[str, Installed]) -> Runner:
    # Once a model is created anew, what Ollama shows under its name is no longer what is loaded.
    on_disk = installed.get(runner.label)
    if not runner.info or (on_disk and runner.ps and on_disk.digest != runner.ps.digest):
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
    if not info:
        return runner._replace(unsized="its metadata could not be read")
    if not facts.context:
        return runner._replace(unsized=info.model.unsizable or "its context is not known")
    applied = _applied(facts, facts.context, setup_for(info, server, 0))
    runner = runner._replace(applied=applied, unsized=info.model.unsizable)
    if settings and runner.ps and not info.model.embedding:
        ignored = settings.kv_cache_type if applied.kv_cache_type == "f16" != settings.kv_cache_type else None
        runner = runner._replace(
            ignored_cache_type=runner.ignored_cache_type or ignored,
            parallel_forced=runner.parallel_forced or applied.parallel == 1 < (settings.parallel or 1),
        )
    if runner.unsized:
        return runner
    # A runner can hold tied embeddings twice, and its log leaves out a projector.
    on_disk = installed[runner.label].size if runner.label in installed else None
    setup = setup_for(info, server, max(on_disk or 0, sum(runner.weights.values())), applied)
    cost = price_as(setup, applied)
    if not settings and not (facts.parallel and facts.kv_cache_type):
        cost = cost._replace(doubt="the server's settings could not be seen")
    elif facts.has_draft and not facts.draft_tokens:
        cost = cost._replace(doubt="the size of its draft is not known")
    return runner._replace(setup=setup, price=cost, fit=largest_fit(setup, room))


def _applied(facts: RunnerFacts, context: int, setup: Setup) -> Applied:
    assumed = apply(setup.model, setup.version, replace(setup.requested, context=context), facts.engine)
    return replace(
        assumed,
        context=context,
        parallel=facts.parallel or assumed.parallel,
        batch=facts.batch or assumed.batch,
        draft=facts.draft_tokens or assumed.draft,
        kv_cache_type=facts.kv_cache_type or assumed.kv_cache_type,
        flash_attention=assumed.flash_attention if facts.flash_attention is None else facts.flash_attention,
    )
