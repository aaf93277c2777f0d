"""Adds room and prices to the runners of a saved log, from what their loads logged."""

import math
from collections.abc import Sequence

from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.history import Kill
from ollama_exporter.records.price import Room
from ollama_exporter.records.runner import HOST, Runner, RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.thresholds import SPILL
from ollama_exporter.sizing.fit import reserve_for
from ollama_exporter.sizing.price import in_room, largest_fit, price_as
from ollama_exporter.sizing.runners import setup_from_log
from ollama_exporter.tracker.pricing.room import logged_room

_LONGEST_CONTEXT = 262_144  # that is searched where the log lacks the trained length
_MOST_PRICED = 200


def with_logged_prices(snapshot: Snapshot, reserve: int | None) -> Snapshot:
    """Prices the last runner of each weights, and those that failed or were killed."""
    history = snapshot.history
    kills = [kill for kill in history.kills if kill.ours and kill.runner]
    killed = {_key(kill.runner) for kill in kills if kill.runner}
    limit = _cgroup_limit(kills, [each for each in history.runners if _key(each) not in killed])
    if reserve is None:
        total = next((ram for each in reversed(history.runners) if (ram := each.logged.total_ram)), None)
        reserve = reserve_for(limit or total, in_cgroup=bool(limit))

    ranked = sorted(
        history.runners, key=lambda each: (bool(each.cache), not each.failure, bool(each.weights))
    )
    witnesses = {each.facts.weights: each for each in ranked}
    last = {each.facts.weights: each for each in history.runners}
    last_loaded = {each.facts.weights: each for each in history.runners if not each.failure}
    troubled = [each for each in history.runners if each.failure or _key(each) in killed]
    wanted = [*troubled[-_MOST_PRICED:], *[*last_loaded.values(), *last.values()][-_MOST_PRICED:]]

    priced: dict[tuple[float | None, RunnerFacts], Runner] = {}
    for runner in wanted:
        server = snapshot.server_at(runner.started)
        room = logged_room(server, runner, reserve, alone=len(last) == 1)
        room = _limited(room, runner, max(limit - reserve, 0)) if limit else room
        witness = witnesses[runner.facts.weights] if runner.facts.weights else runner
        priced[_key(runner)] = _priced(runner._replace(room=room), server, witness)

    def with_price(runner: Runner) -> Runner:
        if not (found := priced.get(_key(runner))):
            return runner
        return runner._replace(setup=found.setup, room=found.room, price=found.price, fit=found.fit)

    runners = tuple(map(with_price, history.runners))
    all_kills = tuple(kill._replace(runner=kill.runner and with_price(kill.runner)) for kill in history.kills)
    return snapshot._replace(
        reserve=reserve,
        whole_room=_emptiest([each.room for each in priced.values() if each.room]),
        history=history._replace(runners=runners, kills=all_kills),
    )


def _key(runner: Runner) -> tuple[float | None, RunnerFacts]:
    return runner.started, runner.facts


def _cgroup_limit(kills: Sequence[Kill], survivors: Sequence[Runner]) -> int:
    """The log shows the host's memory, but a kill under a limit shows about where that is. 0 is none."""
    held = [(kill.time or 0, kill.resident or 0) for kill in kills if kill.killer is not Killer.CGROUP]
    held += [(each.started or 0, each.cache.get(HOST, 0)) for each in survivors if not each.failure]

    def was_lifted(kill: Kill) -> bool:
        return any(time > (kill.time or math.inf) and size > (kill.resident or 0) for time, size in held)

    limited = [kill for kill in kills if kill.killer is Killer.CGROUP][-_MOST_PRICED:]
    return max((kill.resident or 0 for kill in limited if not was_lifted(kill)), default=0)


def _limited(room: Room | None, runner: Runner, ram: int) -> Room | None:
    if not room:
        return None if runner.gpu_ratio else Room(ram, on_gpu=False)
    ram = ram if room.ram is None else min(room.ram, ram)
    return room._replace(host=ram) if room.on_gpu else room._replace(size=ram)


def _priced(runner: Runner, server: Server, witness: Runner) -> Runner:
    setup = None if runner.facts.engine is Engine.MLX else setup_from_log(runner, server, witness)
    if not setup or not setup.running:
        return runner
    cost, room = price_as(setup, setup.running), runner.room
    if room and room.on_gpu and runner.gpu_ratio and not runner.failure:
        # Where the estimate and the load disagree on whether it fits, the load is right.
        if runner.gpu_ratio == 1:
            room = room._replace(size=max(room.size, cost.gpu))
        elif runner.gpu_ratio < SPILL and cost.gpu <= room.size:
            room = room._replace(size=cost.gpu - runner.weights.get(HOST, 0) - runner.cache.get(HOST, 0))
    fit = largest_fit(setup, room, _LONGEST_CONTEXT)
    return runner._replace(setup=setup, room=room, price=in_room(setup, cost, room), fit=fit)


def _emptiest(rooms: list[Room]) -> Room | None:
    """The most that any load found free is the nearest that the log comes to an idle server."""
    return max(rooms, key=lambda room: (room.on_gpu, room.size), default=None)
