"""Which process serves which row of /api/ps. No field of a row says so: the weights are the link."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.records.names import split_manifest
from ollama_exporter.records.readings import ApiReading, PsRow, RunnerProcess
from ollama_exporter.records.runner import RunnerFacts
from ollama_exporter.tracker.runners.known import Runners


class Match(NamedTuple):
    row: PsRow
    weights: str  # no two rows have the same
    process: RunnerProcess | None
    doubtful: bool  # It has no process, but one that is left over may be its own.


@lru_cache(maxsize=256)
def command_facts(command: tuple[str, ...]) -> RunnerFacts:
    return parse_command(command) or RunnerFacts()


def names_by_weights(api: ApiReading) -> dict[str, tuple[str, ...]]:
    names: dict[str, list[str]] = {}
    mlx: dict[str, str] = {}
    for model in api.installed:
        for digest in model.children or (model.digest,):
            if (info := api.infos.get(digest)) and info.weights:
                names.setdefault(info.weights, []).append(model.name)
                if info.mlx:
                    mlx[model.name] = info.weights
    shared = {weights: tuple(dict.fromkeys(each)) for weights, each in names.items()}
    return shared | {name: shared[weights] for name, weights in mlx.items()}


def match_processes(api: ApiReading, processes: Iterable[RunnerProcess], runners: Runners) -> list[Match]:
    """One for each row, in their order."""
    installed = {model.name: model for model in api.installed}
    # A model that was deleted or replaced while loaded no longer tells its weights.
    replaced = {
        row for row in api.loaded if row.name not in installed or not installed[row.name].holds(row.digest)
    }
    rows = sorted(api.loaded, key=lambda row: row in replaced)
    spare = _by_weights(processes, runners)
    found: dict[PsRow, tuple[str | None, RunnerProcess]] = {}
    for row in rows:
        own = (weights for weights in spare if _is_split_of(weights, row))
        if (weights := next(own, api.weights_of(row) or row.name)) in spare:
            found[row] = weights, spare.pop(weights)

    loading = runners.loading.facts.port if runners.loading else None
    candidates = {
        row: _candidates(api, row, row in replaced, spare, loading) for row in rows if row not in found
    }
    claims = Counter(weights for each in candidates.values() for weights in each)
    for row, each in candidates.items():
        if len(each) == 1 == claims[each[0]]:
            found[row] = each[0], spare[each[0]]

    matches: dict[PsRow, Match] = {}
    known = {runner.facts.weights for runner in runners.resident.values()}
    taken: set[str] = set()
    for row in sorted(rows, key=lambda row: row not in found):
        given, process = found.get(row, (None, None))
        if not given or (split_manifest(given) and given not in known):
            given = api.weights_of(row) or given or row.name
        taken.add(given := f"sha256-{row.digest}" if given in taken else given)
        matches[row] = Match(row, given, process, not process and bool(candidates[row]))
    return [matches[row] for row in api.loaded]


def _by_weights(processes: Iterable[RunnerProcess], runners: Runners) -> dict[str | None, RunnerProcess]:
    """Of two with the same weights, the one that serves them is the one last loaded, or else the newer."""
    resident = {runner.facts.port: runner.facts.weights for runner in runners.resident.values()}
    commands = [(command_facts(process.command), process) for process in processes if not process.abandoned]
    commands.sort(key=lambda each: (each[0].port in resident, each[1].pid))
    # Only the log gives the blob of a split model.
    return {
        (split_manifest(command.weights) and resident.get(command.port)) or command.weights: process
        for command, process in commands
    }


def _is_split_of(weights: str | None, row: PsRow) -> bool:
    """Never so for a manifest list, whose own digest the API does not give."""
    return (digest := split_manifest(weights)) is not None and row.digest.startswith(digest)


def _candidates(
    api: ApiReading,
    row: PsRow,
    replaced: bool,
    spare: Mapping[str | None, RunnerProcess],
    loading: int | None,
) -> list[str | None]:
    """The processes that may serve a row whose weights are on no command line."""
    info = api.infos.get(row.digest)
    unsure = replaced or not info or not info.weights
    possible = {
        weights: command_facts(process.command)
        for weights, process in spare.items()
        if unsure or (info and info.split and split_manifest(weights))
    }
    ready = [weights for weights, command in possible.items() if command.port != loading] or list(possible)
    return [weights for weights in ready if possible[weights].context == row.context] or ready
