"""What happened when: loads, cuts, crashes and kills, between Ollama's starts and stops."""

import math
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from ollama_exporter.findings.finding import at_context
from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.failures import Crash
from ollama_exporter.records.history import Kill, ServerChange, ServerState
from ollama_exporter.records.names import UNKNOWN, is_name
from ollama_exporter.records.period import format_time
from ollama_exporter.records.request import Request
from ollama_exporter.records.runner import Failure, Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, format_duration, plural

_PAUSE = 1800  # seconds without a like event, which end a run
_LONGEST_CYCLE = 8  # entries
_LOADED, _LOADING, _CUT = "Loaded", "Loading", "Prompt cut"
_SERVER_STATES = {
    ServerState.STARTED: ("Started", "good", ""),
    ServerState.STOPPED: ("Stopped", "plain", "by systemd"),
    ServerState.KILLED: ("Stopped", "critical", "after an OOM kill"),
    ServerState.UNREACHABLE: ("Down", "critical", "stopped answering"),
    ServerState.REACHABLE: ("Up", "good", "answered again"),
}
_FAILURES = {
    Failure.HOST_MEMORY: "out of host memory",
    Failure.GPU_MEMORY: "out of GPU memory",
    Failure.CACHE_TYPE: "its cache type needs flash attention",
    Failure.TIMEOUT: "timed out or cancelled",
    Failure.KILLED: "its runner was killed",
}
_CRASHES = {
    Reason.GPU_MEMORY: "out of GPU memory",
    Reason.HOST_MEMORY: "out of host memory",
    Reason.ILLEGAL_ACCESS: "illegal access",
    Reason.GPU_ERROR: "GPU error",
    Reason.ASSERTION: "failed assertion",
    Reason.KILLED: "killed by a signal",
}
_KILLERS = {
    Killer.KERNEL: "by the kernel",
    Killer.CGROUP: "by a memory limit",
    Killer.OOMD: "by systemd-oomd",
    Killer.EARLYOOM: "by earlyoom",
}


class _Event(NamedTuple):
    time: float | None
    kind: str
    tone: str
    subject: str
    cause: str = ""
    context: int | None = None
    figure: float | None = None  # seconds of a load, tokens of a prompt, or bytes of a killed process
    kept: int | None = None
    client: str | None = None

    @property
    def likeness(self) -> Hashable:
        return self.kind, self.subject, self.cause

    @property
    def is_routine(self) -> bool:
        return self.kind in (_LOADED, _LOADING, _CUT)


_Run = list[_Event]


class Entry(NamedTuple):
    """One event, or a run of like ones."""

    time: float | None
    kind: str
    tone: str  # good, plain, warning or critical
    subject: str
    detail: str
    times: int
    left_out: int  # events between the entry before and this one

    @property
    def day(self) -> str:
        return f"{datetime.fromtimestamp(self.time):%a %Y-%m-%d}" if self.time else "At an unknown time"

    @property
    def clock(self) -> str:
        return f"{datetime.fromtimestamp(self.time):%H:%M:%S}" if self.time else ""


class Timeline(NamedTuple):
    entries: list[Entry]  # oldest first, and then those with no time
    zone: str
    note: str  # what it lacks


