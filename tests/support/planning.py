"""Runs `plan` in the test's own process."""

import contextlib
import io
import json

from ollama_exporter import cli
from ollama_exporter.cli.plan import command
from tests.support.programs import free_port

BLIND = tuple(f"--no-collector.{name}" for name in ("journal", "processes", "gpu", "memory", "kernel"))


def plan_text(*words, server=None):
    """Without `server`, Ollama's address is a port on loopback where nothing listens."""
    url = server.url if server else f"http://127.0.0.1:{free_port()}"
    _, arguments = cli._parse(["plan", f"--ollama.url={url}", *BLIND, *map(str, words)])
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert command.run(arguments, cli._target(arguments)) == 0
    return output.getvalue()


def plan(*words, server=None):
    return json.loads(plan_text(*words, "--json", server=server))
