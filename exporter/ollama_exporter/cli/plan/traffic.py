"""The context that each model's recent requests need, and the prescription for all of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ollama_exporter.advice.served import Served, served_models
from ollama_exporter.advice.wording import joined
from ollama_exporter.findings import diagnose
from ollama_exporter.findings.doubts import doubts
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.prescription import LessContext, MoreContext, Need, Prescription
from ollama_exporter.records.request import Traffic
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_tokens, plural
from ollama_exporter.records.versions import LLAMA_SERVER, parse_version
from ollama_exporter.sizing.price import price

ENOUGH_REQUESTS = 30
_LEAST_TOKENS = 1024  # that any model is taken to need, which keeps its context at 2k or more


class Use(NamedTuple):
    """None is unknown."""

    model: str
    context: int | None  # that applies now
    traffic: Traffic | None
    needed: int | None = None  # the context that holds 99% of its requests, where there are enough of them
    cost: int | None = None  # of going there, in bytes; negative for a saving
    beyond_trained: bool = False  # No context would hold them.

    @property
    def need(self) -> Need | None:
        if not self.traffic or not self.needed or not self.context or self.needed == self.context:
            return None
        if self.needed > self.context:
            return MoreContext(self.model, self.traffic.p99, self.context)
        # A context is never lowered below a request that it has held, nor where one's size is unknown.
        if self.traffic.unmeasured or self.traffic.most >= self.context:
            return None
        return LessContext(self.model, max(self.traffic.most, _LEAST_TOKENS), self.context)


class Review(NamedTuple):
    snapshot: Snapshot
    uses: tuple[Use, ...]
    prescription: Prescription
    notes: list[str]


def review(snapshot: Snapshot, problems: Sequence[str] = ()) -> Review:
    models = served_models(snapshot)
    # Without a line for every request, only those that lost text would be counted.
    traffic = dict(snapshot.history.traffic) if snapshot.visible.prompts else {}
    unnamed = traffic.pop(UNKNOWN, None)
    uses = [
        _use(
            name, next((each for each in reversed(models) if each.answers_to(name)), None), traffic.get(name)
        )
        for name in sorted({*traffic, *(runner.label for runner in snapshot.loaded)})
    ]
    needs = [use.need for use in uses if use.need]
    prescription = diagnose(snapshot, needs).prescription
    notes = [*problems, *doubts(snapshot), *_on_what_is_unseen(snapshot, uses, unnamed)]
    if cut := [use.model for use in uses if use.needed and use.traffic and use.traffic.is_lower_bound]:
        notes.append(
            f"{joined(cut)} lost text in requests whose full size is not known, and may need more (+). "
            "Plan again after the change."
        )
    notes += (note for use in uses for note in _on_use(use, prescription))
    return Review(snapshot, tuple(uses), prescription, list(dict.fromkeys(notes)))


def _use(name: str, served: Served | None, traffic: Traffic | None) -> Use:
    context = served.context if served else None
    if not traffic or traffic.requests < ENOUGH_REQUESTS:
        return Use(name, context, traffic)
    trained = served.trained if served else None
    needed, cost = min(traffic.context, trained or traffic.context), None
    if context and traffic.p99 <= context < needed:
        needed = context  # It is no power of two, but it holds them.
    if served and served.setup and context:
        then, now = (price(served.setup, each, served.room) for each in (needed, context))
        cost = None if then.failure or now.failure else then.total - now.total
    return Use(name, context, traffic, needed, cost, beyond_trained=traffic.p99 > needed)


def _on_what_is_unseen(snapshot: Snapshot, uses: Sequence[Use], unnamed: Traffic | None) -> Iterator[str]:
    by_hand = "`plan MODEL` shows what each context costs."
    if snapshot.server.version and parse_version(snapshot.server.version) < LLAMA_SERVER:
        yield f"Ollama logs the sizes of requests only from 0.30, so the traffic cannot be sized. {by_hand}"
    elif not snapshot.visible.log:
        problem = next((s.problem for s in snapshot.sources if s.source == "journal" and s.problem), None)
        cause = f" ({problem})" if problem else ""
        yield f"The traffic is only in Ollama's log, which was not seen{cause}. Give it with --logs.file."
    elif not snapshot.visible.prompts:
        yield f"The log does not show the sizes of requests, so the traffic cannot be sized. {by_hand}"
    elif not any(use.needed for use in uses):
        yield f"There is too little traffic to size from: a model needs {ENOUGH_REQUESTS} requests. {by_hand}"
    elif few := [use.model for use in uses if not use.needed]:
        yield f"Too little traffic to size {joined(few)}: a model needs {ENOUGH_REQUESTS} requests."
    if unnamed:
        yield f"This leaves out {plural(unnamed.requests, 'request')} that could not be tied to a model."


def _on_use(use: Use, prescription: Prescription) -> Iterator[str]:
    if not (traffic := use.traffic) or not use.needed:
        return
    if use.beyond_trained:
        yield f"{use.model} is trained to {format_tokens(use.needed)}, which some of its requests exceed."
    if use.context and use.needed < use.context and (traffic.most > use.needed or traffic.unmeasured):
        yield (
            f"{use.model} keeps room for its longest request, of {'over ' * bool(traffic.unmeasured)}"
            f"{traffic.most:,} tokens, which {format_tokens(use.needed)} would cut."
        )
    if (
        (need := use.need)
        and not (change := prescription.changes[need]).settings
        and isinstance(need, MoreContext)
    ):
        yield f"{use.model}: {change.advice}"
