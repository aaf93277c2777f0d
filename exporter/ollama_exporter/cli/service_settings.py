"""The packaged service's settings, so that a command looks at the server that the service watches."""

import argparse
import logging
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from ollama_exporter.cli.flags import Parser
from ollama_exporter.records.errors import UserError
from ollama_exporter.sources.endpoint import parse_endpoint

log = logging.getLogger(__name__)

SETTINGS = Path("/etc/default/prometheus-ollama-exporter")

_SHARED = ("ollama_", "logs_", "memory_", "path_", "collector_")
_LOG = {"ollama_unit", "logs_file", "logs_journal_directory"}
# As systemd reads an EnvironmentFile=: quotes may span lines, and a bare value runs to the end of its line.
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(\w+)[ \t]*=[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*)"|((?:[^\n\\]|\\.)*))""",
    re.MULTILINE | re.DOTALL,
)


def adopt(
    arguments: argparse.Namespace,
    parser_for: Callable[[Mapping[str, str]], Parser],
    needs_server: bool,
) -> Mapping[str, str]:
    """Fills in the `arguments` that were not given, and returns the environment to take OLLAMA_HOST from.

    For an address that the user has named, only a service that watches the same one has a say.
    """
    named, given = _address(arguments, os.environ), arguments.given
    instances = sorted(SETTINGS.parent.glob(f"{SETTINGS.name}@*")) if named else []
    for path in filter(os.path.exists, (SETTINGS, *instances)):
        try:
            environment, words = _read(path)
            service = parser_for(environment).read(words)
            if named and named != (_address(service, environment) or parse_endpoint("").url):
                continue
            if "ollama_token_file" not in given:
                parse_endpoint("", service.ollama_token_file)
        except UserError as error:
            if not named and needs_server:
                raise UserError(f"{path}: {error}. Run this with sudo, or give --ollama.url") from None
            if not named:
                log.warning(
                    "the service's settings are not used", extra={"fields": {"err": f"{path}: {error}"}}
                )
            continue
        # To read the service's pipe would take lines away from it.
        service.logs_file = [file for file in service.logs_file if not _is_pipe(file)]
        for name in service.given - given - (_LOG if given & _LOG else set()):
            if name.startswith(_SHARED):
                setattr(arguments, name, getattr(service, name))
        return environment if environment.get("OLLAMA_HOST") else os.environ
    return os.environ


def _read(path: Path) -> tuple[dict[str, str], list[str]]:
    """Its variables, and the words of ARGS."""
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        raise UserError(f"cannot read it ({error.strerror})") from None
    environment = {}
    for name, single, double, bare in _ASSIGNMENT.findall(text):
        escaped = r'\\(?:\n|(["\\`$]))' if double else r"\\(?:\n|(.))"
        environment[name] = single or re.sub(escaped, r"\1", double or bare.rstrip())
    try:
        return environment, shlex.split(environment.get("ARGS", ""))
    except ValueError:
        raise UserError("ARGS has a quote that is not closed") from None


def _address(arguments: argparse.Namespace, environment: Mapping[str, str]) -> str | None:
    if arguments.ollama_url is not None:
        endpoint = parse_endpoint(arguments.ollama_url)
    elif host := environment.get("OLLAMA_HOST"):
        endpoint = parse_endpoint(host, from_ollama_host=True)
    else:
        return None
    return endpoint.url.replace("://localhost:", "://127.0.0.1:")


def _is_pipe(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdin") or (os.access(path, os.F_OK) and path.is_fifo())
