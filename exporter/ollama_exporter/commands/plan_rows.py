"""What a model would cost at each context and cache type. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ollama_exporter import sizing
from ollama_exporter.commands.plan_subject import Subject
from ollama_exporter.tracker.describe import server_wishes
from ollama_exporter.units import KIB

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
    wishes: sizing.Wishes
    applied: sizing.Applied
    cache: int | None  # None, like the total, when the load would fail
    total: int | None
    fits: bool | None
    failure: str | None
    doubt: str | None  # why the cache is not exact


class Column(NamedTuple):
    """One cache type, with the settings that go with it."""

    wishes: sizing.Wishes
    rows: tuple[Row, ...]
    largest: int | None  # 0 when nothing fits

    @property
    def applied(self) -> sizing.Applied:
        return self.rows[0].applied

    @property
    def dropped(self) -> bool:
        return self.applied.kv_cache_type != self.wishes.kv_cache_type


class Plan(NamedTuple):
    subject: Subject
    question: Question
    columns: tuple[Column, ...]  # none if the model cannot be sized
    main: Column | None  # the first type asked for, else the one that the server gives this model
    left_out: tuple[str, ...]  # quantised types that the default table cannot offer

    @property
    def rows(self) -> list[Row]:
        return [row for line in zip(*(column.rows for column in self.columns), strict=True) for row in line]

    @property
    def doubt(self) -> str | None:
        return self.subject.card.model.unsizable or next((row.doubt for row in self.rows if row.doubt), None)


def make_plan(subject: Subject, question: Question) -> Plan:
    model = subject.card.model
    if model.unsizable:
        return Plan(subject, question, (), None, ())
    contexts = sorted(set(question.contexts)) or sizing.context_steps(
        model.trained_context or _UNSTATED_LENGTH
    )
    base = wishes_for(subject, question)
    current = applied(subject, base).kv_cache_type
    cache_types = dict.fromkeys(question.cache_types or (*sizing.CACHE_TYPES, current))
    choices = [replace(base, kv_cache_type=cache_type) for cache_type in cache_types]
    if not question.cache_types:
        # Nobody chose these types, so each comes with the setting that makes it apply.
        if question.flash_attention is None:
            choices = [c if works(subject, c) else replace(c, flash_attention=True) for c in choices]
        choices = [choice for choice in choices if works(subject, choice)]

    columns = {choice.kv_cache_type: _column(subject, choice, contexts) for choice in choices}
    main = columns.get(question.cache_types[0] if question.cache_types else current) or columns["f16"]
    left_out = tuple(cache_type for cache_type in cache_types if cache_type not in columns)
    return Plan(subject, question, tuple(columns.values()), main, left_out)


def wishes_for(subject: Subject, question: Question) -> sizing.Wishes:
    server = server_wishes(subject.card, subject.server, context=0)
    flash_attention = question.flash_attention
    return replace(
        server,
        parallel=question.parallel or server.parallel,
        batch=question.batch or server.batch,
        flash_attention=server.flash_attention if flash_attention is None else flash_attention,
    )


def applied(subject: Subject, wishes: sizing.Wishes) -> sizing.Applied:
    model, version = subject.card.model, subject.version
    floor = sizing.minimum_context(model, version, subject.server.total_vram)
    return sizing.apply(model, version, replace(wishes, context=max(wishes.context, floor)))


def works(subject: Subject, wishes: sizing.Wishes) -> bool:
    """Whether the model would load, and with the cache type that was asked for."""
    result = applied(subject, wishes)
    fails = sizing.load_fails(subject.card.model, result)
    return result.kv_cache_type == (wishes.kv_cache_type or "f16") and not fails


def batch_may_shrink(subject: Subject, row: Row) -> bool:
    """From 0.30 Ollama picks the batch, and weighs it against free memory only on a GPU."""
    automatic = row.applied.runner is sizing.Runner.LLAMA_SERVER and not row.wishes.batch
    return automatic and not subject.card.model.embedding and bool(subject.budget and subject.budget.on_gpu)


def make_row(subject: Subject, wishes: sizing.Wishes, context: int) -> Row:
    wishes = replace(wishes, context=context)
    row = _priced(subject, wishes, applied(subject, wishes))
    if not batch_may_shrink(subject, row):
        return row
    held_down = subject.server.caps_batch(row.applied)
    for batch in _SMALLER_BATCHES:
        if (held_down or not row.fits) and batch < row.applied.batch:
            row = _priced(subject, wishes, replace(row.applied, batch=batch))
    smallest = _priced(subject, wishes, replace(row.applied, batch=256 if held_down else 512))
    return row if row.doubt or smallest.cache == row.cache else row._replace(doubt=_BATCH_DOUBT)


def _priced(subject: Subject, wishes: sizing.Wishes, result: sizing.Applied) -> Row:
    if failure := sizing.load_fails(subject.card.model, result):
        return Row(wishes, result, None, None, False, failure, None)
    load = (subject.card.model, subject.version, result)
    total = sizing.total_bytes(*load, subject.weights)
    fits = total <= subject.budget.size if subject.budget else None
    return Row(wishes, result, sizing.kv_cache_bytes(*load), total, fits, None, sizing.inexact_reason(*load))


def _column(subject: Subject, wishes: sizing.Wishes, contexts: Sequence[int]) -> Column:
    rows = tuple(make_row(subject, wishes, context) for context in contexts)
    budget, trained = subject.budget, subject.card.model.trained_context
    if rows[0].failure:
        return Column(wishes, rows, 0)
    if not budget or not trained:
        return Column(wishes, rows, None)
    largest = sizing.largest_context(lambda n: make_row(subject, wishes, n).total or 0, budget.size, trained)
    return Column(wishes, rows, largest)
