"""Joins the three views of a runner: its row in /api/ps, its process, and its load in the log."""

from ollama_exporter.records import versions
from ollama_exporter.records.readings import ApiReading, ModelInfo, Observation, PsRow, RunnerProcess
from ollama_exporter.records.runner import RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.tracker.runners.known import Runners
from ollama_exporter.tracker.runners.matching import Match, command_facts, match_processes, names_by_weights
from ollama_exporter.tracker.runners.runner import RunnerState, WeightsAndContext
from ollama_exporter.tracker.tallies import Tallies
from ollama_exporter.tracker.when import When

NAME_WAIT = 60.0  # seconds that a count waits for its model's name, as while Ollama restarts
_LATE_LINES = 5.0  # seconds for which a model that has gone can still own a line
_UNLOAD_TIME = 2.0
_LOG_DELAY = 30.0
_LOAD_TIMEOUT = 330.0  # Ollama's own, and a little
_IDLE_CPU = 0.02  # of one core


class Listing:
    def __init__(self, tallies: Tallies, runners: Runners) -> None:
        self._tallies, self._runners = tallies, runners
        self._last_answered: float | None = None
        self._previous: Observation | None = None
        self._unlisted: dict[int, float] = {}  # by PID, since when
        self._once_listed: set[int] = set()  # PIDs
        self._serving: int | None = None  # the PID of a server whose runners were seen to be those listed
        self._doubtful: set[RunnerState] = set()
        self._names: dict[str, tuple[str, ...]] = {}  # by weights
        self.infos: dict[str, ModelInfo] = {}  # by name, kept while Ollama is down so that fixes are priced
        self.current: list[RunnerState] = []
        self.orphans: list[RunnerProcess] = []
        self.needs_search = False
        self.doubts_a_runner = False

    def names_on(self, weights: str | None) -> tuple[str, ...]:
        """The installed names that share these weights, as far as /api/show has been asked."""
        return self._names.get(weights or "", ())

    def is_up(self, runner: RunnerState, seen: Observation) -> bool | None:
        """None when a process that we can't identify may be its own."""
        if not seen.processes or not seen.processes.server:
            return None
        return True if runner.process else False if runner.info and runner not in self._doubtful else None

    def observe(self, seen: Observation, replaying: bool, log_visible: bool, at: When) -> None:
        """While the backlog is being read, the log's loads are not yet the current ones."""
        self.current, self._doubtful = [], set()
        if api := seen.api:
            self.infos = {m.name: info for m in api.installed if (info := api.infos.get(m.digest))}
            self._names = names_by_weights(api)
            # First, or a new model's counts could be forgotten as those of a removed one.
            installed = (model.name for model in api.installed if not model.remote)
            self._tallies.set_present((*installed, *(listed.name for listed in api.loaded)))
            processes = seen.processes.runners if seen.processes else ()
            for match in match_processes(api, processes, self._runners):
                self.current.append(runner := self._join(seen, match, replaying, at))
                if match.doubtful:
                    self._doubtful.add(runner)
        self._find_orphans(seen, log_visible and not replaying)
        if seen.api:
            self._last_answered = seen.began
        if not replaying:
            if seen.api:
                self._retire(seen.began)
            self._name_the_departed(seen)
        if not self._previous or seen.began > self._previous.began:
            self._previous = seen

    def _join(self, seen: Observation, match: Match, replaying: bool, at: When) -> RunnerState:
        assert seen.api
        listed, process = match.row, match.process
        info = seen.api.infos.get(listed.digest)
        polled = _polled_facts(seen.api, listed, info)
        if process:
            polled = polled.updated(command_facts(process.command))
        polled = polled._replace(weights=match.weights)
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

    def _earlier(self, seen: Observation, process: RunnerProcess) -> tuple[RunnerProcess, float] | None:
        """The same process at the previous poll, and the seconds since."""
        before = self._previous
        if not before or not before.processes or before.began >= seen.began:
            return None
        same = (earlier for earlier in before.processes.runners if earlier.pid == process.pid)
        return next(((earlier, seen.began - before.began) for earlier in same), None)

    def _fault_rate(self, seen: Observation, process: RunnerProcess | None) -> float | None:
        if not process or not (found := self._earlier(seen, process)):
            return None
        earlier, seconds = found
        return (process.major_faults - earlier.major_faults) / seconds

    def _may_be_loading(self, seen: Observation, process: RunnerProcess, log_visible: bool) -> bool:
        """A runner is missing from the API while it loads, which goes on for as long as it makes progress."""
        loading = self._runners.loading
        if loading and loading.facts.port == command_facts(process.command).port:
            return True
        if process.pid in self._once_listed:
            return False
        if process.age <= (_LOG_DELAY if log_visible else _LOAD_TIMEOUT):
            return True
        earlier, seconds = self._earlier(seen, process) or (process, 0)
        grows = process.resident > earlier.resident or process.major_faults > earlier.major_faults
        return grows or (not log_visible and process.cpu_seconds - earlier.cpu_seconds > _IDLE_CPU * seconds)

    def _retire(self, began: float) -> None:
        listed = set(self.current)
        for weights, runner in list(self._runners.resident.items()):
            if runner not in listed and runner.changed_at < began:
                runner.gone_at = runner.gone_at or began
                if began - runner.gone_at > _LATE_LINES:
                    del self._runners.resident[weights]

    def _find_orphans(self, seen: Observation, log_visible: bool) -> None:
        processes = seen.processes.runners if seen.processes else ()
        listed = {runner.process.pid for runner in self.current if runner.process}
        self._once_listed = listed | (self._once_listed & {process.pid for process in processes})
        server = seen.processes and seen.processes.server
        if server and (listed or not server.guessed):
            self._serving = server.pid
        # The advice is to kill it, so it must be our server's, and every model must have another process.
        certain = seen.api and server and server.pid == self._serving and len(listed) == len(self.current)
        self._unlisted = {
            process.pid: self._unlisted.get(process.pid, seen.began)
            for process in processes
            if certain and process.pid not in listed and not self._may_be_loading(seen, process, log_visible)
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
                self._runners.name_key(key, self._installed_name(key))
            elif away or seen.began - tally.since > NAME_WAIT:
                self._runners.name_key(key, self._runners.last_name(key))
            else:
                self.needs_search = True

    def _installed_name(self, key: WeightsAndContext) -> str | None:
        infos = self.infos
        # An MLX runner's weights are the name that loaded it.
        names = (
            [key.weights] if key.weights in infos else [n for n in self.names_on(key.weights) if n in infos]
        )
        if len(names) > 1 and key.context:
            by_context = [name for name in names if infos[name].num_ctx == key.context]
            names = by_context or [name for name in names if not infos[name].num_ctx] or names
        last = self._runners.last_name(key)
        return names[0] if len(names) == 1 else last if not names or last in names else None


def _polled_facts(api: ApiReading, listed: PsRow, info: ModelInfo | None) -> RunnerFacts:
    version = versions.parse_version(api.version)
    trained = info.model.trained_context if info else None
    # Before 0.15.5 the API gives the context that was asked for, not the clamped one.
    is_applied = trained or version >= versions.DEFAULT_CONTEXT_BY_VRAM
    engine = Engine.LLAMA_SERVER if api.version and version >= versions.LLAMA_SERVER else None
    mlx = listed.mlx or (info and info.mlx)
    return RunnerFacts(
        engine=Engine.MLX if mlx else engine,
        parallel=1 if mlx else None,
        slot_cells=min(listed.context, trained or listed.context) if listed.context and is_applied else None,
        trained_context=trained,
    )


def _is_same_load(logged: RunnerFacts, polled: RunnerFacts) -> bool:
    if logged.port and polled.port:
        return logged.port == polled.port
    return not logged.context or not polled.context or logged.context == polled.context
