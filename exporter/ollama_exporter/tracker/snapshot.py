"""Copies the tracker's state, under its lock. Sizing follows outside it, in `pricing`."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress

from ollama_exporter.grammar.hosting import from_cgroup
from ollama_exporter.records.history import History
from ollama_exporter.records.readings import ModelInfo, Observation, SourceState
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.snapshot import Server, Snapshot, Visible
from ollama_exporter.records.thresholds import STUCK_AFTER
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.requests.silence import SILENT
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.state import State

_MAX_NAMES = 64


def copy_state(state: State, with_history: bool) -> Snapshot:
    seen, server = state.seen, state.describe_server()
    visible, infos = state.visible(server), state.listing.infos
    last_answer = (state.access.last_answer or 0) if visible.log and not state.logs.replaying else None
    loaded = (
        [
            _with_requests(
                _loaded(runner, state.listing.is_up(runner, seen), seen, server, last_answer),
                runner,
                state,
                visible,
            )
            for runner in state.listing.current
        ]
        if seen
        else []
    )
    silent = SourceState.of("requests", SILENT)
    process = seen.processes.server if seen and seen.processes else None
    return Snapshot(
        now=None if state.saved_log else time.time(),
        unit=state.unit,
        polled=seen.time if seen else None,
        up=seen.api is not None if seen else None,
        server=server,
        hosting=(process and from_cgroup(process.cgroup, state.unit)) or state.hosting,
        earlier=tuple(state.earlier),
        installed=seen.api.installed if seen and seen.api else (),
        loaded=tuple(loaded),
        orphans=tuple(state.listing.orphans) if seen and seen.processes else None,
        memory=seen.memory if seen else None,
        gpus=(seen and seen.gpus) or (),
        visible=visible,
        tallies=frozen(state.tallies.frozen()),
        kills=frozen(state.kills.counts),
        load_failures=frozen(state.runners.failures),
        last_load_failures=frozen(state.runners.last_failures),
        load_durations=state.runners.durations.frozen(),
        evictions=state.evictions,
        failures=state.failures.frozen(None if state.saved_log else time.time(), with_history),
        requests=frozen(state.access.requests),
        request_durations=frozen({route: each.frozen() for route, each in state.access.durations.items()}),
        sources=state.logs.with_polled(seen) + (silent,) * state.is_silent(server),
        log_counts=frozen(state.logs.counts),
        proxy=state.proxied.frozen(),
        history=_history(state, infos) if with_history else History(),
        infos=frozen(infos),
        period=state.logs.period,
    )


def _loaded(
    state: RunnerState, up: bool | None, seen: Observation, server: Server, last_answer: float | None
) -> Runner:
    """`last_answer` is when any request last finished: 0 for never, None if the log is not seen."""
    runner, ps, process = state.frozen(), state.ps, state.process
    assert ps
    alive, pid = up is not False, process.pid if process else 0
    if runner.gpu_ratio is None and ps.size and ps.vram is not None:
        runner = runner._replace(gpu_ratio=min(ps.vram / ps.size, 1))
    if alive and state.facts.engine is Engine.LLAMA_SERVER:
        limit = state.facts.prompt_cache_limit
        runner = runner._replace(
            prompt_cache_limit=server.default_prompt_cache if limit is None else limit,
        )
    else:
        runner = runner._replace(prompt_cache=None)
    return runner._replace(
        name=ps.name,
        weights=runner.weights if alive else frozen({}),
        cache=runner.cache if alive and (state.finished or state.registered) else frozen({}),
        ps=ps,
        info=state.info,
        process=process,
        up=up,
        stuck=None if last_answer is None else alive and _is_stuck(state, seen.time, last_answer),
        faults_per_second=state.faults_per_second,
        gpu_memory=frozen({gpu.id: gpu.processes[pid] for gpu in seen.gpus or () if pid in gpu.processes}),
    )


def _with_requests(runner: Runner, tracked: RunnerState, state: State, visible: Visible) -> Runner:
    """What the lines about requests say of a runner holds only while they come and can be tied to it."""
    trails = state.requests.trails
    runner = runner._replace(names=_names(runner, state.listing.names_on(runner.facts.weights or "")))
    if runner.up is False or runner.facts.engine is not Engine.LLAMA_SERVER:
        return runner._replace(checkpoints=None)
    if not visible.prompts:
        return runner._replace(prompt_cache=None, checkpoints=None)
    trail = trails.find(tracked)
    suspected = [each for each in trails.unknown if tracked in each.suspects and each.last >= 0]
    whole = tracked.announced and not suspected
    # Their sizes are logged when a request changes them, so they are 0 if the whole run was seen without.
    return runner._replace(
        running=None if any(each.running for each in suspected) else len(trail.running) if trail else 0,
        prompt_cache=runner.prompt_cache or (0 if whole else runner.prompt_cache),
        checkpoints=runner.checkpoints or (0 if whole else runner.checkpoints),
    )


def _names(runner: Runner, on_its_weights: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (runner.name, *on_its_weights))))


def _is_stuck(runner: RunnerState, now: float, last_answer: float) -> bool:
    """The expiry moves only when a runner goes idle, so a busy one can be past it too."""
    expires = runner.ps and runner.ps.expires
    if runner.facts.engine is Engine.LLAMA_SERVER and runner.last_answer:
        last_answer = runner.last_answer
    return bool(expires and now - max(expires, last_answer) > STUCK_AFTER)


def _history(state: State, infos: Mapping[str, ModelInfo]) -> History:
    runners = state.runners
    past = [runner._replace(info=infos.get(runner.label)) for runner in map(runners.frozen, runners.history)]
    named: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
    for runner in past:
        if runner.name and len(names := named[runner.facts.weights]) < _MAX_NAMES:
            names[runner.name] = None
    past = [
        runner._replace(
            names=_names(runner, state.listing.names_on(runner.facts.weights) or named[runner.facts.weights])
        )
        if runner.facts.weights
        else runner
        for runner in past
    ]
    period = state.logs.period
    # A load is counted when it ends.
    listed = [period.holds(runner.ended or runner.started) for runner in runners.history]
    cuts = state.counts.cuts()
    times = (
        [runner.started for runner in past],
        [cut.time for cut in cuts],
        [kill.at.time for kill in state.kills.history],
        [crash.incident.at.time for crash in state.crashes.history],
        [change.time for change in state.uptime.history],
    )
    oldest = (each[0] for each in times if len(each) == state.uptime.history.maxlen)
    history = History(
        runners=tuple(compress(past, listed)),
        unlisted=tuple(compress(past, (not shown for shown in listed))),
        unstarted=state.loads.unstarted(),
        cuts=cuts,
        server_changes=tuple(state.uptime.history),
        whole_since=max(filter(None, oldest), default=None),
        kills=tuple(kill.frozen(runners) for kill in state.kills.history if kill.at.listed),
        largest_prompt_cache=state.requests.largest_cache,
    )
    return state.tallies.added_to(history)
