"""The exporter as users run it: a process that is scraped over HTTP."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import ROOT, eventually, free_port, running

COMMAND = [sys.executable, "-m", "ollama_exporter"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")} | {
    "PYTHONPATH": str(ROOT / "exporter")
}


class Scrape:
    """Parsed exposition. Names are given without the `ollama_` prefix."""

    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def select(self, name, **labels):
        return [s for s in self.samples if s.name == f"ollama_{name}" and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """The sum of the matching series, or None when there is none."""
        matching = self.select(name, **labels)
        return sum(s.value for s in matching) if matching else None


@dataclass
class Exporter:
    url: str
    log: Path
    process: subprocess.Popen
    client: httpx.Client

    def scrape(self):
        return Scrape(self.client.get("/metrics").text)

    def wait_for(self, name, value, timeout=20, **labels):
        """The first scrape in which a metric has this value (None for no series)."""

        def check():
            scrape = self.scrape()
            found = scrape.value(name, **labels)
            assert found == value, f"{name}{labels} is {found}, not {value}\n{self.log.read_text()}"
            return scrape

        return eventually(check, timeout)


@contextlib.contextmanager
def exporter(directory, *flags, env=None, **options):
    """A ready daemon. Pass --ollama.url: tests never talk to the machine's own Ollama."""
    port = free_port()
    log = directory / f"exporter-{port}.log"
    command = [*COMMAND, "serve", f"--web.listen-address=127.0.0.1:{port}", *flags]
    url = f"http://127.0.0.1:{port}"
    with (
        running(command, log, env=ENV | (env or {}), **options) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=20) as client,
    ):
        eventually(lambda: process.poll() is not None or client.get("/-/ready").is_success, timeout=60)
        assert process.poll() is None, log.read_text()
        yield Exporter(url, log, process, client)


def run(*arguments, env=None, **options):
    """Run a command such as `plan` or `doctor` to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=ENV | (env or {}), capture_output=True, text=True, **options)
