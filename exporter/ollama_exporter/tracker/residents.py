"""Joins the three views of a loaded model: the API's entry, its process and its load in the log."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.records import versions
from ollama_exporter.records.events import RunnerFacts
from ollama_exporter.records.readings import ApiReading, ModelInfo, Observation, PsRow, RunnerProcess
from ollama_exporter.records.settings import Engine
from ollama_exporter.tracker.ledger import Ledger
from ollama_exporter.tracker.load import Load, Shape
from ollama_exporter.tracker.loads import Loads

NAME_WAIT = 60.0  # seconds that a count waits for its model's name, as while Ollama restarts
_LATE_LINES = 5.0  # seconds for which a model that has gone can still own a line
_UNLOAD_TIME = 2.0
_LOG_DELAY = 30.0
_LOAD_TIMEOUT = 330.0  # Ollama's own, and a little


class Resident(NamedTuple):
    listed: PsRow
    info: ModelInfo | None
    process: RunnerProcess | None
    load: Load
    faults_per_second: float | None


@lru_cache(maxsize=256)
def _command_facts(command: tuple[str, ...]) -> RunnerFacts:
    return parse_command(command) or RunnerFacts()


class Residents:
    def __init__(self, ledger: Ledger, loads: Loads) -> None:
        self._ledger, self._loads = ledger, loads
        self._last_answered: float | None = None
        self._previous: Observation | None = None
        self._unlisted: dict[int, float] = {}  # by PID, since when
        self.current: list[Resident] = []
        self.orphans: list[RunnerProcess] = []
        self.needs_search = False
        self.doubts_a_runner = False

    def observe(self, seen: Observation, replaying: bool, log_visible: bool) -> None:
        """While the backlog is being read, the log's loads are not yet the current ones."""
        was_listed = {resident.process.pid for resident in self.current if resident.process}
        runners = self._runners_by_model(seen)
        loaded = seen.api.loaded if seen.api else ()
        self.current = [self._join(seen, listed, runners.get(listed.name), replaying) for listed in loaded]
        self._find_orphans(seen, was_listed, log_visible and not replaying)
        if seen.api:
            self._last_answered = seen.began
            installed = (model.name for model in seen.api.installed if not model.remote)
            self._ledger.set_present((*installed, *(listed.name for listed in loaded)))
        if not replaying:
            if seen.api:
                self._retire(seen.began)
            self._name_the_departed(seen)
        if not self._previous or seen.began > self._previous.began:
            self._previous = seen

    def _runners_by_model(self, seen: Observation) -> Mapping[str, RunnerProcess]:
        if not seen.api or not seen.processes:
            return {}
        # The newer of two runners with the same weights is the one that serves them.
        runners = sorted((r for r in seen.processes.runners if not r.abandoned), key=self._is_current)
        spare = {_command_facts(runner.command).weights: runner for runner in runners}
        installed = {model.digest for model in seen.api.installed}
        matched, unsure = {}, []
        for listed in seen.api.loaded:
            info = seen.api.infos.get(listed.digest)
            if runner := spare.pop((info and info.weights) or listed.name, None):
                matched[listed.name] = runner
            elif not info or not info.weights or listed.digest not in installed:
                unsure.append(listed.name)
        # A model that was deleted or replaced while loaded no longer tells its weights.
        if len(unsure) == len(spare) == 1:
            matched[unsure[0]] = spare.popitem()[1]
        return matched

    def _is_current(self, runner: RunnerProcess) -> tuple[bool, int]:
        command = _command_facts(runner.command)
        load = self._loads.resident.get(command.weights)
        return bool(load and load.facts.port == command.port), runner.pid

    def _join(
        self, seen: Observation, listed: PsRow, process: RunnerProcess | None, replaying: bool
    ) -> Resident:
        assert seen.api
        info = seen.api.infos.get(listed.digest)
        polled = _polled_facts(seen.api, listed, info)
        if process:
            command = _command_facts(process.command)
            polled = polled.updated(command._replace(weights=command.weights or polled.weights))
        logged = self._logged_load(polled)
        if logged and not replaying and _is_same_load(logged.facts, polled):
            load = logged
            load.facts = polled._replace(
                slot_cells=None if load.facts.context else polled.slot_cells
            ).updated(load.facts)
        else:
            load = Load(polled, started=None, finished=True, changed_at=seen.began)
            newer = any(
                other and other.facts.weights == polled.weights and other.changed_at > seen.began
                for other in (logged, self._loads.open)
            )
            if not replaying and not newer:
                self._loads.adopt(load)
        load.embedding, load.gone_at = bool(info and info.model.embedding), None
        load.pid = process.pid if process else load.pid
        if load.model != listed.name and not replaying:
            self._loads.name(load, listed.name)
        return Resident(listed, info, process, load, self._fault_rate(seen, process))

    def _logged_load(self, polled: RunnerFacts) -> Load | None:
        # Older servers list a model while it is still loading.
        loading = self._loads.loading
        if loading and loading.facts.weights == polled.weights:
            return loading
        return self._loads.resident.get(polled.weights)

    def _fault_rate(self, seen: Observation, process: RunnerProcess | None) -> float | None:
        before = self._previous
        if not process or not before or not before.processes or before.began >= seen.began:
            return None
        faults = (
            process.major_faults - r.major_faults for r in before.processes.runners if r.pid == process.pid
        )
        return next((count / (seen.began - before.began) for count in faults), None)

    def _retire(self, began: float) -> None:
        listed = {resident.load for resident in self.current}
        for weights, load in list(self._loads.resident.items()):
            if load not in listed and load.changed_at < began:
                load.gone_at = load.gone_at or began
                if began - load.gone_at > _LATE_LINES:
                    del self._loads.resident[weights]

    def _find_orphans(self, seen: Observation, was_listed: set[int], log_visible: bool) -> None:
        runners = seen.processes.runners if seen.processes else ()
        listed = {resident.process.pid for resident in self.current if resident.process}
        identified = seen.api and all(resident.process or resident.info for resident in self.current)
        loading = self._loads.loading
        # A runner is missing from the API while it loads, which only the log can tell from being lost.
        youth = _LOG_DELAY if log_visible else _LOAD_TIMEOUT
        self._unlisted = {
            runner.pid: self._unlisted.get(runner.pid, seen.began)
            for runner in runners
            if identified
            and runner.pid not in listed
            and not (loading and loading.facts.port == _port(runner))
            and (runner.pid in was_listed or runner.pid in self._unlisted or runner.age > youth)
        }
        overdue = {pid for pid, since in self._unlisted.items() if seen.began - since >= _UNLOAD_TIME}
        self.orphans = [runner for runner in runners if runner.abandoned or runner.pid in overdue]
        self.doubts_a_runner = len(overdue) < len(self._unlisted)

    def _name_the_departed(self, seen: Observation) -> None:
        """A model that died or was unloaded between two polls is found among the installed ones."""
        self.needs_search = False
        if not self._ledger.unnamed:
            return
        unpolled = {load.shape for load in self._loads.history if load.changed_at > seen.began}
        if (loading := self._loads.loading) and not loading.suspected:
            unpolled.add(loading.shape)
        away = self._last_answered is None or seen.began - self._last_answered > NAME_WAIT
        for shape, tally in list(self._ledger.unnamed.items()):
            if shape in unpolled:
                continue
            if seen.api and seen.api.searched:
                self._loads.name_shape(shape, self._installed_name(seen.api, shape))
            elif away or seen.began - tally.since > NAME_WAIT:
                self._loads.name_shape(shape, self._loads.last_name(shape))
            else:
                self.needs_search = True

    def _installed_name(self, api: ApiReading, shape: Shape) -> str | None:
        infos = {m.name: info for m in api.installed if (info := api.infos.get(m.digest))}
        names = [name for name, info in infos.items() if info.weights == shape.weights]
        if len(names) > 1 and shape.context:
            by_context = [name for name in names if infos[name].num_ctx == shape.context]
            names = by_context or [name for name in names if not infos[name].num_ctx] or names
        last = self._loads.last_name(shape)
        return names[0] if len(names) == 1 else last if not names or last in names else None


def _port(runner: RunnerProcess) -> int | None:
    return _command_facts(runner.command).port


def _polled_facts(api: ApiReading, listed: PsRow, info: ModelInfo | None) -> RunnerFacts:
    version = versions.parse_version(api.version)
    trained = info.model.trained_context if info else None
    # Before 0.15.5 the API gives the context that was asked for, not the clamped one.
    is_applied = trained or version >= versions.DEFAULT_CONTEXT_BY_VRAM
    return RunnerFacts(
        weights=(info and info.weights) or listed.name,
        engine=Engine.LLAMA_SERVER if api.version and version >= versions.LLAMA_SERVER else None,
        slot_cells=min(listed.context, trained or listed.context) if listed.context and is_applied else None,
        trained_context=trained,
    )


def _is_same_load(logged: RunnerFacts, polled: RunnerFacts) -> bool:
    if logged.port and polled.port:
        return logged.port == polled.port
    return not logged.context or not polled.context or logged.context == polled.context
