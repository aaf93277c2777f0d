"""Failure is ordinary: the daemon keeps serving, says why once, and recovers."""

import gzip
import json
import socket
import subprocess
import threading
import time

import pytest

from ollama_exporter.collect.outages import Outages
from ollama_exporter.records.readings import SourceState
from tests.support import lines
from tests.support.exporter import exporter, run
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import eventually, free_port

A = "a:latest"
QUICK = (
    "--poll.interval=50ms",
    "--no-collector.processes",
    "--no-collector.kernel",
    "--no-collector.journal",
)


@pytest.fixture
def fake():
    with fake_ollama() as server:
        server.load(A, 4096)
        yield server


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (403, b"", "answered 403"),
        (500, {"error": "x"}, "answered 500"),
        (200, b"<html>", "JSON object"),
        (200, [], "JSON object"),
        (200, {}, "unexpected JSON"),
        (200, {"models": [{"name": 7}]}, "unexpected JSON"),
    ],
)
def test_bad_answers(fake, tmp_path, status, body, cause):
    with exporter(tmp_path, "--ollama.url", fake.url, *QUICK) as daemon:
        daemon.wait_for("model_loaded", 1)
        fake.faults["*"] = lambda handler: handler.reply(status, body)
        scrape = daemon.wait_for("up", 0)
        assert (scrape.value("model_loaded"), scrape.value("exporter_source_up", source="api")) == (None, 0)
        calls = len(fake.calls)
        eventually(lambda: len(fake.calls) > calls + 3)
        fake.faults.clear()
        daemon.wait_for("model_loaded", 1)
        assert daemon.log.read_text().count(cause) == 1
        assert "Traceback" not in daemon.log.read_text()


def test_fields_of_the_wrong_type_are_unknown_and_names_stay_text(fake, tmp_path):
    odd = 'a"b\\c\n{x}\ud800:latest'
    fake.loaded = {odd: {"name": odd, "size": "big", "size_vram": -1, "details": 3, "expires_at": "soon"}}
    with exporter(tmp_path, "--ollama.url", fake.url, *QUICK) as daemon:
        scrape = daemon.wait_for("model_loaded", 1, model='a"b\\c\ufffd{x}\ufffd:latest')
        assert scrape.value("model_reported_bytes") is scrape.value("model_expiry_timestamp_seconds") is None


def test_ollama_absent_at_start(tmp_path):
    port = free_port()
    with exporter(tmp_path, f"--ollama.url=127.0.0.1:{port}", "--log.format=json", *QUICK) as daemon:
        assert daemon.scrape().value("up") == 0
        assert daemon.client.get("/-/healthy").is_success
        with fake_ollama(port=port):
            daemon.wait_for("up", 1)
            eventually(lambda: "recovered" in daemon.log.read_text())
        records = [json.loads(line) for line in daemon.log.read_text().splitlines()]
        assert "Connection refused" in next(
            record["err"] for record in records if record.get("source") == "api"
        )


def test_a_hung_ollama_holds_up_neither_a_scrape_nor_sigterm(fake, tmp_path):
    hanging = threading.Event()
    with exporter(tmp_path, "--ollama.url", fake.url, *QUICK) as daemon:
        daemon.wait_for("up", 1)
        fake.faults["*"] = lambda handler: (hanging.set(), time.sleep(30))
        assert hanging.wait(10)
        assert daemon.scrape().value("up") == 1  # the last snapshot
        daemon.wait_for("up", 0)
        daemon.process.terminate()
        assert daemon.process.wait(timeout=3) == 0  # the call under way has 5 s


def test_a_log_file_that_is_missing_deleted_and_back(fake, tmp_path):
    log = tmp_path / "server.log"
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file", log, *QUICK) as daemon:
        assert (
            daemon.wait_for("exporter_source_up", 0, source="file").value("prompt_truncations_total") is None
        )
        for count in (1, 2):
            lines.append(log, lines.cut(4096, 9000))
            daemon.wait_for("prompt_truncations_total", count, model=A)
            daemon.wait_for("exporter_source_up", 1, source="file")
            log.unlink()
            daemon.wait_for("exporter_source_up", 0, source="file")


def test_stdin_begins_with_history_that_is_not_counted(fake, tmp_path):
    reading, writing = socket.socketpair()
    writing.sendall(lines.text(lines.load(A, 4096, when=1e9), lines.cut(4096, 9000, when=1e9)).encode())
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file=-", *QUICK, stdin=reading) as daemon:
        daemon.wait_for("prompt_truncation_last_timestamp_seconds", 1e9)
        writing.sendall(lines.text(lines.cut(4096, 5000)).encode())
        scrape = daemon.wait_for("prompt_truncation_last_prompt_tokens", 5000, model=A)
        assert (scrape.value("prompt_truncations_total"), scrape.value("model_loads_total")) == (1, 0)
        writing.shutdown(socket.SHUT_WR)
        assert daemon.wait_for("exporter_source_up", 0, source="file").value("up") == 1


