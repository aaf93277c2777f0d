"""Counts by model. The log knows a model only by its weights, so a count can wait for its name."""

import time
from collections import defaultdict
from collections.abc import Iterable

from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.history import Occurrences, Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.records.request import Request
from ollama_exporter.records.snapshot import FILL_RATIOS, Count, ModelTally
from ollama_exporter.records.thresholds import WINDOW
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.buckets import Buckets
from ollama_exporter.tracker.runner import RunnerState, WeightsAndContext

MAX_REMOVED = 64  # models that are no longer installed, but keep their counters
_MAX_UNNAMED = 256
_SLICE = 120  # seconds of the window that expire together
_UNTOUCHED = ModelTally()


class Tally:
    __slots__ = ("counts", "fill", "frozen", "last_chat_cut", "last_cut", "last_kills", "since", "troubles")

    def __init__(self) -> None:
        self.counts: defaultdict[Count, float] = defaultdict(float)
        self.fill: Buckets | None = None
        self.last_cut: Request | None = None
        self.last_chat_cut: float | None = None
        self.last_kills: dict[Killer, float] = {}
        self.troubles: dict[tuple[Trouble, float], Occurrences] = {}
        self.since = time.monotonic()
        self.frozen: ModelTally | None = None

    def filling(self) -> Buckets:
        self.fill = self.fill or Buckets(FILL_RATIOS)
        return self.fill

    def cut(self, cut: Request) -> None:
        if not self.last_cut or (cut.time or 0) >= (self.last_cut.time or 0):
            self.last_cut = cut

    def chat_cut(self, when: float | None) -> None:
        self.last_chat_cut = max(self.last_chat_cut or 0, when or 0) or None

    def killed(self, killer: Killer, when: float) -> None:
        self.last_kills[killer] = max(self.last_kills.get(killer, 0), when)

    def extend(self, key: tuple[Trouble, float], events: Occurrences) -> None:
        self.troubles[key] = self.troubles[key].joined(events) if key in self.troubles else events

    def absorb(self, other: "Tally") -> None:
        for count, amount in other.counts.items():
            self.counts[count] += amount
        if other.fill:
            self.filling().absorb(other.fill)
        if other.last_cut:
            self.cut(other.last_cut)
        self.chat_cut(other.last_chat_cut)
        for killer, when in other.last_kills.items():
            self.killed(killer, when)
        for key, events in other.troubles.items():
            self.extend(key, events)

    def freeze(self) -> ModelTally:
        if not self.frozen:
            fill = self.fill.frozen() if self.fill else None
            self.frozen = ModelTally(
                frozen(self.counts), fill, self.last_cut, self.last_chat_cut, frozen(self.last_kills)
            )
        return self.frozen


class Tallies:
    def __init__(self, windowed: bool, period: Period = ALL_TIME) -> None:
        self._windowed, self._period = windowed, period
        self._named: dict[str, Tally] = {}
        self._present: tuple[str, ...] = ()
        self.unnamed: dict[WeightsAndContext, Tally] = {}

    def of(self, runner: RunnerState | None) -> Tally:
        """The tally to change for a load, or for a line that fits none."""
        if not runner or runner.name or not (key := runner.key):
            return self.named((runner and runner.name) or UNKNOWN)
        if key not in self.unnamed:
            if len(self.unnamed) >= _MAX_UNNAMED:
                self.name(next(iter(self.unnamed)), UNKNOWN)
            self.unnamed[key] = Tally()
        return self.unnamed[key]

    def named(self, model: str) -> Tally:
        # Moved to the end, so that the one unused for longest is the first to be forgotten.
        tally = self._named[model] = self._named.pop(model) if model in self._named else Tally()
        tally.frozen = None
        if len(self._named) > len(self._present) + 2 * MAX_REMOVED:
            self._forget_removed()
        return tally

    def note(
        self, tally: Tally, trouble: Trouble, when: float | None, value: float = 0, context: int | None = None
    ) -> None:
        if not self._period.holds(when):
            return
        key = (trouble, (when or 0) // _SLICE * _SLICE if self._windowed else 0)
        if self._windowed and key not in tally.troubles:
            now = time.time()
            tally.troubles = {
                old: events for old, events in tally.troubles.items() if _is_current(old[1], now)
            }
        tally.extend(key, Occurrences(1, value, value, context, when))

    def name(self, key: WeightsAndContext, model: str) -> None:
        if waiting := self.unnamed.pop(key, None):
            self.named(model).absorb(waiting)

    def set_present(self, models: Iterable[str]) -> None:
        """Those that are installed or loaded. Their counters exist, at 0, before any event."""
        self._present = tuple(dict.fromkeys(models))
        self._forget_removed()

    def remembers(self, model: str) -> bool:
        return model in self._named or model == UNKNOWN or model in self._present

    def frozen(self) -> dict[str, ModelTally]:
        untouched = dict.fromkeys((*self._present, UNKNOWN), _UNTOUCHED)
        return untouched | {model: self._named[model].freeze() for model in sorted(self._named)}

    def troubles(self, now: float) -> dict[tuple[Trouble, str], Occurrences]:
        troubles: dict[tuple[Trouble, str], Occurrences] = {}
        for model, tally in self._named.items():
            for (trouble, start), events in tally.troubles.items():
                if not self._windowed or _is_current(start, now):
                    key = (trouble, model)
                    troubles[key] = troubles[key].joined(events) if key in troubles else events
        return troubles

    def _forget_removed(self) -> None:
        present = {*self._present, UNKNOWN}
        for model in [model for model in self._named if model not in present][:-MAX_REMOVED]:
            forgotten = self._named.pop(model)
            if not self._windowed:  # A saved log is reported whole.
                self._named.setdefault(UNKNOWN, Tally()).absorb(forgotten)
                self._named[UNKNOWN].frozen = None


def _is_current(slice_start: float, now: float) -> bool:
    return -WINDOW < now - slice_start < WINDOW + _SLICE
