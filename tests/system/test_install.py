"""The package as installed, and the unit's confinement."""

import json
import re

import bcrypt
import httpx

from tests.packaging.package import NAME
from tests.support.programs import eventually
from tests.system.service import SETTINGS, create_model, generate, install, next_poll, sources
from tests.web.certificates import authority

SOURCES = {"api", "processes", "memory", "journal", "kernel"}


def test_installing_is_the_whole_set_up(machine, package):
    machine.run(f"dpkg --purge {NAME}")
    install(machine, package)
    try:
        assert machine.run(f"systemctl is-active {NAME}; systemctl is-enabled {NAME}") == "active\nenabled"
        assert sources(next_poll(machine)) == dict.fromkeys(SOURCES, 1)
        assert not machine.run("curl -s 10.0.2.15:11480/metrics", check=False)
    finally:
        machine.run(f"dpkg --purge {NAME}")


def test_a_loaded_model_is_seen_by_every_source_from_another_host(guest):
    model = create_model(guest, "fits")
    assert generate(guest, model, 64)
    scrape = next_poll(guest)
    assert sources(scrape) == dict.fromkeys(SOURCES, 1)
    assert scrape.value("model_context_tokens", model=model) == 512
    assert scrape.value("model_kv_cache_allocated_bytes", model=model) == 64 * 2**20
    assert scrape.value("runner_resident_memory_bytes", model=model) > 64 * 2**20
    print("RSS:", guest.run(f"grep -E 'VmRSS|RssAnon' /proc/{guest.show(NAME, 'MainPID')}/status"))

    assert model in httpx.get(f"http://{guest.exporter_address}/", trust_env=False, timeout=60).text
    report = json.loads(guest.run("ollama-exporter doctor --json", check=False))
    assert report["loads"][-1]["model"] == model


def test_the_service_is_confined(guest):
    score = re.search(r"exposure level for \S+: ([\d.]+)", guest.run(f"systemd-analyze security {NAME}"))
    print(score[0])
    assert float(score[1]) <= 1.5
    assert guest.run(f"systemd-analyze verify {NAME}.service {NAME}@x.service --man=no 2>&1") == ""
    process = guest.show(NAME, "MainPID")
    assert guest.run(f"ps -o user:32= {process}") == NAME
    assert guest.run(f"grep CapBnd /proc/{process}/status").endswith("0" * 16)
    assert int(guest.run(f"cat /proc/{process}/oom_score_adj")) < 0


def test_the_confinement_admits_nvidia_devices_and_no_others(guest):
    """With no driver, opening an admitted node gives ENXIO. The device filter gives EPERM before that."""
    guest.run("mknod -m666 /dev/nvidiactl c 195 255; mknod -m666 /dev/other c 196 0")
    probe = "ExecStartPre=-/bin/sh -c 'true <>/dev/nvidiactl; true <>/dev/other'"
    guest.write(f"/run/systemd/system/{NAME}.service.d/probe.conf", f"[Service]\n{probe}\n")
    guest.run(f"systemctl daemon-reload; systemctl restart {NAME}")
    guest.run(
        f"rm -r /run/systemd/system/{NAME}.service.d /dev/nvidiactl /dev/other; systemctl daemon-reload"
    )
    log = guest.run("journalctl -t sh")
    assert "/dev/nvidiactl: No such device or address" in log
    assert "/dev/other: Operation not permitted" in log


def test_tls_passwords_and_the_proxy_work_under_the_confinement(guest, tmp_path):
    ca = authority(tmp_path)
    server = ca.issue("server")
    home, password = f"/etc/{NAME}", bcrypt.hashpw(b"right", bcrypt.gensalt(4)).decode()
    guest.write(f"{home}/server.pem", server.path.read_text() + server.key.read_text())
    guest.write(
        f"{home}/web.yml",
        f"tls_server_config: {{cert_file: server.pem, key_file: server.pem}}\n"
        f"basic_auth_users: {{a: {password}}}",
    )
    flags = (
        f"--web.listen-address=:11480 --web.config.file={home}/web.yml --proxy.listen-address=127.0.0.1:11435"
    )
    guest.run(f"chown -R root:{NAME} {home}; chmod 640 {home}/*; cp {SETTINGS} /tmp/settings")
    try:
        guest.write(SETTINGS, f'ARGS="{flags}"')
        guest.run(f"systemctl restart {NAME}")
        with httpx.Client(
            base_url=f"https://{guest.exporter_address}", verify=ca.client(), trust_env=False, timeout=60
        ) as client:
            assert client.get("/metrics").status_code == 401
            assert "ollama_exporter_build_info" in client.get("/metrics", auth=("a", "right")).text
        assert "version" in eventually(lambda: guest.run("curl -sf localhost:11435/api/version"), timeout=60)
    finally:
        guest.run(f"mv /tmp/settings {SETTINGS}; rm -r {home}; systemctl restart {NAME}")


def test_the_watchdog_is_fed_and_replaces_a_frozen_exporter(guest):
    guest.write(
        f"/run/systemd/system/{NAME}.service.d/watchdog.conf",
        "[Service]\nWatchdogSec=20\nTimeoutAbortSec=1\n",
    )
    try:
        guest.run(f"systemctl daemon-reload; systemctl restart {NAME}")
        first = guest.show(NAME, "InvocationID")
        guest.run("systemctl stop ollama; sleep 30")
        assert guest.show(NAME, "InvocationID") == first
        guest.run(f"kill -STOP {guest.show(NAME, 'MainPID')}")
        eventually(lambda: guest.show(NAME, "InvocationID") != first and guest.scrape(), timeout=90)
    finally:
        guest.run(
            f"rm -r /run/systemd/system/{NAME}.service.d; systemctl daemon-reload; systemctl restart {NAME}"
        )


def test_each_instance_watches_its_own_ollama(guest):
    unit = guest.run("cat /etc/systemd/system/ollama.service")
    environment = "Environment=OLLAMA_HOST=127.0.0.1:11444 OLLAMA_MODELS=/usr/share/ollama/second"
    guest.write(
        "/run/systemd/system/ollama-second.service", f"{unit}\n[Service]\n{environment}\nMemoryMax=300M\n"
    )
    flags = "--ollama.url=127.0.0.1:11444 --web.listen-address=:11481"
    guest.write(f"{SETTINGS}@second", f'ARGS="{flags}"\n')
    try:
        guest.run(f"systemctl daemon-reload; systemctl start ollama-second {NAME}@second")
        guest.wait_for_ollama(11444)
        model = create_model(guest, "second", 11444)
        before = next_poll(guest)
        assert not generate(guest, model, 384, port=11444)
        guest.wait_for_ollama(11444)

        second, first = next_poll(guest, 11481), guest.scrape()
        assert second.value("memory_limit_bytes") == 300 * 2**20 < first.value("memory_limit_bytes")
        assert second.value("oom_kills_total", victim="ollama") == 1
        assert second.value("oom_kill_last_timestamp_seconds", model=model)
        assert "the journal of ollama-second.service" in guest.run(f"journalctl -u {NAME}@second")
        assert first.value("oom_kills_total", victim="ollama") == before.value(
            "oom_kills_total", victim="ollama"
        )
    finally:
        guest.run(f"systemctl stop ollama-second {NAME}@second; rm {SETTINGS}@second")