def timeline(snapshot: Snapshot, limit: int) -> Timeline:
    """At most `limit` entries: the newest, but up to half go to failures however old."""
    events = sorted(_events(snapshot), key=lambda event: event.time or math.inf)
    runs = list(_without_cycles(list(_runs(events))))
    failures = [n for n, (first, *_) in enumerate(runs) if _is_failure(first)]
    shown = set(failures[max(len(failures) - limit // 2, 0) :])
    shown.update([n for n in reversed(range(len(runs))) if n not in shown][: limit - len(shown)])
    entries, left_out = [], 0
    for n, run in enumerate(runs):
        if n in shown:
            first = run[0]
            entries.append(
                Entry(first.time, first.kind, first.tone, first.subject, _detail(run), len(run), left_out)
            )
        left_out = 0 if n in shown else left_out + len(run)
    zones = (
        datetime.fromtimestamp(entry.time).astimezone().tzname() or "" for entry in entries if entry.time
    )
    since = snapshot.history.whole_since
    note = f"Not every event before {format_time(since)} was kept." if since else ""
    return Timeline(entries, "/".join(dict.fromkeys(zones)), note)


def _is_failure(event: _Event) -> bool:
    return event.tone in ("warning", "critical") and not event.is_routine


def _events(snapshot: Snapshot) -> Iterator[_Event]:
    """In the order that events with the same time most likely had."""
    history = snapshot.history
    changes = [_server(change) for change in _not_repeated(history.server_changes)]
    killed = {(kill.runner.started, kill.runner.facts) for kill in history.kills if kill.runner}
    yield from (change for change in changes if change.tone == "good")
    yield from (_load(load, (load.started, load.facts) in killed) for load in history.runners)
    yield from map(_cut, history.cuts)
    yield from map(_crash, snapshot.failures.crashes)
    yield from map(_kill, history.kills)
    yield from (change for change in changes if change.tone != "good")


def _not_repeated(changes: Sequence[ServerChange]) -> Iterator[ServerChange]:
    """A poll adds nothing to a start or stop that the log has shown."""
    was_up = None
    for change in sorted(changes, key=lambda change: change.time or 0):
        is_up = change.state in (ServerState.STARTED, ServerState.REACHABLE)
        if change.state not in (ServerState.REACHABLE, ServerState.UNREACHABLE) or is_up != was_up:
            yield change
        was_up = is_up


def short_name(model: str | None) -> str:
    if not model or model == UNKNOWN:
        return "unidentified model"
    return model if is_name(model) else model[:19]


def _server(change: ServerChange) -> _Event:
    kind, tone, cause = _SERVER_STATES[change.state]
    return _Event(change.time, kind, tone, f"Ollama {change.version or ''}".strip(), cause)


def _load(load: Runner, was_killed: bool) -> _Event:
    event = _Event(
        load.started, _LOADED, "plain", short_name(load.identity), "", load.context, load.load_seconds
    )
    if load.failure and not was_killed:  # A kill has its own entry, at its own time.
        cause = _FAILURES.get(load.failure, "")
        return event._replace(kind="Load failed", tone="warning", cause=cause, figure=None)
    return event._replace(kind=_LOADING, figure=None) if load.failure or event.figure is None else event


def _cut(cut: Request) -> _Event:
    model = short_name(cut.model or cut.weights)
    return _Event(cut.time, _CUT, "warning", model, "", None, cut.sent, cut.kept, cut.client)


def _crash(crash: Crash) -> _Event:
    model, context = (crash.runner.identity, crash.runner.context) if crash.runner else (None, None)
    return _Event(
        crash.time, "Crashed", "critical", short_name(model), _CRASHES.get(crash.reason, ""), context
    )


def _kill(kill: Kill) -> _Event:
    process = kill.comm or "a process"
    subject, tone = (process, "critical") if kill.ours else (f"{process} (not Ollama's)", "plain")
    event = _Event(kill.time, "OOM kill", tone, subject, _KILLERS[kill.killer], figure=kill.resident)
    if runner := kill.runner:
        cause = event.cause + " while loading" * bool(runner.failure)
        return event._replace(subject=short_name(runner.identity), cause=cause, context=runner.context)
    return event


def _follows(run: _Run, event: _Event) -> bool:
    last = run[-1]
    if last.time and event.time:
        return last.likeness == event.likeness and event.time - last.time <= _PAUSE
    return last.likeness == event.likeness and last.time == event.time


def _runs(events: Sequence[_Event]) -> Iterator[_Run]:
    """Loads and cuts fold past each other, but never past a start, a stop or a failure."""
    for is_routine, stretch in groupby(events, key=lambda event: event.is_routine):
        runs: list[_Run] = []
        latest: dict[Hashable, _Run] = {}
        for event in stretch:
            if is_routine and (run := latest.get(event.likeness)) and _follows(run, event):
                run.append(event)
            else:
                runs.append([event])
                latest[event.likeness] = runs[-1]
        yield from runs


def _without_cycles(runs: Sequence[_Run]) -> Iterator[_Run]:
    """A loop, such as load, kill, stop and start, stands once if it went round three times."""
    start = 0
    while start < len(runs):
        length, end = 1, start + 1
        for cycle in range(1, _LONGEST_CYCLE + 1):
            reach = start + cycle
            while reach < len(runs) and _follows(runs[reach - cycle], runs[reach][0]):
                reach += 1
            # Only whole rounds fold, so that the last entry is still the last thing that happened.
            if (rounds := (reach - start) // cycle) >= min(cycle + 1, 3):
                length, end = cycle, start + rounds * cycle
                break
        for offset in range(length):
            yield [event for run in runs[start + offset : end : length] for event in run]
        start = end


def _detail(run: _Run) -> str:
    first, last, several = run[0], run[-1], len(run) > 1
    contexts = sorted({event.context for event in run if event.context})
    parts = [plural(len(run), "time") + _until(first.time, last.time)] if several else []
    where = f" at contexts {contexts[0]:,} to {contexts[-1]:,}" if len(contexts) > 1 else ""
    parts.append(f"{first.cause}{where or at_context(max(contexts, default=None))}".strip())
    largest = max(run, key=lambda event: event.figure or 0)
    if largest.figure and first.kind == _LOADED:
        seconds = format_duration(sum(event.figure or 0 for event in run))
        parts.append(f"{seconds} in all" if several else f"in {seconds}")
    elif largest.figure and first.kind == _CUT:
        kept = f" cut to {largest.kept:,}" if largest.kept else ""
        parts.append(f"{'up to ' * several}{largest.figure:,.0f} tokens{kept * (not several)}")
    elif largest.figure:
        parts.append(f"holding {'up to ' * several}{format_bytes(largest.figure)}")
    clients = {event.client for event in run}
    if len(known := clients - {None}) > 1:
        parts.append(f"from {len(known):,} clients")
    elif len(clients) == 1 and first.client:
        parts.append(f"from {first.client}")
    return ", ".join(filter(None, parts))


def _until(first: float | None, last: float | None) -> str:
    if not first or not last or int(first) == int(last):
        return ""
    end = datetime.fromtimestamp(last)
    same_day = end.date() == datetime.fromtimestamp(first).date()
    return f" until {end:%H:%M:%S}" if same_day else f" until {format_time(last)}"
