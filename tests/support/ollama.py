"""A real Ollama on loopback, with small models that have the cache geometry of well-known ones."""

import contextlib
import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.support.programs import PROGRAMS, ROOT, eventually, free_port, require, running


def gguf(geometry):
    """A model file from tests/tools/make_gguf.py. It takes about one token for each character."""
    path = ROOT / ".cache" / "gguf" / f"{geometry}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run([sys.executable, ROOT / "tests/tools/make_gguf.py", geometry, partial], check=True)
        partial.rename(path)
    return path


@dataclass
class Ollama:
    binary: Path
    url: str
    log: Path
    process: subprocess.Popen

    def post(self, path, **body):
        return httpx.post(self.url + path, json=body, timeout=240, trust_env=False)

    def loaded(self):
        return {m["name"]: m for m in httpx.get(self.url + "/api/ps", trust_env=False).json()["models"]}

    def create(self, name, geometry, **fields):
        weights = gguf(geometry).read_bytes()
        digest = "sha256:" + hashlib.sha256(weights).hexdigest()
        if not httpx.head(blob := f"{self.url}/api/blobs/{digest}", trust_env=False).is_success:
            httpx.post(blob, content=weights, timeout=60, trust_env=False).raise_for_status()
        files = {"model.gguf": digest}
        self.post("/api/create", model=name, files=files, stream=False, **fields).raise_for_status()

    def generate(self, model, prompt="hi", **options):
        options = {"num_predict": 1, "num_thread": 1} | options
        reply = self.post("/api/generate", model=model, prompt=prompt, stream=False, options=options)
        reply.raise_for_status()
        return reply.json()

    def unload(self, model):
        self.post("/api/generate", model=model, keep_alive=0).raise_for_status()
        eventually(lambda: not any(name.startswith(model) for name in self.loaded()))

    def runners(self):
        return [
            child for child in psutil.Process(self.process.pid).children() if "--model" in child.cmdline()
        ]


@contextlib.contextmanager
def real_ollama(home, version="0.24.0", port=None, **settings):
    """`settings` are environment variables. The models and server.log live under `home`."""
    binary = require(PROGRAMS / f"ollama-{version}" / "bin" / "ollama", "make programs")
    address = f"127.0.0.1:{port or free_port()}"
    home.mkdir(exist_ok=True)
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with running([binary, "serve"], home / "server.log", env=env | settings) as process:
        server = Ollama(binary, f"http://{address}", home / "server.log", process)
        eventually(lambda: httpx.get(server.url, trust_env=False).is_success, timeout=60)
        yield server
