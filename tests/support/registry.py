"""Debian's docker-registry on loopback, and a front that adds what it lacks: redirects, lists and faults."""

import contextlib
import hashlib
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.programs import eventually, free_port, require, running

LAYER = "application/vnd.ollama.image."


@contextlib.contextmanager
def docker_registry(home):
    binary, address = (
        require("docker-registry", "apt-get install docker-registry"),
        f"127.0.0.1:{free_port()}",
    )
    home.mkdir(exist_ok=True)
    storage = {"filesystem": {"rootdirectory": str(home)}}
    (home / "config.yml").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": {"addr": address}})
    )
    with running([binary, "serve", home / "config.yml"], home / "registry.log"):
        eventually(lambda: httpx.get(f"http://{address}/v2/", trust_env=False).is_success)
        yield f"http://{address}"


def push(ollama, name, registry):
    """The name that the model then has in the registry, with its host."""
    target = f"{registry.removeprefix('http://')}/library/{name}"
    ollama.post("/api/copy", source=name, destination=target).raise_for_status()
    ollama.post("/api/push", model=f"http://{target}", insecure=True, stream=False).raise_for_status()
    return target


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append((self.path, dict(self.headers)))
        fault = next((fault for part, fault in self.server.faults.items() if part in self.path), None)
        with contextlib.suppress(ConnectionError):
            (fault or _Handler.serve)(self)

    do_CONNECT = do_GET

    def serve(self):
        front = self.server
        if front.storage and "/blobs/" in self.path:
            return self.reply(307, Location=f"{front.storage.url}{self.path}?signature=SIGNED")
        path = self.path.partition("?")[0]
        if (content := front.documents.get(path.rpartition("/")[2])) is not None:
            if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                return self.reply(200, content)
            first, last = int(asked[1]), int(asked[2])
            part = content[first : last + 1].ljust(last + 1 - first, b"\0")
            return self.reply(206, part, Content_Range=f"bytes {first}-{last}/*")
        if not front.upstream:
            return self.reply(404)
        passed = {name: self.headers[name] for name in ("Accept", "Range") if name in self.headers}
        answer = httpx.get(front.upstream + path, headers=passed, trust_env=False)
        return self.reply(
            answer.status_code, answer.content, Content_Range=answer.headers.get("Content-Range")
        )

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(content)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)
        self.server.sent += len(content)

    def log_message(self, *_):
        pass


class Front(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_port}", upstream
        self.storage = None  # another front, to which blobs are redirected
        self.documents = {}  # by tag or digest. A blob goes on in zeros past its end.
        self.faults = {}  # by a part of the path: a function of the handler
        self.calls, self.sent = [], 0

    def handle_error(self, *_):
        """Clients hang up on faults."""

    def layer(self, kind, content, size=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = "sha256:" + hashlib.sha256(content).hexdigest()
        self.documents[digest] = content
        return {"mediaType": LAYER + kind, "digest": digest, "size": size or len(content)}

    def manifest(self, *layers, **config):
        return {"schemaVersion": 2, "config": self.layer("config", config), "layers": layers}

    def tag(self, tag, manifest):
        self.documents[tag] = json.dumps(manifest).encode()


@contextlib.contextmanager
def front(upstream=None, certificate=None):
    with Front(upstream) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
