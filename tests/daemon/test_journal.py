"""Real journal files, through systemd-python and through journalctl."""

import os
import random
import time
from collections import Counter

import pytest

from tests.support import journal, lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import require

A = "a:latest"


@pytest.fixture(params=["systemd-python", "journalctl"])
def watch(request, tmp_path):
    """Starts a daemon on the journal in tmp_path/journal."""
    if request.param == "journalctl":
        require("journalctl", "apt install systemd")
        (tmp_path / "systemd").mkdir()
        (tmp_path / "systemd" / "__init__.py").touch()  # hides the real package
    else:
        pytest.importorskip("systemd.journal", reason="needs systemd-python: pip install '.[journal]'")
    (tmp_path / "journal").mkdir()
    with fake_ollama() as fake:
        fake.load(A, 4096)
        flags = (
            "--ollama.url",
            fake.url,
            "--logs.journal-directory",
            tmp_path / "journal",
            "--no-collector.processes",
        )
        yield lambda: exporter(tmp_path, *flags, cwd=tmp_path)


def test_every_capture_gives_the_true_counts(watch, tmp_path):
    expected = Counter()
    with watch() as daemon:
        assert daemon.scrape().value("oom_kills_total") == 0
        for number, (name, (ours, others)) in enumerate(journal.TRUE_KILLS.items(), 1):
            # Minutes apart, as one capture's notices must not be taken for another's.
            end = time.time() + 1000 * number
            journal.write(tmp_path / "journal", journal.ending_at(journal.capture(name), end))
            journal.write(tmp_path / "journal", journal.entries([lines.access("/api/push")], when=end + 1))
            scrape = daemon.wait_for("api_requests_total", number, path="/api/push")
            expected.update([killer for killer, _ in ours] + ["other"] * others)
            found = {s.labels["killer"]: s.value for s in scrape.select("oom_kills_total", victim="ollama")}
            assert Counter(found, other=scrape.value("oom_kills_total", victim="other")) == expected, name
        assert (
            daemon.wait_for("prompt_truncations_total", 3).value("exporter_source_up", source="kernel") == 1
        )


def test_the_backlog_sets_last_times_and_a_restart_counts_nothing_twice(watch, tmp_path):
    directory, then = tmp_path / "journal", int(time.time()) - 60
    filler = [lines.access()] * 9000  # more than one reader's worth
    history = journal.entries(
        [*lines.start(), *lines.load(A, 4096), *filler, lines.cut(4096, 9000)], when=then
    )
    journal.write(directory, history + journal.entries(lines.oom(7), journal.KERNEL, when=then + 5), "system")
    for _ in range(2):
        with watch() as daemon:
            scrape = daemon.wait_for("model_kv_cache_allocated_bytes", 512 << 20, model=A)
            assert scrape.value("oom_kill_last_timestamp_seconds", model=A, killer="cgroup") == pytest.approx(
                then + 5, abs=1
            )
            assert scrape.value("prompt_truncation_last_timestamp_seconds", model=A) >= then
            counters = (
                "oom_kills_total",
                "prompt_truncations_total",
                "model_loads_total",
                "api_requests_total",
            )
            assert [scrape.value(name) for name in counters] == [0, 0, 0, 0]

            journal.write(directory, journal.entries([*filler, lines.cut(4096, 5000)]), "system")
            assert daemon.wait_for("prompt_truncations_total", 1, model=A).value("api_requests_total") == 9000


def test_vacuuming_and_a_corrupt_file_lose_nothing(watch, tmp_path):
    directory = tmp_path / "journal"
    old = journal.write(directory, journal.entries([lines.access()] * 100))
    whole = old.read_bytes()
    with watch() as daemon:
        daemon.wait_for("exporter_source_up", 1, source="journal")
        old.unlink()
        (directory / "torn.journal").write_bytes(whole[:2000])
        (directory / "noise.journal").write_bytes(b"LPKSHHRH" + bytes(range(256)) * 4000)
        journal.write(directory, journal.entries([lines.cut(4096, 9000)]))
        assert daemon.wait_for("prompt_truncations_total", 1).value("api_requests_total") == 0


def test_other_programs_cannot_forge_events(watch, tmp_path):
    forger = {
        "_SYSTEMD_UNIT": "webui.service",
        "SYSLOG_IDENTIFIER": "kernel",
        "UNIT": "ollama.service",
        "_PID": 9,
    }
    with watch() as daemon:
        forged = journal.entries([*lines.oom(7), lines.OOM_NOTICE, lines.cut(4096, 9000)], forger)
        journal.write(
            tmp_path / "journal", forged + journal.entries([*lines.oom(8), "x" * 70_000, lines.access()])
        )
        scrape = daemon.wait_for("api_requests_total", 1)
        assert scrape.value("oom_kills_total") == scrape.value("prompt_truncations_total") == 0
        assert scrape.value("exporter_log_lines_skipped_total", source="journal") == 1


@pytest.mark.parametrize("size", [0, 100_000])
def test_a_file_truncated_while_it_is_mapped(watch, tmp_path, size):
    directory = tmp_path / "journal"
    active = journal.write(directory, journal.entries([lines.access()] * 100), "system")
    with watch() as daemon:
        journal.write(directory, journal.entries([lines.access()]), "system")
        daemon.wait_for("api_requests_total", 1)
        os.truncate(active, size)
        time.sleep(0.5)  # so that it wakes for this alone
        journal.write(directory, journal.entries([lines.cut(4096, 9000)]))
        daemon.wait_for("prompt_truncations_total", 1)


@pytest.mark.parametrize("seed", range(3))
def test_entries_after_a_file_with_garbage_in_it_are_read(watch, tmp_path, seed):
    pick = random.Random(seed)
    damaged = journal.write(
        tmp_path / "aside", journal.entries(lines.access(took=f"{n}ms") for n in range(3000))
    )
    content = bytearray(damaged.read_bytes())
    used = len(content.rstrip(b"\0"))
    for _ in range(40):
        at = pick.randrange(used - 900_000, used - 64)
        content[at : at + 64] = pick.randbytes(64)
    damaged.write_bytes(content)
    with watch() as daemon:
        damaged.rename(tmp_path / "journal" / damaged.name)
        journal.write(tmp_path / "journal", journal.entries([lines.cut(4096, 9000)]))
        assert daemon.wait_for("prompt_truncations_total", 1, timeout=8).value("api_requests_total") <= 3000
