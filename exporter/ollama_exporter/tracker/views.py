"""Immutable copies of the tracker's state."""

import time

from ollama_exporter.records.history import History
from ollama_exporter.records.snapshot import LoadedModel, Snapshot
from ollama_exporter.sizing.forecast import Forecast
from ollama_exporter.tracker.describe import applied_settings, describe, forecast_for
from ollama_exporter.tracker.headroom import Headroom
from ollama_exporter.tracker.state import State


def snapshot_of(state: State) -> Snapshot:
    seen, server = state.seen, state.describe_server()
    visible = state.visible(server)
    installed = seen.api.installed if seen and seen.api else ()
    models: list[LoadedModel] = []
    overhead = server.settings.gpu_overhead if server.settings else 0
    headroom = Headroom(seen, state.residents.current, state.server.gpus, overhead) if seen else None
    if seen and headroom:
        by_name = {model.name: model for model in installed}
        last_answer = (state.traffic.last_answer or 0) if visible.log and not state.logs.replaying else None
        for resident in state.residents.current:
            on_disk, room = by_name.get(resident.listed.name), headroom.room(resident)
            models.append(describe(resident, seen, server, on_disk, room, last_answer))
    return Snapshot(
        polled=seen.time if seen else None,
        up=seen.api is not None if seen else None,
        server=server,
        installed=installed,
        models=tuple(models),
        orphans=tuple(state.residents.orphans) if seen and seen.processes else None,
        memory=seen.memory if seen else None,
        gpus=(seen and seen.gpus) or (),
        room=headroom.room() if headroom else None,
        visible=visible,
        tallies=state.ledger.frozen(),
        kills=dict(state.kills.counts),
        load_failures=dict(state.loads.failures),
        last_load_failures=dict(state.loads.last_failures),
        load_durations=state.loads.durations.frozen(),
        evictions=state.evictions,
        requests=dict(state.traffic.requests),
        request_durations={route: buckets.frozen() for route, buckets in state.traffic.durations.items()},
        sources=state.logs.with_polled(seen),
        log_counts=dict(state.logs.counts),
        proxy=state.proxied.frozen(),
    )


def history_of(state: State) -> History:
    loads = state.loads
    return History(
        loads=tuple(map(loads.frozen, loads.history)),
        foretold=state.assembly.foretold().frozen(),
        cuts=tuple(cut._replace(model=loads.model_of(load)) for cut, load in state.prompts.cuts),
        kills=tuple(kill.frozen(loads) for kill in state.kills.history),
        troubles=state.ledger.troubles(time.time()),
        largest_prompt_cache=state.prompts.largest_cache,
        forecasts=_past_forecasts(state),
    )


def _past_forecasts(state: State) -> dict[str, Forecast]:
    if not state.seen or not (api := state.seen.api):
        return {}
    latest = {state.loads.model_of(load): load for load in state.loads.history}
    server, forecasts = state.describe_server(), {}
    for model in api.installed:
        load, info = latest.get(model.name), api.infos.get(model.digest)
        if load and info and not info.model.unsizable and (applied := applied_settings(info, load, server)):
            forecasts[model.name] = forecast_for(info, applied, load, server, model.size)
    return forecasts
