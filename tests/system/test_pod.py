"""The Kubernetes pod, rebuilt from its file with namespaces and cgroups, as the guest has no cluster."""

import secrets
import shlex

import pytest
import yaml

from tests.packaging.package import NAME
from tests.support.programs import ROOT, eventually
from tests.system.guest import Guest
from tests.system.service import QUICK_POLLS, create_model, generate, next_poll, sources

CONTAINERS = ROOT / "packaging/containers"
MOUNTS = """
mount -t proc proc /proc
umount -R /sys/fs/cgroup; mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup
mount --bind -o ro /var/log/journal /host/journal
mount -t tmpfs tmpfs /var/log/journal; mount -t tmpfs tmpfs /run; mount --bind /dev/null /dev/kmsg
"""


def kubernetes():
    pod = next(yaml.safe_load_all((CONTAINERS / "kubernetes/ollama.yaml").read_text()))["spec"]["template"][
        "spec"
    ]
    ollama, exporter = pod["containers"]
    identity = {
        "user": pod["securityContext"]["runAsUser"],
        "group": pod["securityContext"]["supplementalGroups"][0],
    }
    return (
        {"command": ollama["command"] + ollama["args"], **identity},
        {"command": ["ollama-exporter", *exporter["args"]], **identity},
    )


def start_container(guest, pause, memory, command, user, group):
    """A container in the pod. Like a runtime's, its cgroup has a random name and is killed as a whole."""
    identity = f"--reuid={user} --regid={user} --groups={group} --bounding-set=-all --no-new-privs"
    script = f"{MOUNTS}exec setpriv {identity} {shlex.join(command)}"
    unit = f"container-{secrets.token_hex(32)}"
    guest.run(
        f"systemd-run -qu {unit} --slice=pod --collect -p MemoryMax={memory} -p OOMPolicy=kill "
        f"-p StandardOutput=append:/var/log/containers.log "
        f"-E HOME=/data -E OLLAMA_NO_CLOUD=1 -E {QUICK_POLLS} "
        f"nsenter -t {pause} --pid --net "
        f"unshare --mount --cgroup sh -ec {shlex.quote(script)}"
    )
    return unit


class Pod(Guest):
    """The guest, as seen from the pod's network."""

    def run(self, script, **options):
        return super().run(f"nsenter -t $(cat /run/pause) --net sh -ec {shlex.quote(script)}", **options)


@pytest.fixture
def pause(guest):
    guest.write("/opt/keep-log/keep-log.sh", (CONTAINERS / "keep-log.sh").read_text())
    guest.run(f"systemctl stop {NAME}; mkdir -p /host/journal; mkdir -m777 /data /var/log/ollama")
    guest.run(
        "systemd-run -qu pause --slice=pod --collect -p PrivateNetwork=yes -p KillSignal=KILL "
        "unshare --pid --fork sleep inf"
    )
    yield eventually(lambda: guest.run(f"pgrep -P {guest.show('pause', 'MainPID')} | tee /run/pause"))
    print(guest.run("grep -v GIN /var/log/containers.log | grep -E 'level=|Error'", check=False))
    guest.run("systemctl stop pod.slice; rm -rf /data /var/log/ollama /var/log/containers.log")


def test_the_exporter_sees_the_processes_the_log_the_limit_and_a_kill(guest, pause):
    ollama, exporter = kubernetes()
    pod = Pod(guest.ssh, guest.exporter_address)
    container = start_container(guest, pause, "300M", **ollama)
    start_container(guest, pause, "256M", **exporter)
    pod.wait_for_ollama()
    eventually(lambda: pod.run("curl -sf localhost:11480/-/ready"), timeout=90)
    model = create_model(pod, "kubernetes")

    assert generate(pod, model, 4, prompt="x" * 100)
    scrape = next_poll(pod)
    assert sources(scrape) == dict.fromkeys(["api", "processes", "memory", "file", "kernel"], 1)
    assert scrape.value("runner_resident_memory_bytes", model=model)
    assert scrape.value("prompt_truncations_total", model=model) == 1
    assert scrape.value("memory_limit_bytes") == 300 * 2**20

    # In a container Ollama sees its limit and refuses too large a context, so the limit comes down instead.
    guest.run(f"systemctl set-property --runtime {container} MemoryMax=30M")
    eventually(lambda: guest.show(container, "ActiveState") == "inactive", timeout=60)
    start_container(guest, pause, "300M", **ollama)
    pod.wait_for_ollama()
    assert generate(pod, model, 8)
    scrape = next_poll(pod)
    assert scrape.value("oom_kills_total", victim="ollama", killer="cgroup")
    assert scrape.value("oom_kills_total", victim="other") <= 2  # keep-log.sh and nsenter die with it
    assert scrape.value("oom_kill_last_timestamp_seconds", model=model, killer="cgroup")
    assert scrape.value("runner_up", model=model) == 1