def test_a_gzipped_log_is_backlog(fake, tmp_path):
    (tmp_path / "old.gz").write_bytes(gzip.compress(lines.text(lines.load(A, 4096)).encode()))
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file", tmp_path / "old.gz", *QUICK) as daemon:
        assert daemon.wait_for("model_kv_cache_allocated_bytes", 512 << 20).value("model_loads_total") == 0


def test_secrets_in_ollamas_log_go_nowhere(fake, tmp_path):
    log = tmp_path / "server.log"
    log.touch()
    with exporter(
        tmp_path, "--ollama.url", fake.url, "--logs.file", log, "--log.level=debug", *QUICK
    ) as daemon:
        lines.append(
            log,
            lines.start(HTTPS_PROXY="http://me:hunter2@proxy"),
            lines.go("chat request", 'prompt="hunter2"', "DEBUG"),
            lines.go("Load failed", 'error="Get http://me:hunter2@proxy: refused"'),
            lines.access("/hunter2"),
        )
        shown = daemon.wait_for("api_requests_total", 1, path="other").text + daemon.client.get("/").text
        report = run("doctor", log, "--json").stdout + run("doctor", log).stdout
        assert "OllamaLoadFailing" in shown
        assert "hunter2" not in shown + report + daemon.log.read_text()


def test_systemd_is_told_of_readiness_and_the_watchdog_is_fed(fake, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0exporter-test-{free_port()}")
        manager.settimeout(10)
        env = {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(), "WATCHDOG_USEC": "400000"}
        with exporter(tmp_path, "--ollama.url", fake.url, *QUICK, env=env):
            assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--poll.intervall=5s"], {}, "unknown flag --poll.intervall; see `ollama-exporter --help`"),
        (["--poll.interval=often"], {}, "--poll.interval: cannot read 'often'; write it like 10s"),
        (["--poll.interval=0"], {}, "must be from 50ms to 24h"),
        ([], {"OLLAMA_EXPORTER_POLL_INTERVAL": "x"}, "OLLAMA_EXPORTER_POLL_INTERVAL: cannot read"),
        (["--web.telemetry-path=/"], {}, "write it like /metrics"),
        (["--log.level=loud"], {}, "not one of debug, info, warn, error"),
        (["--path.cgroupfs=/no/such"], {}, "/no/such is not a directory that this user may read"),
        (["--logs.file=/"], {}, "is a directory"),
        (["--ollama.url=ftp://x"], {}, "must start with http:// or https://"),
        (["--ollama.unit=a b"], {}, "write it like ollama.service"),
        (["--log.level", "info", "doctor"], {}, "flags go after the command"),
        (["docter"], {}, "unknown command 'docter'"),
    ],
)
def test_a_bad_flag_gets_one_line(arguments, env, message):
    result = run(*arguments, env=env, timeout=20)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_a_busy_port_gets_one_line(fake):
    result = run(
        "--ollama.url",
        fake.url,
        f"--web.listen-address=127.0.0.1:{fake.server_port}",
        stdin=subprocess.DEVNULL,
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"127.0.0.1:{fake.server_port}" in result.stderr


def test_flags_come_from_the_environment(fake, tmp_path):
    env = {
        "OLLAMA_HOST": fake.url,
        "OLLAMA_EXPORTER_NO_COLLECTOR_MEMORY": "true",
        "HTTP_PROXY": "http://127.0.0.1:1",
    }
    with exporter(tmp_path, *QUICK, env=env) as daemon:
        assert [s.labels["source"] for s in daemon.wait_for("up", 1).select("exporter_source_up")] == ["api"]


def test_access_lines_from_another_time_zone_do_not_end_the_history(fake, tmp_path):
    then = time.time() - 3000
    history = [lines.access(when=then)] * 1500 + [lines.cut(4096, 9000, when=then)]
    reading, writing = socket.socketpair()
    threading.Thread(target=writing.sendall, args=(lines.text(history).encode(),), daemon=True).start()
    west = {"TZ": f"WEST{time.timezone // 3600 + 5:+}"}
    with exporter(
        tmp_path, "--ollama.url", fake.url, "--logs.file=-", *QUICK, stdin=reading, env=west
    ) as daemon:
        scrape = daemon.wait_for("prompt_truncation_last_prompt_tokens", 9000)
        assert scrape.value("prompt_truncations_total") == scrape.value("api_requests_total") == 0


def test_a_source_that_flaps_is_logged_once(caplog):
    outages = Outages()
    for problem in ("refused", None) * 50 + ("answered 500",):
        outages.update([SourceState("api", problem)])
    assert [record.fields["err"] for record in caplog.records if record.levelname == "WARNING"] == [
        "refused",
        "answered 500",
    ]
