"""Counts by model. The log knows a model only by its weights, so a count can wait for its name."""

from collections.abc import Iterable

from ollama_exporter.records.history import History
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.snapshot import ModelTally
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.runners.runner import RunnerState, WeightsAndContext
from ollama_exporter.tracker.tally import Tally

MAX_REMOVED = 64  # models that are no longer installed, but keep their counters
_MAX_UNNAMED = 256
_UNTOUCHED = ModelTally()


class Tallies:
    def __init__(self, windowed: bool) -> None:
        self._windowed = windowed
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
            self.unnamed[key] = Tally(self._windowed)
        return self.unnamed[key]

    def named(self, model: str) -> Tally:
        # Moved to the end, so that the one unused for longest is the first to be forgotten.
        tally = self._named[model] = self._named.pop(model) if model in self._named else Tally(self._windowed)
        tally.frozen = None
        if len(self._named) > len(self._present) + 2 * MAX_REMOVED:
            self._forget_removed()
        return tally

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

    def added_to(self, history: History) -> History:
        tallies = self._named.items()
        return history._replace(
            troubles=frozen({(kind, m): each for m, t in tallies for kind, each in t.troubles().items()}),
            clients=frozen({(kind, m): each for m, t in tallies for kind, each in t.clients().items()}),
            traffic=frozen({model: traffic for model, tally in tallies if (traffic := tally.traffic())}),
        )

    def _forget_removed(self) -> None:
        present = {*self._present, UNKNOWN}
        for model in [model for model in self._named if model not in present][:-MAX_REMOVED]:
            forgotten = self._named.pop(model)
            if not self._windowed:  # A saved log is reported whole.
                self._named.setdefault(UNKNOWN, Tally(self._windowed)).absorb(forgotten)
                self._named[UNKNOWN].frozen = None
