"""A metric's definition: its name, its help, and where in a snapshot its values are."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from ollama_exporter.records.request import Loss
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, Histogram, ModelTally, Snapshot

PREFIX = "ollama_"

Kind = Literal["gauge", "counter", "histogram"]
Value = float | Histogram | None  # None has no series
Series = tuple[tuple[str, ...], Value]
Combine = Callable[[list[float]], float]


class Family(NamedTuple):
    kind: Kind
    name: str
    labels: tuple[str, ...]
    help: str
    read: Callable[[Snapshot], Iterable[Series]]


def single(kind: Kind, name: str, text: str, read: Callable[[Snapshot], Value]) -> Family:
    return Family(kind, name, (), text, lambda snapshot: [((), read(snapshot))])


def keyed(
    kind: Kind, name: str, label: str, text: str, read: Callable[[Snapshot], Mapping[str, Value]]
) -> Family:
    return Family(kind, name, (label,), text, lambda s: [((key,), value) for key, value in read(s).items()])


def per_loaded(
    kind: Kind, name: str, text: str, read: Callable[[Runner], float | None], combine: Combine | None = None
) -> Family:
    """Series that go when their model is unloaded."""
    return Family(kind, name, ("model",), text, by_model(lambda m: {(): read(m)}, combine))


def per_loaded_and(
    name: str,
    label: str,
    text: str,
    read: Callable[[Runner], Mapping[str, float | None]],
    combine: Combine | None = None,
) -> Family:
    series = by_model(lambda m: {(key,): value for key, value in read(m).items()}, combine)
    return Family("gauge", name, ("model", label), text, series)


def by_model(
    read: Callable[[Runner], Mapping[tuple[str, ...], float | None]], combine: Combine | None = None
) -> Callable[[Snapshot], list[Series]]:
    """A name can have two runners. Without `combine`, the first speaks for it: the one that requests get."""

    def series(snapshot: Snapshot) -> list[Series]:
        values: dict[tuple[str, ...], list[float]] = {}
        first: dict[str, Runner] = {}
        for runner in snapshot.loaded:
            if first.setdefault(runner.label, runner) is runner or combine:
                for labels, value in read(runner).items():
                    if value is not None:
                        values.setdefault((runner.label, *labels), []).append(value)
        return [(labels, combine(each) if combine else each[0]) for labels, each in values.items()]

    return series


def per_tally(
    kind: Kind,
    name: str,
    text: str,
    read: Callable[[ModelTally], Value],
    visible: Callable[[Snapshot], bool] = lambda snapshot: True,
) -> Family:
    """Series that outlive their model's stay in memory."""

    def series(snapshot: Snapshot) -> list[Series]:
        return (
            [((model,), read(tally)) for model, tally in snapshot.tallies.items()]
            if visible(snapshot)
            else []
        )

    return Family(kind, name, ("model",), text, series)


def counted(
    name: str, count: Count | Loss | tuple[Loss, ...], text: str, visible: Callable[[Snapshot], bool]
) -> Family:
    counts = count if isinstance(count, tuple) else (count,)
    return per_tally("counter", name, text, lambda tally: tally.total(*counts), visible)
