"""The shipped rules, and a real Alertmanager that runs the shipped route."""

import contextlib
import json
import math
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

from tests.support.programs import ROOT, eventually, free_port, require, running

RULES = ROOT / "alerts" / "ollama.rules.yml"
PACKAGED_RULES = "/usr/share/prometheus-ollama-exporter/alerts/ollama.rules.yml"
EXAMPLES = ROOT / "alerts" / "examples"
ALERTS = [r for group in yaml.safe_load(RULES.read_text())["groups"] for r in group["rules"] if "alert" in r]
NAMES = {rule["alert"] for rule in ALERTS}


@dataclass
class Alertmanager:
    url: str
    notifications: list  # the webhook's bodies, in order of arrival


@contextlib.contextmanager
def _webhook(bodies):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _hurry(route, patience):
    for key in route.keys() & {"group_wait", "group_interval"}:
        if int(route[key][:-1]) * {"s": 1, "m": 60}[route[key][-1]] <= patience:
            route[key] = "1s"
    for child in route.get("routes", ()):
        _hurry(child, patience)


@contextlib.contextmanager
def alertmanager(directory, patience=math.inf):
    """The example configuration, with every receiver pointed at one webhook.

    Waits of up to `patience` seconds take one. Longer ones stay, so no test sees what is held for them.
    """
    binary = require("prometheus-alertmanager", "apt-get install prometheus-alertmanager")
    address, notifications = f"127.0.0.1:{free_port()}", []
    with _webhook(notifications) as webhook:
        config = yaml.safe_load((EXAMPLES / "alertmanager.yml").read_text())
        _hurry(config["route"], patience)
        for receiver in config["receivers"]:
            receiver["webhook_configs"][0]["url"] = webhook
        (directory / "alertmanager.yml").write_text(yaml.safe_dump(config))
        command = [
            binary,
            f"--config.file={directory / 'alertmanager.yml'}",
            f"--storage.path={directory / 'alertmanager'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ]
        with running(command, directory / "alertmanager.log"):
            eventually(lambda: httpx.get(f"http://{address}/-/ready", trust_env=False).is_success)
            yield Alertmanager(f"http://{address}", notifications)
