"""A line counts by its own time and once, however it arrives. A log that shows nothing says so."""

import os
import socket
import time

import pytest

from tests.daemon.test_failures import QUICK, A
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama

THEN = time.time() - 30 * 86400
# Longer than one read, and ending in lines that have no time.
HISTORY = [
    *lines.start(when=THEN),
    *lines.load(A, 4096, when=THEN),
    *(
        line
        for n in range(1, 200)
        for line in (
            lines.cut(4096, 9000, when=THEN + n),
            lines.access(when=THEN + n),
            *lines.prompt(4096, 50, task=n),
        )
    ),
]


def request(number):
    return [lines.cut(4096, 5000 + number), *lines.prompt(4096, 50, task=1000 + number), lines.access()]


def counts_after(daemon, number):
    daemon.wait_for("prompt_truncation_last_prompt_tokens", 5000 + number)
    scrape = daemon.wait_for("api_requests_total", number, path="/api/chat", code="200")
    return scrape.value("prompt_truncations_total"), scrape.value("generated_tokens_total") / 8


@pytest.fixture
def flags():
    with fake_ollama() as server:
        server.load(A, 4096)
        yield ("--ollama.url", server.url, *QUICK)


def replace(path, log):
    lines.append(path.with_suffix(".new"), log)
    path.with_suffix(".new").replace(path)


def rewrite(path, log):
    path.write_text(lines.text(log))


@pytest.mark.parametrize(("change", "start"), [(replace, 0), (rewrite, 500), (rewrite, -5)])
def test_a_file_that_comes_late_and_is_rewritten(flags, tmp_path, change, start):
    path = tmp_path / "server.log"
    with exporter(tmp_path, *flags, "--logs.file", path) as daemon:
        log = [*HISTORY, *request(1)]
        replace(path, log)
        assert counts_after(daemon, 1) == (1, 1)
        time.sleep(1)  # The two access lines would be equal within one second.
        change(path, [*log[start:], *request(2)])
        assert counts_after(daemon, 2) == (2, 2)
        assert daemon.scrape().value("model_loads_total") == 0


@pytest.mark.parametrize("delay", [0, 1.7])
def test_history_on_stdin_whenever_it_comes_and_all_requests_after_it(flags, tmp_path, delay):
    reading, writing = socket.socketpair()
    with exporter(tmp_path, *flags, "--logs.file=-", stdin=reading) as daemon:
        time.sleep(delay)
        log = [*HISTORY]
        writing.sendall(lines.text(log).encode())
        for number in range(1, 21):
            log += (live := request(number))
            writing.sendall(lines.text(live).encode())
            time.sleep(0.01)
        assert counts_after(daemon, 20) == (20, 20)
        writing.sendall(lines.text(log, request(21)).encode())  # as when `docker logs -f` is run again
        assert counts_after(daemon, 21) == (21, 21)


def test_requests_on_stdin_with_no_history_all_count(flags, tmp_path):
    reading, writing = os.pipe()
    with exporter(tmp_path, *flags, "--logs.file=-", stdin=reading) as daemon:
        for _ in range(20):
            os.write(writing, lines.text(lines.access()).encode())
            time.sleep(0.01)
        daemon.wait_for("api_requests_total", 20, path="/api/chat", code="200")


@pytest.mark.parametrize(
    ("log", "mistake"),
    [
        (["Jan  2 10:00:00 box sshd[4]: Accepted publickey"], "has no line of Ollama's"),
        ([lines.access()], "add 2>&1"),
    ],
)
def test_a_log_without_ollamas_lines_is_blind_until_they_come(flags, tmp_path, log, mistake):
    path = tmp_path / "server.log"
    lines.append(path, "nohup: ignoring input")
    with exporter(tmp_path, *flags, "--logs.file", path) as daemon:
        assert daemon.wait_for("exporter_source_up", 1, source="file").value("prompt_truncations_total") == 0
        lines.append(path, log)
        assert (
            daemon.wait_for("exporter_source_up", 0, source="file").value("prompt_truncations_total") is None
        )
        lines.append(path, lines.cut(4096, 9000))
        assert daemon.wait_for("prompt_truncations_total", 1).value("exporter_source_up", source="file") == 1
        assert mistake in daemon.log.read_text()


def test_a_quiet_log_with_only_polls_is_not_blind(flags, tmp_path):
    lines.append(tmp_path / "server.log", [lines.access("/api/ps", method="GET")] * 50)
    with exporter(tmp_path, *flags, "--logs.file", tmp_path / "server.log") as daemon:
        assert daemon.wait_for("exporter_source_up", 1, source="file").value("prompt_truncations_total") == 0


def test_two_servers_in_one_file_are_reported(flags, tmp_path):
    log = [f"Jan 02 17:39:14 {host} ollama[7]: {lines.cut(4096, 9000)}" for host in ("a", "b", "a")]
    lines.append(tmp_path / "syslog", log)
    with exporter(tmp_path, *flags, "--logs.file", tmp_path / "syslog") as daemon:
        daemon.wait_for("exporter_source_up", 0, source="file")
        assert "ollama on a, ollama on b" in daemon.client.get("/").text
