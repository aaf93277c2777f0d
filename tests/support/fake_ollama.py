"""A stand-in for Ollama's API: for faults, and for 0.30+, of which no build can be installed."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.lines import blob

LLAMA = {
    "general.architecture": "llama",
    "llama.attention.head_count": 32,
    "llama.attention.head_count_kv": 8,
    "llama.attention.key_length": 128,
    "llama.attention.value_length": 128,
    "llama.block_count": 32,
    "llama.context_length": 131072,
    "llama.embedding_length": 4096,
    "llama.feed_forward_length": 14336,
    "llama.vocab_size": 128256,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.calls.append((self.path, body))
        with contextlib.suppress(ConnectionError):
            if fault := self.server.faults.get(self.path) or self.server.faults.get("*"):
                fault(self)
            else:
                self.reply(*self.server.answer(self.path, body))

    do_POST = do_GET

    def reply(self, status, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class FakeOllama(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, version="0.32.5", port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.version = version
        self.installed, self.loaded = {}, {}
        self.children = {}  # of each manifest list, by runner
        self.faults = {}  # by path, or "*": a function of the handler
        self.calls = []
        self.withheld = None  # what a plain /api/show has in place of an array

    def handle_error(self, *_):
        """Clients hang up on faults."""

    def install(self, name, weights=None, info=LLAMA, parameters="", size=4_900_000_000, **fields):
        digest = hashlib.sha256(f"{name}{weights}{parameters}".encode()).hexdigest()
        details = {
            "format": "gguf",
            "family": info.get("general.architecture"),
            "quantization_level": "Q4_K_M",
        }
        modelfile = f"# FROM {name}\n\nFROM /models/blobs/{blob(weights or name)}\n"
        tag = {"name": name, "model": name, "digest": digest, "size": size, "details": details} | fields
        shown = {"modelfile": modelfile, "parameters": parameters, "model_info": info, "details": details}
        self.installed[name] = (tag, shown)

    def install_mlx(self, name, weights=None):
        self.install(name, weights)
        tag, shown = self.installed[name]
        tag["digest"] = hashlib.sha256((weights or name).encode()).hexdigest()
        tag["details"] |= {"format": "safetensors", "runner": "mlx"}
        shown["modelfile"] = f"FROM {name}\n"

    def install_list(self, name, *runners, **options):
        """A manifest list, its preferred child first. Each child's weights are NAME/RUNNER."""
        self.children[name] = {}
        for n, runner in reversed(list(enumerate(runners))):
            if runner == "mlx":
                self.install_mlx(name, f"{name}/mlx")
            else:
                self.install(name, f"{name}/{runner}", size=5_000_000_000 + n, **options)
            self.installed[name][0]["details"]["runner"] = runner
            self.children[name][runner] = self.installed[name]
        for selected, (_, shown) in self.children[name].items():
            shown["manifests"] = [
                {"digest": f"sha256:{tag['digest']}", "runner": runner, "selected": runner == selected}
                for runner, (tag, _) in self.children[name].items()
            ]

    def load(self, name, context, child=None, **fields):
        if name not in self.installed:
            self.install(name)
        listed = {"context_length": context, "size_vram": 0, "expires_at": "2319-01-01T00:00:00.123456789Z"}
        tag, _ = self.children[name][child] if child else self.installed[name]
        self.loaded[f"{name}/{child}" if child else name] = tag | listed | fields

    def _tags(self):
        tags = [tag for tag, _ in list(self.installed.values())]
        if self.version in ("0.40.0", "0.40.1"):
            tags = [tag for tag in tags if tag["name"] not in self.children]
            for children in self.children.values():
                tags += [tag for tag, _ in children.values()]
                converted, _ = children["llamacpp"]
                tags.append(converted | {"name": f"llamacpp:{converted['digest']}"})
        return tags

    def answer(self, path, body):
        if path == "/api/version":
            return 200, {"version": self.version}
        if path == "/api/ps":
            return 200, {"models": list(self.loaded.values())}
        if path == "/api/tags":
            return 200, {"models": self._tags()}
        name, runner = body.get("model"), body.get("runner")
        model = self.children.get(name, {}).get(runner) if runner else self.installed.get(name)
        if path != "/api/show" or not model:
            return 404, {"error": "not found"}
        info = model[1]["model_info"]
        terse = {key: self.withheld if isinstance(value, list) else value for key, value in info.items()}
        return 200, model[1] | {"model_info": info if body.get("verbose") else terse}


@contextlib.contextmanager
def fake_ollama(**options):
    with FakeOllama(**options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
