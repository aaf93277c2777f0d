"""What a model would cost at each context and cache type. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.records.price import Price, Room
from ollama_exporter.records.settings import Applied, Requested
from ollama_exporter.records.units import KIB
from ollama_exporter.sizing.fit import GPU_RESERVE, context_steps
from ollama_exporter.sizing.price import largest_fit, price
from ollama_exporter.sizing.settings import CACHE_TYPES, configured_context

_USUAL_CONTEXT = 4 * KIB
_UNSTATED_LENGTH = 128 * KIB  # where the table ends when the metadata has no trained length


class Question(NamedTuple):
    """What the operator would configure. The server's own settings fill the gaps."""

    contexts: Sequence[int] = ()
    cache_types: Sequence[str] = ()
    parallel: int | None = None
    batch: int | None = None
    flash_attention: bool | None = None


class Column(NamedTuple):
    """One cache type, with the settings that go with it."""

    requested: Requested
    rows: tuple[Price, ...]
    largest: int | None  # 0 when nothing fits

    @property
    def applied(self) -> Applied:
        return self.rows[0].applied

    @property
    def dropped(self) -> bool:
        return self.applied.kv_cache_type != self.requested.kv_cache_type


class Plan(NamedTuple):
    inputs: Inputs
    question: Question
    columns: tuple[Column, ...]  # none if the model cannot be sized
    main: Column | None  # the first type asked for, else the one that the server gives this model
    left_out: tuple[str, ...]  # quantised types that the default table cannot offer

    @property
    def rows(self) -> list[Price]:
        return [row for line in zip(*(column.rows for column in self.columns), strict=True) for row in line]

    @property
    def vram_context(self) -> int | None:
        """The context that `least_vram` is for."""
        context = context_for(self.inputs, self.question)
        return make_row(self.inputs, self.main.requested, context).applied.context if self.main else None

    @property
    def least_vram(self) -> int | None:
        context = context_for(self.inputs, self.question)
        return least_vram(self.inputs, self.main.requested, context) if self.main else None

    @property
    def doubt(self) -> str | None:
        return self.inputs.info.model.unsizable or next((row.doubt for row in self.rows if row.doubt), None)


def make_plan(inputs: Inputs, question: Question) -> Plan:
    model = inputs.info.model
    if model.unsizable:
        return Plan(inputs, question, (), None, ())
    contexts = sorted(set(question.contexts)) or context_steps(model.trained_context or _UNSTATED_LENGTH)
    base = requested_for(inputs, question)
    current = applied(inputs, base).kv_cache_type
    cache_types = dict.fromkeys(question.cache_types or (*CACHE_TYPES, current))
    choices = [replace(base, kv_cache_type=cache_type) for cache_type in cache_types]
    if not question.cache_types:
        # Nobody chose these types, so each comes with the setting that makes it apply.
        if question.flash_attention is None:
            choices = [c if works(inputs, c) else replace(c, flash_attention=True) for c in choices]
        choices = [choice for choice in choices if works(inputs, choice)]

    columns = {choice.kv_cache_type: _column(inputs, choice, contexts) for choice in choices}
    main = columns.get(question.cache_types[0] if question.cache_types else current) or columns["f16"]
    left_out = tuple(cache_type for cache_type in cache_types if cache_type not in columns)
    return Plan(inputs, question, tuple(columns.values()), main, left_out)


def plan_at(inputs: Inputs, question: Question) -> Plan:
    """With only what was asked for, and else the one context and cache type that the model would get."""
    contexts = question.contexts or [context_for(inputs, question)]
    cache_type = (inputs.setup.requested.kv_cache_type or "").strip().lower() or "f16"
    plan = make_plan(
        inputs, question._replace(contexts=contexts, cache_types=question.cache_types or [cache_type])
    )
    return plan._replace(question=question._replace(contexts=contexts))


def requested_for(inputs: Inputs, question: Question) -> Requested:
    server, flash_attention = inputs.setup.requested, question.flash_attention
    return replace(
        server,
        parallel=question.parallel or server.parallel,
        batch=question.batch or server.batch,
        flash_attention=server.flash_attention if flash_attention is None else flash_attention,
    )


def context_for(inputs: Inputs, question: Question) -> int:
    """The largest that was asked for, else what a request without num_ctx gets."""
    configured = configured_context(inputs.info, inputs.server)
    return max(question.contexts, default=configured.tokens if configured else _USUAL_CONTEXT)


def least_vram(inputs: Inputs, requested: Requested, context: int) -> int | None:
    """What the machine's cards must have free in all, to hold every layer."""
    row = price(inputs.setup._replace(requested=requested), context, Room(0, on_gpu=True))
    return None if row.failure else row.gpu + GPU_RESERVE * inputs.machine.cards


def applied(inputs: Inputs, requested: Requested) -> Applied:
    return make_row(inputs, requested, requested.context).applied


def works(inputs: Inputs, requested: Requested) -> bool:
    """Whether the model would load, and with the cache type that was asked for."""
    row = make_row(inputs, requested, requested.context)
    return row.applied.kv_cache_type == (requested.kv_cache_type or "f16") and not row.failure


def make_row(inputs: Inputs, requested: Requested, context: int) -> Price:
    return price(inputs.setup._replace(requested=requested), context, inputs.room)


def _column(inputs: Inputs, requested: Requested, contexts: Sequence[int]) -> Column:
    rows = tuple(make_row(inputs, requested, context) for context in contexts)
    return Column(requested, rows, largest_fit(inputs.setup._replace(requested=requested), inputs.room))
