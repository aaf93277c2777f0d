"""Counts each killed process once, though up to three programs report it, and finds its model."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from ollama_exporter.records.events.kills import (
    GroupDoomed,
    Holder,
    Killer,
    KillEvent,
    OomReportBegan,
    ProcessKilled,
    TaskListed,
    UnitFailed,
    UnitKilled,
)
from ollama_exporter.records.history import Kill
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.tracker.failures.task_table import Place, TaskTable
from ollama_exporter.tracker.failures.victims import Verdict, Victims
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

NOTICE_WAIT = 2.0  # seconds that systemd's notice waits for the kernel's report, which says more
_SAME_INCIDENT = 15.0
_SAME_PROCESS = 60.0
_STOP_TIMEOUT = 100.0  # systemd's default, and a little
_LOOK_BACK = 64
_BY_THE_KERNEL = (Killer.KERNEL, Killer.CGROUP)


@dataclass(eq=False, slots=True)
class KillState:
    at: When
    verdict: Verdict
    killer: Killer
    victim: ProcessKilled | None = None
    runner: RunnerState | None = None
    place: Place | None = None
    holder: Holder | None = None
    claimed: bool = False  # as the cause of a death that Ollama logged
    noticed: bool = False  # systemd has reported it
    confirmed: bool = False  # so has the killer itself
    unit_failed: bool = False
    seen: float = field(default_factory=time.monotonic)

    @property
    def ours(self) -> bool:
        return self.verdict is not Verdict.OTHER

    def frozen(self, runners: Runners) -> Kill:
        pid, comm, resident = (v.pid, v.comm, v.resident) if (v := self.victim) else (None, None, None)
        presumed, runner = (
            self.verdict is Verdict.PRESUMED,
            runners.frozen(self.runner) if self.runner else None,
        )
        return Kill(self.at.time, self.ours, presumed, self.killer, pid, comm, resident, runner, self.holder)


class Kills:
    def __init__(
        self, tallies: Tallies, runners: Runners, victims: Victims, remembered: int, saved_log: bool
    ) -> None:
        self._tallies, self._runners, self._victims = tallies, runners, victims
        self._saved_log = saved_log
        self._report_killer: Killer | None = None
        self._first_victim: KillState | None = None
        self._group: str | None = None
        self._table = TaskTable()
        self._undecided: deque[tuple[KillState, list[RunnerState]]] = deque(maxlen=_LOOK_BACK)
        self.waiting: list[KillState] = []
        self.history: deque[KillState] = deque(maxlen=remembered)
        self.counts: Counter[tuple[bool, Killer]] = Counter()
        self.on_kill: Callable[[KillState], None] = lambda kill: None
        runners.on_end.append(self._load_ended)

    def apply(self, event: KillEvent, at: When) -> None:
        match event:
            case OomReportBegan(killer):
                self._report_killer, self._group = killer, None
                # Before Linux 5.1 a second opening line, with the killer, follows the table.
                self._table = self._table if killer else TaskTable()
            case TaskListed():
                self._table.add(event)
            case GroupDoomed(cgroup):
                self._group = cgroup
            case ProcessKilled():
                self._process_killed(event, at)
            case UnitKilled():
                self._unit_killed(event, at)
            case UnitFailed(unit):
                self._unit_failed(unit, at)

    def settle(self, seen_before: float) -> None:
        """Counts the notices that no report has followed."""
        while self.waiting and self.waiting[0].seen < seen_before:
            self._count(self.waiting.pop(0))

    def reconsider(self) -> None:
        """The kernel's backlog may have been read before the loads in Ollama's."""
        for kill in self._recent():
            if not kill.runner and not kill.at.counted and kill.at.exact:
                self._blame(kill, kill.at)
                self._restamp(kill)

    def explains(self, runner: RunnerState | None, at: When) -> bool:
        return any(self.claim(kill, runner, at) for kill in (*self.waiting, *self._recent()))

    def claim(self, kill: KillState, runner: RunnerState | None, at: When) -> bool:
        """Whether this kill is why a runner was found dead at that time. It can explain only one."""
        if not kill.ours or kill.claimed or (kill.runner and not kill.runner.finished):
            return False
        if runner and kill.runner and runner.facts.weights != kill.runner.facts.weights:
            return False
        if self._gap(kill, at) is not None and kill.at.exact and at.exact:
            began = (runner and runner.started) or 0
            if not began - 1 <= kill.at.exact < at.exact + _SAME_INCIDENT:
                return False
        kill.claimed = True
        if not kill.runner:
            kill.runner = runner
            self._restamp(kill)
        return True

    def _process_killed(self, victim: ProcessKilled, at: When) -> None:
        first = self._first_victim
        if victim.cgroup or not first or not self._near(first, _SAME_INCIDENT, at):
            self._group = None
        if known := next((kill for kill in self._recent() if self._is_same_process(kill, victim, at)), None):
            known.victim = victim._replace(
                resident=victim.resident or (known.victim and known.victim.resident)
            )
            known.holder = self._table.largest_other(victim) or known.holder
            if not known.runner:
                self._blame(known, known.at)  # Only now is its size known.
                self._restamp(known)
            return
        # A group kill can name its first victim again, by the id of one of its threads.
        if self._group and first and first.victim and victim.virtual_size == first.victim.virtual_size:
            return

        victim = victim._replace(cgroup=victim.cgroup or self._group)
        killer = victim.killer or self._report_killer or Killer.KERNEL
        verdict = self._victims.judge(victim, at.time, loading=self._loading(at) is not None)
        kill = KillState(at, verdict, killer, victim, confirmed=True)
        if killer in _BY_THE_KERNEL:
            kill.place, kill.holder = self._table.place(victim), self._table.largest_other(victim)
        if not self._group:
            self._first_victim = kill
        if kill.ours and killer in _BY_THE_KERNEL and self._takes_over_notice(kill, at):
            return
        self._blame(kill, at)
        self._count(kill)

    def _takes_over_notice(self, kill: KillState, at: When) -> bool:
        """True if systemd's notice of this kill came first and has been counted."""
        self.settle(time.monotonic() - NOTICE_WAIT)
        for notice in (*self.waiting, *self._recent()):
            if (
                notice.killer in _BY_THE_KERNEL
                and not notice.confirmed
                and self._near(notice, _SAME_INCIDENT, at)
            ):
                if notice in self.waiting:
                    self.waiting.remove(notice)
                    kill.noticed = True
                    return False
                notice.victim, notice.killer, notice.confirmed = kill.victim, kill.killer, True
                notice.place, notice.holder = kill.place, kill.holder
                return True
        return False

    def _unit_killed(self, event: UnitKilled, at: When) -> None:
        ours = self._victims.holds_ollama(event.unit) or self._victims.is_above_ollama(event.unit)
        if event.by_systemd and not ours:
            return  # Slices repeat the notices of their units.
        verdict = Verdict.OURS if ours else Verdict.OTHER
        kill = KillState(at, verdict, event.killer, noticed=event.by_systemd, confirmed=not event.by_systemd)
        if ours and (known := next((k for k in self._recent() if self._is_same_incident(k, kill, at)), None)):
            known.noticed, known.confirmed = known.noticed or kill.noticed, known.confirmed or kill.confirmed
            return
        self._blame(kill, at)
        if event.killer is Killer.OOMD:
            self._count(kill)
        else:
            self.waiting.append(kill)
            if len(self.waiting) > _LOOK_BACK:
                self._count(self.waiting.pop(0))

    def _unit_failed(self, unit: str, at: When) -> None:
        """The last resort, for a systemd that words its notice in a way we do not know."""
        if not self._victims.holds_ollama(unit):
            return
        if not self._causes(at):
            self._unit_killed(UnitKilled(unit, Killer.KERNEL, by_systemd=True), at)
        for kill in self._causes(at):
            kill.unit_failed = True

    def _causes(self, at: When) -> list[KillState]:
        kills = (kill for kill in (*self.waiting, *self._recent()) if kill.ours and not kill.unit_failed)
        return [kill for kill in kills if self._near(kill, _STOP_TIMEOUT, at)]

    def _is_same_incident(self, known: KillState, notice: KillState, at: When) -> bool:
        by_oomd = notice.killer is Killer.OOMD
        same_killer = known.killer is Killer.OOMD if by_oomd else known.killer in _BY_THE_KERNEL
        if not known.ours or not same_killer or not self._near(known, _SAME_INCIDENT, at):
            return False
        if not notice.noticed:
            return not known.confirmed
        # systemd's notices do not match kills one to one, so where times tell, any number belong.
        timed = self._gap(known, at) is not None and not by_oomd
        return known.confirmed and (timed or not known.noticed)

    def _is_same_process(self, known: KillState, victim: ProcessKilled, at: When) -> bool:
        if not known.victim or (known.victim.pid, known.victim.comm) != (victim.pid, victim.comm):
            return False
        # The summary opens a report, so a later one is about a new process with an old PID.
        opens_report = victim.cgroup and known.at.log == at.log and known.killer in _BY_THE_KERNEL
        return self._near(known, 1 if opens_report else _SAME_PROCESS, at)

    def _recent(self) -> list[KillState]:
        return list(islice(reversed(self.history), _LOOK_BACK))

    def _gap(self, kill: KillState, at: When) -> float | None:
        # Two saved logs may have their clocks in different zones.
        comparable = kill.at.log == at.log or not self._saved_log
        now = at.exact
        return abs(now - kill.at.exact) if comparable and now and kill.at.exact else None

    def _near(self, kill: KillState, seconds: float, at: When) -> bool:
        return (self._gap(kill, at) or 0) < seconds

    def _loading(self, at: When) -> RunnerState | None:
        """The load that was under way at the time. Its failure can be logged before the kill is."""
        now = at.exact
        for runner in self._runners.recent():
            if not self._is_comparable(runner, at):
                break
            if now and runner.started and runner.started > now + 1:
                continue
            if runner is self._runners.open:
                return None if runner.failure else runner
            recent = not now or not runner.ended or now < runner.ended + _SAME_INCIDENT
            return runner if recent and not runner.finished and not runner.refused else None
        return None

    def _is_comparable(self, runner: RunnerState, at: When) -> bool:
        """An undated kill can be placed only among the loads of its own log."""
        return bool(at.exact) or runner.log in (None, at.log)

    def _blame(self, kill: KillState, at: When) -> None:
        if not kill.ours:
            return
        now = at.exact
        at_the_time = self._runners.resident_at(now) if now else self._runners.resident.values()
        resident = [runner for runner in at_the_time if self._is_comparable(runner, at)]
        if not at.counted:
            # One that only a poll has seen may have been loaded since.
            resident = [runner for runner in resident if runner.started or runner.log]
        if kill.victim and (by_pid := [runner for runner in resident if runner.pid == kill.victim.pid]):
            kill.runner = by_pid[0]
            return
        loading = self._loading(at)
        if placed := _in_place(kill.place, {*resident, *filter(None, [loading])}):
            kill.runner = placed
            placed.suspected |= placed is loading
            return
        unidentified = [runner for runner in resident if runner.pid is None]
        if not loading:
            kill.runner = _only_one(unidentified or resident, kill)
            return
        kill.runner, loading.suspected = loading, True
        if unidentified and loading is self._runners.open:
            # It or an idle model: whether this load survives will tell.
            self._undecided.append((kill, unidentified))

    def _load_ended(self, runner: RunnerState) -> None:
        while self._undecided:
            kill, others = self._undecided.popleft()
            if runner.finished:
                kill.runner = _only_one(others, kill)
            if kill in self.history:
                self._stamp(kill)

    def _count(self, kill: KillState) -> None:
        self.history.append(kill)
        self.counts[kill.ours, kill.killer] += kill.at.counted
        if not any(kill is undecided for undecided, _ in self._undecided):
            self._stamp(kill)
        self.on_kill(kill)

    def _restamp(self, kill: KillState) -> None:
        """Moves the time of a kill that had no model to the one that it has now."""
        if not kill.runner or kill not in self.history:
            return
        unknown = self._tallies.named(UNKNOWN).last_kills
        if unknown.get(kill.killer) == kill.at.time:
            unknown.pop(kill.killer, None)
        for each in self._recent():
            if each is kill or not each.runner:
                self._stamp(each)

    def _stamp(self, kill: KillState) -> None:
        if kill.ours and kill.at.time:
            self._tallies.of(kill.runner).killed(kill.killer, kill.at.time)


def _in_place(place: Place | None, runners: set[RunnerState]) -> RunnerState | None:
    """Ollama logs no PID, but it logs its loads in the order in which the kernel lists their processes."""
    if not place or place.runners != len(runners) or not all(runner.started for runner in runners):
        return None
    return sorted(runners, key=lambda runner: runner.started or 0)[place.number]


def _only_one(suspects: list[RunnerState], kill: KillState) -> RunnerState | None:
    if len(suspects) > 1 and kill.victim and (size := kill.victim.resident):
        suspects = [runner for runner in suspects if runner.could_hold(size)]
    return suspects[0] if len(suspects) == 1 else None
