"""What can be checked of the container files without an engine."""

import signal
import subprocess

import pytest
import yaml

from tests.support.programs import ROOT, eventually, require

CONTAINERS = ROOT / "packaging/containers"
RULES = ROOT / "alerts/ollama.rules.yml"
KEEP_LOG = CONTAINERS / "keep-log.sh"


def mounted(service):
    """The project's files that a Compose service sees, by their path in the container."""
    volumes = yaml.safe_load((CONTAINERS / "compose.yaml").read_text())["services"][service]["volumes"]
    pairs = (volume.split(":")[:2] for volume in volumes if volume.startswith("."))
    return {target: (CONTAINERS / source).resolve(strict=True) for source, target in pairs}


def test_the_prometheus_rule_is_the_rule_file():
    resource = yaml.safe_load(subprocess.check_output(CONTAINERS / "kubernetes/prometheus-rule"))
    assert resource["kind"] == "PrometheusRule"
    assert resource["spec"] == yaml.safe_load(RULES.read_text())


def test_composes_prometheus_accepts_its_files(tmp_path):
    promtool = require("promtool", "apt-get install prometheus")
    for target, source in mounted("prometheus").items():
        (tmp_path / target.removeprefix("/etc/prometheus/")).symlink_to(source)
    assert b"rules found" in subprocess.check_output(
        [promtool, "check", "config", tmp_path / "prometheus.yml"]
    )


def test_composes_alertmanager_accepts_its_file():
    [config] = mounted("alertmanager").values()
    subprocess.run(
        [require("amtool", "apt-get install prometheus-alertmanager"), "check-config", config], check=True
    )


def test_composes_grafana_is_given_every_dashboard():
    files = mounted("grafana")
    [provider] = yaml.safe_load(files["/etc/grafana/provisioning/dashboards/ollama.yml"].read_text())[
        "providers"
    ]
    given = {
        source for target, source in files.items() if target.startswith(provider["options"]["path"] + "/")
    }
    assert given == {path.resolve() for path in (ROOT / "dashboards").glob("*.json")}


def test_the_log_is_copied_exactly_and_the_exit_status_is_the_servers(tmp_path):
    script = r"printf '  a \\n %%s ä\n'; printf 'unfinished' >&2; exit 3"
    done = subprocess.run([KEEP_LOG, tmp_path / "log", "sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 3
    assert done.stdout == (tmp_path / "log").read_text() == "  a \\n %s ä\nunfinished\n"


def test_the_copy_is_bounded_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEP_LOG_BYTES", "100")
    for first in range(1000, 1100, 10):
        subprocess.check_output([KEEP_LOG, tmp_path / "log", "seq", str(first), str(first + 9)])
    kept = (tmp_path / "log.1").read_text() + (tmp_path / "log").read_text()
    assert 100 < len(kept) <= 210
    assert "".join(f"{number}\n" for number in range(1000, 1100)).endswith(kept)


@pytest.mark.parametrize("log", ["full", "absent/log"])
def test_a_copy_that_cannot_be_written_does_not_stop_the_server(tmp_path, log):
    (tmp_path / "full").symlink_to("/dev/full")
    assert subprocess.check_output([KEEP_LOG, log, "seq", "3"], cwd=tmp_path) == b"1\n2\n3\n"


def test_the_server_gets_the_signal_to_stop_and_its_last_line_is_kept(tmp_path):
    script = "trap 'echo bye; exit' TERM; echo hello; while sleep 0.05; do :; done"
    with subprocess.Popen([KEEP_LOG, tmp_path / "log", "sh", "-c", script], stdout=subprocess.PIPE) as server:
        eventually((tmp_path / "log").read_text)
        server.send_signal(signal.SIGTERM)
        assert server.stdout.read() == b"hello\nbye\n"
