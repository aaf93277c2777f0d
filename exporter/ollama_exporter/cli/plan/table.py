"""What a model would cost at each context and cache type. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ollama_exporter import sizing
from ollama_exporter.cli.plan.inputs import Inputs
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.units import KIB
from ollama_exporter.tracker.describe import server_requests

_UNSTATED_LENGTH = 128 * KIB  # where the table ends when the metadata has no trained length
_SMALLER_BATCHES = (1024, 512)
_BATCH_DOUBT = "on a GPU, Ollama picks the batch by free memory, and the sliding-window cache follows it"


class Question(NamedTuple):
    """What the operator would configure. The server's own settings fill the gaps."""

    contexts: Sequence[int] = ()
    cache_types: Sequence[str] = ()
    parallel: int | None = None
    batch: int | None = None
    flash_attention: bool | None = None


class Row(NamedTuple):
    requested: Requested
    applied: Applied
    cache: int | None  # None, like the total, when the load would fail
    total: int | None
    fits: bool | None
    failure: str | None
    doubt: str | None  # why the cache is not exact


class Column(NamedTuple):
    """One cache type, with the settings that go with it."""

    requested: Requested
    rows: tuple[Row, ...]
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
    def rows(self) -> list[Row]:
        return [row for line in zip(*(column.rows for column in self.columns), strict=True) for row in line]

    @property
    def doubt(self) -> str | None:
        return self.inputs.info.model.unsizable or next((row.doubt for row in self.rows if row.doubt), None)


def make_plan(inputs: Inputs, question: Question) -> Plan:
    model = inputs.info.model
    if model.unsizable:
        return Plan(inputs, question, (), None, ())
    contexts = sorted(set(question.contexts)) or sizing.context_steps(
        model.trained_context or _UNSTATED_LENGTH
    )
    base = requested_for(inputs, question)
    current = applied(inputs, base).kv_cache_type
    cache_types = dict.fromkeys(question.cache_types or (*sizing.CACHE_TYPES, current))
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


def requested_for(inputs: Inputs, question: Question) -> Requested:
    server = server_requests(inputs.info, inputs.server, context=0)
    flash_attention = question.flash_attention
    return replace(
        server,
        parallel=question.parallel or server.parallel,
        batch=question.batch or server.batch,
        flash_attention=server.flash_attention if flash_attention is None else flash_attention,
    )


def applied(inputs: Inputs, requested: Requested) -> Applied:
    model, version = inputs.info.model, inputs.version
    floor = sizing.minimum_context(model, version, inputs.server.total_vram)
    return sizing.apply(model, version, replace(requested, context=max(requested.context, floor)))


def works(inputs: Inputs, requested: Requested) -> bool:
    """Whether the model would load, and with the cache type that was asked for."""
    result = applied(inputs, requested)
    fails = sizing.load_fails(inputs.info.model, result)
    return result.kv_cache_type == (requested.kv_cache_type or "f16") and not fails


def batch_may_shrink(inputs: Inputs, row: Row) -> bool:
    """From 0.30 Ollama picks the batch, and weighs it against free memory only on a GPU."""
    automatic = row.applied.engine is Engine.LLAMA_SERVER and not row.requested.batch
    return automatic and not inputs.info.model.embedding and bool(inputs.room and inputs.room.on_gpu)


def make_row(inputs: Inputs, requested: Requested, context: int) -> Row:
    requested = replace(requested, context=context)
    row = _priced(inputs, requested, applied(inputs, requested))
    if not batch_may_shrink(inputs, row):
        return row
    held_down = inputs.server.caps_batch(row.applied)
    for batch in _SMALLER_BATCHES:
        if (held_down or not row.fits) and batch < row.applied.batch:
            row = _priced(inputs, requested, replace(row.applied, batch=batch))
    smallest = _priced(inputs, requested, replace(row.applied, batch=256 if held_down else 512))
    return row if row.doubt or smallest.cache == row.cache else row._replace(doubt=_BATCH_DOUBT)


def _priced(inputs: Inputs, requested: Requested, result: Applied) -> Row:
    if failure := sizing.load_fails(inputs.info.model, result):
        return Row(requested, result, None, None, False, failure, None)
    load = (inputs.info.model, inputs.version, result)
    total = sizing.total_bytes(*load, inputs.weights)
    fits = total <= inputs.room.size if inputs.room else None
    return Row(
        requested, result, sizing.kv_cache_bytes(*load), total, fits, None, sizing.inexact_reason(*load)
    )


def _column(inputs: Inputs, requested: Requested, contexts: Sequence[int]) -> Column:
    rows = tuple(make_row(inputs, requested, context) for context in contexts)
    room, trained = inputs.room, inputs.info.model.trained_context
    if rows[0].failure:
        return Column(requested, rows, 0)
    if not room or not trained:
        return Column(requested, rows, None)
    largest = sizing.largest_context(lambda n: make_row(inputs, requested, n).total or 0, room.size, trained)
    return Column(requested, rows, largest)
