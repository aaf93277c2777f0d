"""A look at a server, or at a host without one, that needs none of the daemon's sources."""

import contextlib
import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import Installed, ModelInfo, Observation, SourceState

Show = Callable[[Installed], ModelInfo]

_CONNECT_TIMEOUT = 2.0


def is_listening(target: Target) -> bool:
    with contextlib.suppress(OSError):
        address = (urlsplit(target.endpoint.url).hostname, target.endpoint.port)
        socket.create_connection(address, _CONNECT_TIMEOUT).close()
        return True
    return False


def unreachable(target: Target) -> SourceError:
    return SourceError(
        f"cannot reach Ollama at {target.endpoint.url}", "start it, or point --ollama.url at it"
    )


def at_api(target: Target) -> tuple[Observation, Show]:
    """Works on any system."""
    from ollama_exporter.sources.api import Api
    from ollama_exporter.sources.client import Client

    api = Api(Client(target.endpoint))
    try:
        reading, problem = api.read()
    except SourceError as error:
        reading, problem = None, error
    return Observation(
        time.time(), time.monotonic(), reading, states=(SourceState.of("api", problem),)
    ), api.info


def without_server(target: Target, at_host: bool) -> Observation:
    """`at_host` reads this host's memory and GPUs, which takes Linux."""
    states = [SourceState.of("api", unreachable(target))]
    memory = gpus = None
    if at_host and "memory" in target.collectors and target.endpoint.is_local():
        from ollama_exporter.sources.gpu import Gpus
        from ollama_exporter.sources.memory import Memory

        # RAM alone would be the wrong room beside a GPU that cannot be read.
        try:
            gpus = Gpus(target.sysfs).read() if "gpu" in target.collectors else None
            memory = Memory(target.procfs, target.cgroupfs, target.unit).read(None)
        except SourceError as error:
            states.append(SourceState.of("memory", error))
    return Observation(time.time(), time.monotonic(), memory=memory, gpus=gpus, states=tuple(states))
