"""Real Docker and Podman: the package beside a container, and the exporter's own image under Compose.

These run last, because their images and firewall rules stay in the guest.
"""

import json

import pytest

from tests.packaging.package import NAME
from tests.support.programs import eventually
from tests.system.engines import (
    OLLAMA_IMAGE,
    PROJECT,
    build_exporter,
    copy_project,
    import_ollama,
    run_ollama,
)
from tests.system.service import QUICK_POLLS, clock, create_model, doctor, generate, next_poll, sources

pytestmark = pytest.mark.timeout(2400)  # The first to need an image also makes it.

LIMIT = "--memory=300m"
JOURNALD = "--log-driver=journald"
EXPORTER_IMAGE = "ollama-monitoring-exporter"  # as Compose would name it
ALL_BUT_THE_LOG = dict.fromkeys(["api", "processes", "memory", "kernel"], 1)


@pytest.fixture(scope="module")
def engines(machine):
    machine.run("systemctl start docker")
    import_ollama(machine, "docker")
    yield
    machine.run("systemctl stop docker.socket docker containerd")


@pytest.fixture
def host(guest, engines):
    """The service keeps running, and has so far read the journal of ollama.service."""
    guest.run("systemctl stop ollama")
    yield guest
    print(guest.run("docker ps -a; docker ps -aq | xargs -rn1 docker logs -n 20 2>&1", check=False))
    guest.run("docker ps -aq | xargs -r docker rm -f; podman rm -af -t 0")
    guest.run(f"systemctl stop {NAME}")  # The next test starts it, with counters at zero.


@pytest.fixture(scope="module")
def image(machine, engines):
    copy_project(machine)
    if not machine.run(f"docker images -q {EXPORTER_IMAGE}"):
        build_exporter(machine, EXPORTER_IMAGE)


def cut_a_prompt(guest, model):
    assert generate(guest, model, 4, prompt="x" * 100)


def wait_for(guest, name, value, **labels):
    def check():
        scrape = guest.scrape()
        assert scrape.value(name, **labels) == value, sources(scrape)
        return scrape

    return eventually(check, timeout=120)


def kill_the_runner(guest, model, container):
    """In a container Ollama sees its limit and refuses too large a context, so the limit comes down."""
    assert generate(guest, model, 128)
    before = next_poll(guest)
    assert before.value("memory_limit_bytes") == 300 * 2**20
    assert before.value("runner_resident_memory_bytes", model=model) > 128 * 2**20
    guest.run(f"dmesg --clear; docker update --memory=110m --memory-swap=110m {container}", check=False)
    # The kernel often takes the server too, before the runner's memory is free.
    killed = guest.run("dmesg").count(" (ollama) total-vm:")
    assert killed
    counted = before.value("oom_kills_total", victim="ollama", killer="cgroup")
    wait_for(guest, "oom_kills_total", counted + killed, victim="ollama", killer="cgroup")
    eventually(lambda: guest.scrape().value("oom_kill_last_timestamp_seconds", model=model), timeout=120)


def test_the_package_beside_an_unchanged_docker_container(host):
    since = clock(host)
    run_ollama(host, "docker", LIMIT)
    model = create_model(host, "docker")
    cut_a_prompt(host, model)

    # Docker's file is closed to the service, which says so, and open to root.
    assert sources(next_poll(host)) == ALL_BUT_THE_LOG | {"journal": 0}
    assert JOURNALD in host.run(f"journalctl -u {NAME} --since=@{int(since)}")
    report = doctor(host, since)
    assert [cut["model"] for cut in report["truncations"]] == [model]
    assert report["log"].endswith("-json.log")
    kill_the_runner(host, model, "ollama")

    for cuts in (1, 2):  # The remedy works, and lasts when the container is made anew.
        run_ollama(host, "docker", JOURNALD)
        cut_a_prompt(host, model)
        scrape = wait_for(host, "prompt_truncations_total", cuts, model=model)
        assert sources(scrape) == ALL_BUT_THE_LOG | {"journal": 1}
    assert "the journal of container ollama" in host.run(f"journalctl -u {NAME} --since=@{int(since)}")


def test_the_package_beside_an_unchanged_podman_container(host):
    import_ollama(host, "podman")
    run_ollama(host, "podman", LIMIT)
    model = create_model(host, "podman")
    cut_a_prompt(host, model)
    scrape = wait_for(host, "prompt_truncations_total", 1, model=model)
    assert sources(scrape) == ALL_BUT_THE_LOG | {"journal": 1}
    assert scrape.value("memory_limit_bytes") == 300 * 2**20


def compose(guest, file, *services):
    """Starts services of the file as it is. Only the polls are quicker."""
    guest.write("/tmp/quick.yaml", json.dumps({"services": {"exporter": {"environment": [QUICK_POLLS]}}}))
    guest.run(f"systemctl stop {NAME}")
    files = f"-f {PROJECT}/packaging/containers/{file} -f /tmp/quick.yaml"
    guest.run(f"docker compose {files} up -d --no-build --pull=never {' '.join(services)}")
    eventually(lambda: guest.run("curl -sf localhost:11480/-/ready"), timeout=240)


def test_compose_beside_an_ollama_that_exists(host, image):
    run_ollama(host, "docker", LIMIT, JOURNALD)
    model = create_model(host, "existing")
    compose(host, "compose.existing.yaml", "exporter")
    cut_a_prompt(host, model)
    scrape = wait_for(host, "prompt_truncations_total", 1, model=model)
    assert sources(scrape) == ALL_BUT_THE_LOG | {"journal": 1}
    assert not host.run("curl -s 10.0.2.15:11480/metrics", check=False)
    kill_the_runner(host, model, "ollama")


def test_compose_with_an_ollama_of_its_own(host, image):
    pause = """-c 'ENTRYPOINT ["sleep", "inf"]' -c 'CMD []'"""
    host.run(f"docker commit {pause} $(docker create {OLLAMA_IMAGE}) registry.k8s.io/pause:3.10")
    compose(host, "compose.yaml", "pod", "ollama", "exporter")
    container = "ollama-monitoring-ollama-1"
    host.run(f"docker update {LIMIT} --memory-swap=300m {container}")
    host.wait_for_ollama()
    model = create_model(host, "compose")
    cut_a_prompt(host, model)
    scrape = wait_for(host, "prompt_truncations_total", 1, model=model)
    assert sources(scrape) == ALL_BUT_THE_LOG | {"file": 1}
    kill_the_runner(host, model, container)
