"""The shipped rules, and a real Alertmanager that runs the shipped route."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

from tests.support.programs import ROOT, eventually, free_port, require, running

RULES = ROOT / "alerts" / "ollama.rules.yml"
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

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def alertmanager(directory):
    """The example configuration, with short waits and every receiver pointed at one webhook."""
    binary = require("prometheus-alertmanager", "apt-get install prometheus-alertmanager")
    address, notifications = f"127.0.0.1:{free_port()}", []
    with _webhook(notifications) as webhook:
        config = yaml.safe_load((EXAMPLES / "alertmanager.yml").read_text())
        config["route"]["routes"][0].update(group_wait="1s", group_interval="1s")
        for receiver in config["receivers"]:
            receiver["webhook_configs"] = [{"url": webhook}]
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
