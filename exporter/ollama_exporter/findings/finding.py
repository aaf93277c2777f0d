"""A finding, and the wording that findings share."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from ollama_exporter.records.history import Kind, Occurrences
from ollama_exporter.records.names import UNKNOWN, is_name
from ollama_exporter.records.prescription import Change, Need
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import WINDOW
from ollama_exporter.records.units import format_duration

Severity = Literal["critical", "warning", "info"]

_MAX_MODELS = 50


class Finding(NamedTuple):
    name: str  # that of the alert for the same condition, if there is one
    severity: Severity
    model: str | None
    evidence: str
    need: Need
    weighs_change: bool = False  # The evidence ends with what the change would hold and cost.
    change: Change = Change("")  # its part of the prescription

    def with_change(self, change: Change) -> "Finding":
        return self._replace(evidence=self.evidence + change.outcome * self.weighs_change, change=change)

    @property
    def fix(self) -> str:
        """The advice on the first line, and then the commands."""
        change = self.change
        return f"{change.advice} {change.how}".strip() + f"\n{change.commands}" * bool(change.commands)


def period(snapshot: Snapshot) -> str:
    if snapshot.period.is_bounded:
        return str(snapshot.period)
    return "in this log" if snapshot.now is None else "in the last hour"


def is_recent(snapshot: Snapshot, time: float | None, window: float = WINDOW) -> bool:
    if snapshot.period.is_bounded:
        return snapshot.period.holds(time)
    return snapshot.now is None or bool(time and snapshot.now - time < window)


def when(snapshot: Snapshot, time: float | None) -> str:
    """With a leading space, or empty."""
    if not time:
        return ""
    if snapshot.now is None:
        return f" at {datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"
    return f" {format_duration(max(snapshot.now - time, 0))} ago"


def troubles(snapshot: Snapshot, trouble: Kind) -> Iterator[tuple[str | None, Occurrences]]:
    for (kind, model), events in snapshot.history.troubles.items():
        if kind is trouble:
            yield None if model == UNKNOWN else model, events


def current_runners(snapshot: Snapshot) -> Sequence[Runner]:
    """The loaded ones. In a saved log, the last of each model stands in."""
    if snapshot.now is not None:
        return snapshot.loaded
    runners = (*snapshot.history.runners, snapshot.history.unstarted)
    latest = {runner.facts.weights or runner.facts: runner for runner in runners if not runner.failure}
    return list(latest.values())[-_MAX_MODELS:]


def title(model: str | None) -> str:
    if not model:
        return "An unidentified model"
    return model if is_name(model) else f"The model with weights {model[:19]}"


def at_context(context: int | None) -> str:
    return f" at context {context:,}" if context else ""


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
