"""A throwaway QEMU guest with real systemd, journald, cgroups and Ollama. Memory runs out in here only."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.exporter import Scrape
from tests.support.programs import PROGRAMS, ROOT, eventually, free_port, require, running

SUITE = os.environ.get("SUITE", "bookworm")
MEMORY_MIB = 1024
BUILD_IMAGE = Path(__file__).with_name("build-image")


def image():
    """The directory of a cached image. It has the package's dependencies, since the guest has no network."""
    ollama = Path(require(PROGRAMS / "ollama-0.24.0/bin/ollama", "make programs")).parents[1]
    compose = require(PROGRAMS / "docker-compose/bin/docker-compose", "make test-system")
    depends = (ROOT / "packaging/debian/control").read_text().split("\nDepends:")[1].split("$")[0]
    packages = ["curl", *re.findall(r"python3-[\w-]+", depends)]
    recipe = hashlib.sha256(f"{BUILD_IMAGE.read_text()}{packages}{ollama.name}".encode()).hexdigest()[:8]
    directory = ROOT / ".cache" / "guests" / f"{SUITE}-{recipe}"
    if not (directory / "disk.img").exists():
        require("mmdebstrap", "apt install mmdebstrap e2fsprogs")
        if os.geteuid():
            pytest.skip("needs root to build the guest's image: sudo make test-system")
        subprocess.run([BUILD_IMAGE, SUITE, ollama, compose, directory, *packages], check=True)
    return directory


@dataclass
class Guest:
    ssh: list
    exporter_address: str  # on the host, forwarded to port 11480 of the guest's network card

    def run(self, script, stdin=b"", check=True, timeout=300):
        done = subprocess.run(
            [*self.ssh, f"set -e; {script}"], input=stdin, capture_output=True, timeout=timeout
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout.decode()}{done.stderr.decode()}"
        return done.stdout.decode().strip()

    def write(self, path, content):
        content = content.encode() if isinstance(content, str) else content
        self.run(f"mkdir -p {Path(path).parent}; cat >{path}", stdin=content)

    def show(self, unit, name):
        return self.run(f"systemctl show {unit} --value -p {name}")

    def post(self, path, port=11434, **body):
        """Ollama's reply, or nothing if it died."""
        return self.run(f"curl -s localhost:{port}{path} -d {shlex.quote(json.dumps(body))}", check=False)

    def wait_for_ollama(self, port=11434):
        eventually(lambda: self.run(f"curl -sf localhost:{port}/api/version"), timeout=240)

    def scrape(self, port=11480):
        return Scrape(self.run(f"curl -sSf -m 10 localhost:{port}/metrics") + "\n")


@contextlib.contextmanager
def booted():
    qemu = require("qemu-system-x86_64", "apt install qemu-system-x86")
    client = require("ssh", "apt install openssh-client")
    files = image()
    ssh_port, exporter_port = free_port(), free_port()
    forwards = f"hostfwd=tcp:127.0.0.1:{ssh_port}-:22,hostfwd=tcp:127.0.0.1:{exporter_port}-:11480"
    # Emulated, so that it runs the same wherever CI does. snapshot=on leaves the image as it was built.
    machine = shlex.split(f"""
        -accel tcg -cpu Nehalem -smp 1 -m {MEMORY_MIB} -nodefaults -display none -no-reboot -serial stdio
        -kernel vmlinuz -initrd initrd -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off panic=-1'
        -drive file=disk.img,format=raw,if=virtio,snapshot=on
        -drive file=swap.img,format=raw,if=virtio,snapshot=on
        -netdev user,id=net,restrict=on,{forwards} -device virtio-net-pci,netdev=net,romfile=
        -device virtio-rng-pci
    """)
    with (
        tempfile.TemporaryDirectory() as scratch,
        running([qemu, *machine], files / "console.log", cwd=files) as process,
    ):
        options = shlex.split(f"""
            -F /dev/null -p {ssh_port} -o IdentitiesOnly=yes -o BatchMode=yes -o ConnectTimeout=10
            -o LogLevel=ERROR -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
            -o ControlMaster=auto -o ControlPath={scratch}/ssh -o ControlPersist=600
        """)
        guest = Guest([client, *options, "-i", files / "key", "root@127.0.0.1"], f"127.0.0.1:{exporter_port}")
        eventually(lambda: process.poll() is not None or guest.run("hostname"), timeout=240)
        assert process.poll() is None, (files / "console.log").read_text(errors="replace")[-2000:]
        guest.wait_for_ollama()
        yield guest
