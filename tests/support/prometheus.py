"""A real Prometheus on loopback that scrapes and evaluates its rules every second."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import yaml

from tests.support.programs import eventually, free_port, require, running


@dataclass
class Prometheus:
    url: str
    log: Path
    client: httpx.Client

    def _ask(self, path, **parameters):
        reply = self.client.post(f"/api/v1/{path}", data=parameters).json()
        assert reply["status"] == "success", f"{parameters}: {reply['error']}"
        return reply["data"]["result"]

    def query(self, expression):
        """The series of an instant query, each as {"metric": labels, "value": [time, text]}."""
        return self._ask("query", query=expression)

    def query_range(self, expression, start, step=1):
        """The same from `start` until now, with "values" in place of "value"."""
        return self._ask("query_range", query=expression, start=start, end=time.time(), step=step)

    def alerts(self):
        """Pending and firing alerts, each with its state, labels and annotations."""
        return self.client.get("/api/v1/alerts").json()["data"]["alerts"]


def _static(urls):
    return [{"targets": [urlsplit(url).netloc for url in urls]}]


@contextlib.contextmanager
def prometheus(directory, *targets, job="ollama", rules=(), alertmanager=None):
    """A Prometheus that has tried to scrape each of `targets`, which are base URLs like `alertmanager`."""
    binary = require("prometheus", "apt-get install prometheus")
    address = f"127.0.0.1:{free_port()}"
    home = directory / f"prometheus-{address.partition(':')[2]}"
    home.mkdir()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": job, "static_configs": _static(targets)}],
        "rule_files": [str(path) for path in rules],
        "alerting": {"alertmanagers": [{"static_configs": _static([alertmanager])}] if alertmanager else []},
    }
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [
        binary,
        f"--config.file={home / 'prometheus.yml'}",
        f"--storage.tsdb.path={home / 'data'}",
        f"--web.listen-address={address}",
    ]
    url, log = f"http://{address}", home / "prometheus.log"
    with running(command, log) as process, httpx.Client(base_url=url, trust_env=False, timeout=20) as client:
        server = Prometheus(url, log, client)
        eventually(lambda: process.poll() is not None or len(server.query("up")) == len(targets), timeout=60)
        assert process.poll() is None, log.read_text()
        yield server
