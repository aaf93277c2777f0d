"""A stand-in for Ollama whose every byte the test writes: for faults, timing and exact bytes."""

import contextlib
import http.client
import json
import queue
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ollama_exporter.records.routes import OWN_ADDRESS
from tests.support.exporter import Exporter, exporter
from tests.support.programs import free_port

MODEL = "m:latest"
ENTRY = {"name": MODEL, "model": MODEL, "digest": "d" * 64, "size": 1, "details": {}}
LOADED = ENTRY | {"context_length": 256, "expires_at": "2200-01-01T00:00:00.123456789Z"}
NDJSON, SSE = "application/x-ndjson", "text/event-stream"


def encoded(document):
    return json.dumps(document, separators=(",", ":")).encode()


class Call(BaseHTTPRequestHandler):
    """The exporter's own calls are answered at once. A client's waits for the test."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve

    def log_message(self, *_):
        pass

    def _serve(self):
        self._over = threading.Event()
        if self.headers["X-Forwarded-For"] == OWN_ADDRESS:
            self._answer_exporter()
        else:
            self.server.calls.put(self)
            self._over.wait()

    def _answer_exporter(self):
        body, path = self.body(), self.path[self.path.index("/api/") :]
        if path != "/api/chat":
            return self.reply(encoded(self.server.answers[path]))
        render = json.loads(body)
        self.server.renders.append(render)
        self.server.render_headers = self.headers
        if self.server.stalls_renders:
            self.close_connection = self.peer_left()
            return self.server.abandoned.append(render)
        text = "kept" if render["truncate"] else "dropped, kept"
        return self.reply(encoded({"_debug_info": {"rendered_template": text}}))

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def head(self, status, *headers):
        lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers), "", ""]
        self.wfile.write("\r\n".join(lines).encode())

    def reply(self, body, status="200 OK", headers=(("Content-Type", "application/json"),)):
        self.head(status, ("Content-Length", len(body)), *headers)
        self.wfile.write(body)
        self._over.set()

    def stream(self, content_type=NDJSON):
        self.head("200 OK", ("Content-Type", content_type), ("Transfer-Encoding", "chunked"))

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def end(self):
        self.chunk(b"")
        self._over.set()

    def hang_up(self):
        self.close_connection = True
        self._over.set()

    def peer_left(self):
        self.connection.settimeout(20)
        return self.connection.recv(1) == b""


class Scripted(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = queue.Queue()
        self.reset()

    def reset(self):
        self.renders, self.abandoned, self.stalls_renders = [], [], False
        self.answers = {
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": [ENTRY]},
            "/api/ps": {"models": [LOADED]},
            "/api/show": {"modelfile": "FROM /blobs/sha256-" + "e" * 64, "model_info": {}},
        }

    def next(self):
        return self.calls.get(timeout=20)


@contextlib.contextmanager
def scripted():
    with Scripted() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def send(port, path="/api/chat", body=None, headers=None, method="POST", connection=None):
    """Sends a request and returns its connection, without waiting for the reply."""
    connection = connection or http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request(method, path, encoded(body) if isinstance(body, dict) else body, headers or {})
    return connection


def send_raw(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    connection.sendall(data)
    return connection


@dataclass
class Proxied:
    port: int
    daemon: Exporter

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def count(self, name, **labels):
        return self.daemon.scrape().value(name, **labels) or 0


@contextlib.contextmanager
def proxied(directory, url, *flags, **options):
    """The real daemon, with its proxy in front of `url`."""
    port = free_port()
    flags = (f"--ollama.url={url}", f"--proxy.listen-address=127.0.0.1:{port}", *flags)
    if not any(flag.startswith("--logs.file") for flag in flags):
        (directory / "empty.log").touch()
        flags += (f"--logs.file={directory / 'empty.log'}",)
    with exporter(directory, *flags, **options) as daemon:
        yield Proxied(port, daemon)
