"""What an operator does in the guest."""

import hashlib

from tests.packaging.package import NAME
from tests.support.ollama import gguf
from tests.support.programs import eventually

SETTINGS = f"/etc/default/{NAME}"
RULES = f"/usr/share/{NAME}/alerts/ollama.rules.yml"
QUICK_POLLS = "OLLAMA_EXPORTER_POLL_INTERVAL=3s"
GEOMETRY = "llama3.1-8b"
TOKENS_PER_MIB = 8  # of its KV cache


def install(guest, package):
    guest.write(f"/tmp/{package.name}", package.read_bytes())
    guest.run(
        f"DEBIAN_FRONTEND=noninteractive apt-get install -y /tmp/{package.name}; rm /tmp/{package.name}"
    )


def configure_ollama(guest, *settings, swap=False):
    guest.write("/etc/systemd/system/ollama.service.d/test.conf", "\n".join(["[Service]", *settings, ""]))
    guest.run("systemctl daemon-reload; systemctl stop ollama; swapoff -a")
    if swap:
        guest.run("mkswap -q /dev/vdb; swapon /dev/vdb")
        # From Linux 6.12, huge pages of zeros, as in an unused cache, are dropped instead of swapped.
        guest.run("echo never >/sys/kernel/mm/transparent_hugepage/enabled")
    guest.run("systemctl start ollama")
    guest.wait_for_ollama()


def create_model(guest, name, port=11434):
    """A model with weights of its own, so that naming it takes the right attribution."""
    title = f"synthetic {GEOMETRY}".encode()
    weights = gguf(GEOMETRY).read_bytes().replace(title, name.encode().ljust(len(title)), 1)
    digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
    guest.run(f"curl -sSf -X POST -T - localhost:{port}/api/blobs/{digest}", stdin=weights)
    reply = guest.post("/api/create", port, model=name, files={"model.gguf": digest}, stream=False)
    assert "success" in reply
    return f"{name}:latest"


def generate(guest, model, cache_mib, prompt="hi", port=11434):
    """Whether Ollama answered with a KV cache of this size."""
    options = {"num_ctx": cache_mib * TOKENS_PER_MIB, "num_predict": 1, "num_batch": 32}
    reply = guest.post(
        "/api/generate", port, model=model, prompt=prompt, stream=False, keep_alive=-1, options=options
    )
    return '"done":true' in reply


def next_poll(guest, port=11480):
    """A scrape from a poll that began after this call."""
    for _ in range(2):
        now = float(guest.run("date +%s.%N"))
        eventually(
            lambda now=now: guest.scrape(port).value("exporter_last_poll_timestamp_seconds") > now, timeout=90
        )
    return guest.scrape(port)


def firing(prometheus, alert, timeout=60, **labels):
    def matching():
        wanted = (labels | {"alertname": alert}).items()
        return [a for a in prometheus.alerts() if a["state"] == "firing" and wanted <= a["labels"].items()]

    return eventually(matching, timeout)
