"""What the findings are drawn from, and the wording that they share."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ollama_exporter.advice import remedies
from ollama_exporter.records.history import History, Occurrences, PastLoad, Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.snapshot import LoadedModel, Room, Snapshot
from ollama_exporter.records.thresholds import WINDOW
from ollama_exporter.records.units import format_duration
from ollama_exporter.sizing.forecast import Forecast

Severity = Literal["critical", "warning", "info"]

_MAX_MODELS = 50
_SMALLEST_DEFAULT = 2048


class Finding(NamedTuple):
    name: str  # that of the alert for the same condition, if there is one
    severity: Severity
    model: str | None
    evidence: str
    advice: str
    commands: str = ""

    @property
    def fix(self) -> str:
        return f"{self.advice}\n{self.commands}".strip()


@dataclass(frozen=True)
class Case:
    snapshot: Snapshot
    history: History
    unit: str
    now: float | None  # None for a saved log, all of which counts

    @property
    def period(self) -> str:
        return "in this log" if self.now is None else "in the last hour"

    def is_recent(self, when: float | None, window: float = WINDOW) -> bool:
        return self.now is None or bool(when and self.now - when < window)

    def when(self, time: float | None) -> str:
        """With a leading space, or empty."""
        if not time:
            return ""
        if self.now is None:
            return f" at {datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"
        return f" {format_duration(max(self.now - time, 0))} ago"

    def troubles(self, trouble: Trouble) -> Iterator[tuple[str | None, Occurrences]]:
        for (kind, model), events in self.history.troubles.items():
            if kind is trouble:
                yield None if model == UNKNOWN else model, events

    def loaded(self, name: str | None) -> LoadedModel | None:
        return next((model for model in self.snapshot.models if model.name == name), None)

    def forecast(self, name: str | None) -> tuple[Forecast | None, Room | None]:
        if model := self.loaded(name):
            return model.forecast, model.room
        return self.history.forecasts.get(name or ""), self.snapshot.room

    def placements(self) -> list[tuple[str | None, LoadedModel | PastLoad]]:
        """The loaded models. In a saved log, each model's last load stands in for it."""
        if self.now is not None:
            return [(model.name, model) for model in self.snapshot.models]
        loads = (*self.history.loads, self.history.foretold)
        latest = {load.facts.weights or load.facts: load for load in loads if not load.failure}
        return [(identity(load), load) for load in list(latest.values())[-_MAX_MODELS:]]

    def set_context(self, name: str | None, context: int, current: int | None) -> tuple[str, str]:
        """Advice and commands, aimed at whatever chose the `current` context."""
        model = self.loaded(name)
        if model and model.overridden:
            advice = f"This context came with {self.requester(model)}, so change it in the client:"
            return advice, remedies.request_option(context)
        if name and is_name(name):
            advice = f"Give the model a context of {context:,}. A num_ctx in a request overrides it."
            stop = f"\nollama stop {shlex.quote(name)}" * bool(model)
            return advice, remedies.set_modelfile_context(name, context) + stop
        default = self.snapshot.server.default_context
        # The server's setting would not reach this model, and might take context from the others.
        if current and (current != default.tokens if default else current < _SMALLEST_DEFAULT):
            advice = f"A request or a Modelfile chose this context. Set num_ctx to {context:,} there:"
            return advice, remedies.request_option(context)
        advice = (
            f"Set the server's context to {context:,}. A num_ctx in a Modelfile or a request overrides it."
        )
        return advice, remedies.set_environment(self.unit, OLLAMA_CONTEXT_LENGTH=context)

    def requester(self, model: LoadedModel) -> str:
        """Only the proxy sees which client it was."""
        clients = [client for client in self.snapshot.proxy.clients_behind(model) if client != "other"]
        return f"a request from {clients[0]}" if clients else "a request"

    def shrink(self, name: str | None, context: int | None) -> tuple[str, str]:
        forecast, room = self.forecast(name)
        fit = forecast.largest_context(room.size) if forecast and room else None
        if fit and context and fit < context:
            advice, commands = self.set_context(name, fit, context)
            return f"{fit:,} is the largest context that fits now. {advice}", commands
        advice = "Lower the context or OLLAMA_NUM_PARALLEL, unload other models, or quantise the cache:"
        return advice, remedies.plan(name if name and is_name(name) else None)


def is_name(model: str) -> bool:
    return not model.startswith("sha256-")


def title(model: str | None) -> str:
    """A log often has only the digest of a model's weights."""
    if not model:
        return "An unidentified model"
    return model if is_name(model) else f"The model with weights {model[:19]}"


def identity(load: PastLoad | None) -> str | None:
    return (load.model or load.facts.weights) if load else None


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
