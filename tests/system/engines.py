"""Docker and Podman in the guest, with images made there, since it can pull none."""

import hashlib
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.programs import ROOT

BUILD_BASE = Path(__file__).with_name("build-base")
CONTAINERFILE = "packaging/containers/Containerfile"
OLLAMA_IMAGE = "docker.io/ollama/ollama:0.24.0"
PROJECT = "/opt/project"


def import_ollama(guest, engine):
    """Like the official image, it runs `ollama serve` as root on every address, and has bash."""
    if guest.run(f"{engine} images -q ollama/ollama"):
        return
    programs = "/usr/local/bin/ollama /bin/bash /usr/bin/stat /usr/bin/mv /usr/bin/sleep"
    libraries = (
        f"$(ldd {programs} /usr/local/lib/ollama/*.so* | grep -oP '\\s\\K/(?!usr/local)\\S+' | sort -u)"
    )
    changes = [
        'ENTRYPOINT ["/usr/local/bin/ollama"]',
        'CMD ["serve"]',
        "ENV PATH=/usr/local/bin:/usr/bin:/bin",
        "ENV OLLAMA_HOST=0.0.0.0:11434",
        "ENV OLLAMA_NO_CLOUD=1",
        "ENV HOME=/root",
    ]
    options = " ".join(f"-c {shlex.quote(change)}" for change in changes)
    guest.run(
        f"mkdir -p /tmp/image/tmp; cp -L --parents {programs} {libraries} /tmp/image; "
        "cd /; cp -a --parents usr/local/lib/ollama usr/local/lib/*.so* /tmp/image; "
        f"tar -C /tmp/image -c . | {engine} import {options} - {OLLAMA_IMAGE}; "
        "rm -r /tmp/image",
        timeout=600,
    )


def run_ollama(guest, engine, *options):
    """As Ollama's own instructions do, in place of any earlier container."""
    guest.run(f"{engine} rm -f ollama", check=False)
    usual = "-d -v ollama:/root/.ollama -p 11434:11434 --name ollama"
    guest.run(f"{engine} run {usual} {' '.join(options)} {OLLAMA_IMAGE}")
    guest.wait_for_ollama()


def copy_project(guest):
    paths = ["pyproject.toml", "README.md", "LICENSE", "exporter", "docs/runbooks.md", "packaging/containers"]
    archive = subprocess.check_output(["tar", "-c", "--exclude=__pycache__", *paths], cwd=ROOT)
    guest.run(f"mkdir -p {PROJECT}; tar -xC {PROJECT}", stdin=archive)


def build_exporter(guest, tag):
    """The Containerfile, unchanged, on a base image that needs no network."""
    base = (ROOT / CONTAINERFILE).read_text().split("\nFROM ")[1].split()[0]
    guest.run(f"docker import -c 'ENV PATH=/usr/sbin:/usr/bin' - {base}", _base().read_bytes(), timeout=900)
    guest.run(
        f"cd {PROJECT}; DOCKER_BUILDKIT=1 docker build -f {CONTAINERFILE} -t {tag} . 2>&1", timeout=1800
    )


def _base():
    recipe = "".join(path.read_text() for path in (BUILD_BASE, ROOT / CONTAINERFILE, ROOT / "pyproject.toml"))
    path = ROOT / ".cache" / "guests" / f"base-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}.tar"
    if not path.exists():
        subprocess.run([BUILD_BASE, sys.executable, partial := path.with_suffix(".partial")], check=True)
        partial.rename(path)
    return path
