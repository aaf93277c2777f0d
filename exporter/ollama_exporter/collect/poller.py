"""One poll: the API, then processes, memory and GPUs. A source that fails never stops the others."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ollama_exporter.collect.locate import Locator
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import ApiReading, Observation, ServerProcess, SourceState
from ollama_exporter.sources.api import Api
from ollama_exporter.sources.client import Client
from ollama_exporter.sources.endpoint import DEFAULT_PORT
from ollama_exporter.sources.gpu import Gpus
from ollama_exporter.sources.memory import Memory
from ollama_exporter.sources.processes import Processes
from ollama_exporter.tracker import Hints

Reading = TypeVar("Reading")

log = logging.getLogger(__name__)

_NO_PROCESS = SourceError(
    "Ollama answers, but its process cannot be found or told from another's",
    "run the exporter in its PID namespace, name its unit with --ollama.unit, "
    "or pass --no-collector.processes",
)


def as_source_error(error: Exception) -> SourceError:
    """An unexpected error's own text is left out, as it can hold a prompt."""
    if isinstance(error, SourceError):
        return error
    log.debug("unexpected error", exc_info=error)
    detail = f": {error.strerror}" if isinstance(error, OSError) else ""
    return SourceError(
        f"unexpected {type(error).__name__}{detail}", "run with --log.level=debug and report it"
    )


class Poller:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.client = Client(target.endpoint)
        self.api = Api(self.client)
        # This host's processes, memory and logs say nothing of a server elsewhere.
        self.is_local = target.procfs != Path("/proc") or target.endpoint.is_local()
        self._memory = Memory(target.procfs, target.cgroupfs, target.unit)
        self.locator = Locator(target, self._memory.unit_is_running)
        self._processes = Processes(
            target.procfs, target.endpoint.port, target.unit, self.locator.announced_port
        )
        self._gpus = Gpus(target.sysfs)
        self._catalog_changes = 0
        self._answered = True
        self._server: ServerProcess | None = None

    def poll(self, hints: Hints) -> Observation:
        began = time.monotonic()
        states: dict[str, SourceState] = {}
        changed, self._catalog_changes = hints.catalog_changes != self._catalog_changes, hints.catalog_changes
        api, problem = _read(states, "api", lambda: self.api.read(changed, hints.search)) or (None, None)
        if problem:
            states["api"] = SourceState.of("api", problem, states["api"].seconds)
        # At boot, the host may not have had its address yet.
        if api and not self._answered and not self.is_local:
            self.is_local = self._target.endpoint.is_local()
        self._answered = bool(api)
        wanted = self._target.collectors if self.is_local else frozenset()

        processes = memory = gpus = None
        if "processes" in wanted:
            situation = (hints.runner_changes, api and [(m.digest, m.context, m.size) for m in api.loaded])
            processes = _read(
                states, "processes", lambda: self._processes.read(bool(api), _weights(api), repr(situation))
            )
            self._server = processes.server if processes else None
            if api and processes and not processes.server:
                states["processes"] = SourceState.of("processes", _NO_PROCESS, states["processes"].seconds)
                processes = None
        if "memory" in wanted:
            memory = _read(states, "memory", lambda: self._memory.read(self._server))
        if "gpu" in wanted:
            gpus = _read(states, "gpu", self._gpus.read)
            if not gpus and not states["gpu"].problem:
                del states["gpu"]
        return Observation(time.time(), began, api, processes, memory, gpus, tuple(states.values()))

    def unit_is_anothers(self) -> bool:
        """Whether a server that was not taken for ours runs in the unit, and ours may well be elsewhere."""
        is_usual = self._target.unit_was_named or self._target.endpoint.port == DEFAULT_PORT
        return not is_usual and self._processes.unit_has_another_server()


def _weights(api: ApiReading | None) -> frozenset[str]:
    """Those that a runner's command line must hold, which a split model's does not."""
    if not api:
        return frozenset()
    whole = (model for model in api.loaded if (info := api.infos.get(model.digest)) and not info.split)
    return frozenset(filter(None, map(api.weights_of, whole)))


def _read(states: dict[str, SourceState], source: str, read: Callable[[], Reading]) -> Reading | None:
    began, reading, problem = time.monotonic(), None, None
    try:
        reading = read()
    except Exception as error:
        problem = as_source_error(error)
    states[source] = SourceState.of(source, problem, time.monotonic() - began)
    return reading
