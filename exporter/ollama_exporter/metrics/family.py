"""A metric's definition: its name, its help, and where in a snapshot its values are."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, Histogram, ModelTally, Snapshot

PREFIX = "ollama_"

Kind = Literal["gauge", "counter", "histogram"]
Value = float | Histogram | None  # None has no series
Series = tuple[tuple[str, ...], Value]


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


def per_loaded(kind: Kind, name: str, text: str, read: Callable[[Runner], Value]) -> Family:
    """Series that go when their model is unloaded."""
    return Family(kind, name, ("model",), text, lambda s: [((m.label,), read(m)) for m in s.loaded])


def per_loaded_and(name: str, label: str, text: str, read: Callable[[Runner], Mapping[str, Value]]) -> Family:
    def series(snapshot: Snapshot) -> list[Series]:
        return [((m.label, key), value) for m in snapshot.loaded for key, value in read(m).items()]

    return Family("gauge", name, ("model", label), text, series)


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


def counted(name: str, count: Count, text: str, visible: Callable[[Snapshot], bool]) -> Family:
    return per_tally("counter", name, text, lambda tally: tally.counts.get(count, 0), visible)
