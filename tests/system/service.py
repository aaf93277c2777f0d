"""What an operator does in the guest."""

import hashlib
import json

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
    guest.run("rm -f /etc/systemd/system/ollama.service.d/zz-*.conf")  # from a prescription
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


def doctor(guest, since):
    return json.loads(guest.run(f"ollama-exporter doctor --json --since=@{since}", check=False))


def follow_prescription(guest, since, findings):
    """Does exactly what doctor offers, and returns the num_ctx that it tells the clients to send."""
    report, options = doctor(guest, since), {}
    print(report["findings"], report["prescription"])
    cures = {name for action in report["prescription"]["actions"] for name in action["cures"]}
    assert not cures.isdisjoint(findings)
    for action in report["prescription"]["actions"]:
        if action["where"] == "client":
            options |= json.loads(f"{{{action['commands']}}}")["options"]
        else:
            guest.run(f'sudo() {{ "$@"; }}\n{action["commands"]}')
    guest.wait_for_ollama()
    return options["num_ctx"]


def clock(guest):
    return float(guest.run("date +%s.%N"))


def next_poll(guest, port=11480):
    """A scrape from a poll that began after this call."""
    for _ in range(2):
        now = clock(guest)
        eventually(
            lambda now=now: guest.scrape(port).value("exporter_last_poll_timestamp_seconds") > now, timeout=90
        )
    return guest.scrape(port)


def sources(scrape):
    return {sample.labels["source"]: sample.value for sample in scrape.select("exporter_source_up")}


def firing(prometheus, alert, timeout=60, **labels):
    def matching():
        wanted = (labels | {"alertname": alert}).items()
        return [a for a in prometheus.alerts() if a["state"] == "firing" and wanted <= a["labels"].items()]

    return eventually(matching, timeout)
