"""The ways to install, each into a fresh environment, run from outside the checkout."""

import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.exporter import ENV
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import ROOT, eventually, free_port, require, running

PLAIN_ENV = {name: value for name, value in ENV.items() if name not in ("PYTHONPATH", "MAKEFLAGS")}


def sh(*command, **options):
    subprocess.run([str(word) for word in command], check=True, env=PLAIN_ENV, **options)


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    require("git", "apt install git")
    tree = tmp_path / "checkout"
    shutil.copytree(
        ROOT / "exporter", tree / "exporter", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile"):
        shutil.copy(ROOT / name, tree)
    sh("git", "init", "-q", cwd=tree)
    sh("git", "add", ".", cwd=tree)
    sh("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test", cwd=tree)
    return tree


@pytest.mark.parametrize("way", ["make run", "wheel", "git"])
def test_it_serves_metrics_and_the_page(checkout, tmp_path, way):
    command = ["make", "-C", checkout, "run", f"PYTHON={sys.executable}"]
    if way != "make run":
        source = f"git+file://{checkout}"
        if way == "wheel":
            sh(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, checkout)
            (source,) = tmp_path.glob("*.whl")
        sh(sys.executable, "-m", "venv", tmp_path / "venv")
        sh(tmp_path / "venv/bin/pip", "install", "-q", "--only-binary=aiohttp,bcrypt,psutil,PyYAML", source)
        shutil.rmtree(checkout)
        command = [tmp_path / "venv/bin/ollama-exporter"]
    address = f"127.0.0.1:{free_port()}"
    with fake_ollama() as fake, httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        fake.load("a:latest", 4096)
        env = PLAIN_ENV | {"OLLAMA_HOST": fake.url, "OLLAMA_EXPORTER_WEB_LISTEN_ADDRESS": address}
        with running(command, tmp_path / "log", env=env, cwd=tmp_path):
            eventually(lambda: "\nollama_up 1.0" in client.get("/metrics").text, timeout=240)
            assert "a:latest" in client.get("/").text
            assert 'id="ollamadown"' in client.get("/runbooks").text
