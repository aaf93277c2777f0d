"""Reads the machine and the models. What needs a server, or Linux, is imported only once it is wanted."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ollama_exporter.cli.plan.inputs import Inputs, inputs_for
from ollama_exporter.cli.plan.machine import Given, Machine, describe
from ollama_exporter.cli.plan.models import (
    Found,
    Origin,
    from_file,
    from_server,
    is_installed,
    origin_of,
)
from ollama_exporter.cli.progress import progress_bar
from ollama_exporter.collect import glance
from ollama_exporter.collect.glance import Show
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.names import canonical
from ollama_exporter.records.period import Period
from ollama_exporter.records.readings import Installed, ModelInfo
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.tracker import Tracker

if TYPE_CHECKING:
    from ollama_exporter.collect.monitor import Monitor


def monitor_for(target: Target) -> "Monitor":
    from ollama_exporter.collect.monitor import Monitor

    return Monitor(target._replace(collectors=target.collectors - {"kernel"}))


def read_installed(monitor: "Monitor", name: str) -> Inputs:
    monitor.read_settings()
    machine = describe(monitor.tracker.snapshot(), Given())
    if machine.absent:
        raise UserError(machine.absent)
    return inputs_for(from_server(name, machine, monitor.poller.api.info), machine)


def read_all(words: Sequence[str], arguments: argparse.Namespace, target: Target) -> list[Inputs]:
    given = Given(arguments.memory, tuple(arguments.gpu), arguments.ollama_version, target.reserve)
    machine, show = _look(target, given, words)
    use_registry = bool(arguments.registry or arguments.registry_url)
    origins = {word: origin_of(word, machine.snapshot.installed, use_registry) for word in words}
    # What is here comes first, so that a mistake in it is known before any registry is asked.
    found = {
        word: from_file(word) if origin is Origin.FILE else from_server(word, machine, show)
        for word, origin in origins.items()
        if origin is not Origin.REGISTRY
    }
    if remote := [word for word in origins if word not in found]:
        found |= _from_registries(remote, arguments, machine, show)
    return [inputs_for(found[word], machine) for word in words]


def read_traffic(target: Target, since: float | None) -> tuple[Snapshot, list[str]]:
    """The server with its whole log, or else a saved log alone, and what could not be read of it."""
    period, listening = Period(since, None), glance.is_listening(target)
    if _on_linux() and (listening or not target.log_files):
        from ollama_exporter.collect.monitor import Monitor

        monitor = Monitor(target, period=period)
        monitor.examine()
        snapshot = monitor.tracker.snapshot(with_history=True)
        if absent := describe(snapshot, Given()).absent:
            raise UserError(f"{absent}. Or give a .gguf file, a name with --registry, or --logs.file")
        return snapshot, []
    if not target.log_files:
        raise UserError("the traffic is only in Ollama's log; give it with --logs.file, or name a MODEL")
    tracker = Tracker(target.unit, saved_log=True, period=period, reserve=target.reserve)
    problems = _read_logs(target, tracker)
    return tracker.snapshot(with_history=True), problems


def _look(target: Target, given: Given, words: Sequence[str]) -> tuple[Machine, Show]:
    listening = glance.is_listening(target)
    if _on_linux() and (listening or target.log_files or target.journal_directory):
        monitor = monitor_for(target)
        # A load's log overrides the rules.
        monitor.read_settings({canonical(word) for word in words})
        return describe(monitor.tracker.snapshot(), given), monitor.poller.api.info

    def refuse(model: Installed) -> ModelInfo:
        raise glance.unreachable(target)

    tracker = Tracker(target.unit, reserve=target.reserve)
    at_host = _on_linux() and not given.has_hardware
    seen, show = glance.at_api(target) if listening else (glance.without_server(target, at_host), refuse)
    if target.log_files:
        _read_logs(target, tracker)
    tracker.observe(seen)
    return describe(tracker.snapshot(), given), show


def _on_linux() -> bool:
    """Processes, memory and the following of logs are read in ways that only Linux has."""
    return sys.platform == "linux"


def _read_logs(target: Target, tracker: Tracker) -> list[str]:
    from ollama_exporter.collect.saved_logs import read_saved_logs

    with progress_bar() as advance:
        return read_saved_logs(target.log_files, target.unit, tracker, advance)


def _from_registries(
    words: Sequence[str], arguments: argparse.Namespace, machine: Machine, show: Show
) -> dict[str, Found]:
    from ollama_exporter.cli.plan.remote import from_registry, registry_of
    from ollama_exporter.sources.registry_client import NotFoundError

    url, token_file = arguments.registry_url, arguments.registry_token_file
    if len({registry_of(word, url) for word in words}) > 1 and token_file:
        raise UserError(
            "--registry.token-file is for one registry, but the names are in several; plan each apart"
        )
    found = {}
    for word in words:
        try:
            found[word] = from_registry(word, url, token_file, machine.server.version)
        except NotFoundError:
            # One that was created here can be planned beside one that is still to be pulled.
            if not is_installed(word, machine):
                raise
            own = from_server(word, machine, show)
            note = f"The registry has no {own.name}, so this is the installed model."
            found[word] = own._replace(stored=own.stored._replace(notes=(note,)))
    return found
