"""Joins the three views of a runner: its row in /api/ps, its process, and its load in the log."""

from collections.abc import Mapping
from functools import lru_cache

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.records import versions
from ollama_exporter.records.readings import ApiReading, ModelInfo, Observation, PsRow, RunnerProcess
from ollama_exporter.records.runner import RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.tracker.runner import RunnerState, WeightsAndContext
from ollama_exporter.tracker.runners import Runners
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

NAME_WAIT = 60.0  # seconds that a count waits for its model's name, as while Ollama restarts
_LATE_LINES = 5.0  # seconds for which a model that has gone can still own a line
_UNLOAD_TIME = 2.0
_LOG_DELAY = 30.0
_LOAD_TIMEOUT = 330.0  # Ollama's own, and a little


@lru_cache(maxsize=256)
def _command_facts(command: tuple[str, ...]) -> RunnerFacts:
    return parse_command(command) or RunnerFacts()


class Listing:
    def __init__(self, tallies: Tallies, runners: Runners) -> None:
        self._tallies, self._runners = tallies, runners
        self._last_answered: float | None = None
        self._previous: Observation | None = None
        self._unlisted: dict[int, float] = {}  # by PID, since when
        self.current: list[RunnerState] = []
        self.orphans: list[RunnerProcess] = []
        self.needs_search = False
        self.doubts_a_runner = False

    def observe(self, seen: Observation, replaying: bool, log_visible: bool, at: When) -> None:
        """While the backlog is being read, the log's loads are not yet the current ones."""
        was_listed = {runner.process.pid for runner in self.current if runner.process}
        processes = self._runners_by_model(seen)
        loaded = seen.api.loaded if seen.api else ()
        self.current = [
            self._join(seen, listed, processes.get(listed.name), replaying, at) for listed in loaded
        ]
        self._find_orphans(seen, was_listed, log_visible and not replaying)
        if seen.api:
            self._last_answered = seen.began
            installed = (model.name for model in seen.api.installed if not model.remote)
            self._tallies.set_present((*installed, *(listed.name for listed in loaded)))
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
        processes = sorted((r for r in seen.processes.runners if not r.abandoned), key=self._is_current)
        spare = {_command_facts(process.command).weights: process for process in processes}
        installed = {model.digest for model in seen.api.installed}
        matched, unsure = {}, []
        for listed in seen.api.loaded:
            info = seen.api.infos.get(listed.digest)
            if process := spare.pop((info and info.weights) or listed.name, None):
                matched[listed.name] = process
            elif not info or not info.weights or listed.digest not in installed:
                unsure.append(listed.name)
        # A model that was deleted or replaced while loaded no longer tells its weights.
        if len(unsure) == len(spare) == 1:
            matched[unsure[0]] = spare.popitem()[1]
        return matched

    def _is_current(self, process: RunnerProcess) -> tuple[bool, int]:
        command = _command_facts(process.command)
        runner = self._runners.resident.get(command.weights)
        return bool(runner and runner.facts.port == command.port), process.pid

    def _join(
        self, seen: Observation, listed: PsRow, process: RunnerProcess | None, replaying: bool, at: When
    ) -> RunnerState:
        assert seen.api
        info = seen.api.infos.get(listed.digest)
        polled = _polled_facts(seen.api, listed, info)
        if process:
            command = _command_facts(process.command)
            polled = polled.updated(command._replace(weights=command.weights or polled.weights))
        logged = self._logged_load(polled)
        if logged and not replaying and _is_same_load(logged.facts, polled):
            runner = logged
            runner.facts = polled._replace(
                slot_cells=None if runner.facts.context else polled.slot_cells
            ).updated(runner.facts)
        else:
            runner = RunnerState(polled, started=None, finished=True, changed_at=seen.began)
            newer = any(
                other and other.facts.weights == polled.weights and other.changed_at > seen.began
                for other in (logged, self._runners.open)
            )
            if not replaying and not newer:
                self._runners.adopt(runner, at)
        runner.embedding, runner.gone_at = bool(info and info.model.embedding), None
        runner.pid = process.pid if process else runner.pid
        if runner.name != listed.name and not replaying:
            self._runners.name(runner, listed.name)
        runner.ps, runner.info, runner.process = listed, info, process
        runner.faults_per_second = self._fault_rate(seen, process)
        return runner

    def _logged_load(self, polled: RunnerFacts) -> RunnerState | None:
        # Older servers list a model while it is still loading.
        loading = self._runners.loading
        if loading and loading.facts.weights == polled.weights:
            return loading
        return self._runners.resident.get(polled.weights)

    def _fault_rate(self, seen: Observation, process: RunnerProcess | None) -> float | None:
        before = self._previous
        if not process or not before or not before.processes or before.began >= seen.began:
            return None
        faults = (
            process.major_faults - r.major_faults for r in before.processes.runners if r.pid == process.pid
        )
        return next((count / (seen.began - before.began) for count in faults), None)

    def _retire(self, began: float) -> None:
        listed = set(self.current)
        for weights, runner in list(self._runners.resident.items()):
            if runner not in listed and runner.changed_at < began:
                runner.gone_at = runner.gone_at or began
                if began - runner.gone_at > _LATE_LINES:
                    del self._runners.resident[weights]

    def _find_orphans(self, seen: Observation, was_listed: set[int], log_visible: bool) -> None:
        processes = seen.processes.runners if seen.processes else ()
        listed = {runner.process.pid for runner in self.current if runner.process}
        identified = seen.api and all(runner.process or runner.info for runner in self.current)
        loading = self._runners.loading
        # A runner is missing from the API while it loads, which only the log can tell from being lost.
        youth = _LOG_DELAY if log_visible else _LOAD_TIMEOUT
        self._unlisted = {
            process.pid: self._unlisted.get(process.pid, seen.began)
            for process in processes
            if identified
            and process.pid not in listed
            and not (loading and loading.facts.port == _port(process))
            and (process.pid in was_listed or process.pid in self._unlisted or process.age > youth)
        }
        overdue = {pid for pid, since in self._unlisted.items() if seen.began - since >= _UNLOAD_TIME}
        self.orphans = [process for process in processes if process.abandoned or process.pid in overdue]
        self.doubts_a_runner = len(overdue) < len(self._unlisted)

    def _name_the_departed(self, seen: Observation) -> None:
        """A model that died or was unloaded between two polls is found among the installed ones."""
        self.needs_search = False
        if not self._tallies.unnamed:
            return
        unpolled = {runner.key for runner in self._runners.history if runner.changed_at > seen.began}
        if (loading := self._runners.loading) and not loading.suspected:
            unpolled.add(loading.key)
        away = self._last_answered is None or seen.began - self._last_answered > NAME_WAIT
        for key, tally in list(self._tallies.unnamed.items()):
            if key in unpolled:
                continue
            if seen.api and seen.api.searched:
                self._runners.name_key(key, self._installed_name(seen.api, key))
            elif away or seen.began - tally.since > NAME_WAIT:
                self._runners.name_key(key, self._runners.last_name(key))
            else:
                self.needs_search = True

    def _installed_name(self, api: ApiReading, key: WeightsAndContext) -> str | None:
        infos = {m.name: info for m in api.installed if (info := api.infos.get(m.digest))}
        names = [name for name, info in infos.items() if info.weights == key.weights]
        if len(names) > 1 and key.context:
            by_context = [name for name in names if infos[name].num_ctx == key.context]
            names = by_context or [name for name in names if not infos[name].num_ctx] or names
        last = self._runners.last_name(key)
        return names[0] if len(names) == 1 else last if not names or last in names else None


def _port(process: RunnerProcess) -> int | None:
    return _command_facts(process.command).port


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
