"""Whether a prompt that was saved to the cache has the size of one of a runner's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ollama_exporter.records.events.requests import PromptSaved
from ollama_exporter.records.units import KIB
from ollama_exporter.tracker.runners.runner import RunnerState

_CELL_OVERHEAD = 32  # bytes for each token that a saved prompt has beside its cache


class _Cells(NamedTuple):
    size: float  # of one, or 0 if that is unknown
    alike: bool  # It has neither a window nor a recurrent state, so each token takes as much.


@lru_cache(maxsize=64)
def _cells(runner: RunnerState, finished: bool) -> _Cells:
    loaded = runner.frozen()
    size = sum(loaded.cache.values()) / runner.facts.n_ctx if finished and runner.facts.n_ctx else 0
    return _Cells(size, bool(size) and not loaded.logged.window_cache and not loaded.logged.recurrent)


def has_even_cache(runner: RunnerState) -> bool:
    return _cells(runner, runner.finished).alike and not runner.facts.has_draft


def has_saved(runner: RunnerState, saved: PromptSaved) -> bool:
    """The log rounds the size to a KiB."""
    over = saved.size - saved.tokens * _cells(runner, runner.finished).size
    return -KIB <= over <= saved.tokens * _CELL_OVERHEAD + 4 * KIB


def explains(runner: RunnerState, saves: Sequence[PromptSaved]) -> bool:
    """At one length, a model with a sliding window can have the size of any other."""
    lengths = [saved.tokens for saved in saves]
    return (
        bool(saves) and max(lengths) > 1.2 * min(lengths) and all(has_saved(runner, each) for each in saves)
    )


def saver_among(suspects: Sequence[RunnerState | None], saves: Sequence[PromptSaved]) -> RunnerState | None:
    runners = [runner for runner in suspects if runner and _cells(runner, runner.finished).size]
    fitting = [runner for runner in runners if all(has_saved(runner, saved) for saved in saves)]
    if len(fitting) != 1:
        return None
    if len(runners) < len(suspects):
        return fitting[0] if explains(fitting[0], saves) else None
    others_cannot = all(_cells(other, other.finished).alike for other in runners if other is not fitting[0])
    return fitting[0] if others_cannot or explains(fitting[0], saves) else None
