"""`doctor` gives no all-clear on a log that it did not understand, and counts no line twice."""

import gzip

import pytest

from ollama_exporter.tracker.access import AccessLog
from tests.commands.test_doctor import doctor, read
from tests.support import lines
from tests.support.exporter import run

HEALTHY = [*lines.start(), *lines.load("a", 4096), lines.access()]


def on(host, log, writer="ollama[7]"):
    return [f"Jan 02 17:39:14 {host} {writer}: {line}" for line in log]


def in_turns(*logs):
    return [line for turn in zip(*logs, strict=True) for line in turn]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ([lines.access()], "add 2>&1"),
        (
            [line[:99] + ">" * (len(line) > 99) for line in HEALTHY],
            f"cut {sum(len(line) > 99 for line in HEALTHY)} lines short",
        ),
        (on("gpu1", HEALTHY) + on("gpu2", HEALTHY), "host gpu1, host gpu2"),
        (on("gpu1", HEALTHY) + on("gpu2", lines.oom(7, "java", 5, "/x"), "kernel"), "host gpu1, host gpu2"),
        (in_turns(*([f"ollama-{n} ollama {line}" for line in HEALTHY] for n in (0, 1))), "ollama-1 ollama"),
    ],
)
def test_no_all_clear(log, message):
    result = run("doctor", "-", input=lines.text(log))
    assert (result.returncode, "No problem" in result.stdout) == (2, False)
    assert message in result.stdout


@pytest.mark.parametrize(
    "logs",
    [
        [HEALTHY, []],
        [HEALTHY[:-1], HEALTHY[-1:]],
        [on("box", [lines.access()])],
        [on("box", HEALTHY, "0123456789ab[7]") + on("box", HEALTHY, "ba9876543210[7]")],
    ],
    ids=["an empty file", "a file for each stream", "a quiet journal", "a container made anew"],
)
def test_what_is_no_reason_for_doubt(tmp_path, logs):
    for number, log in enumerate(logs):
        lines.append(tmp_path / str(number), log)
    assert "No problem" in run("doctor", *tmp_path.iterdir()).stdout


def test_a_period_that_the_log_does_not_reach_shows_nothing():
    result = run("doctor", "-", "--until=yesterday", input=lines.text(HEALTHY))
    assert (result.returncode, "check --since and --until" in result.stderr) == (2, True)


@pytest.mark.parametrize("prefix", ["", "ollama-1  | "])
def test_copies_and_overlapping_extracts_count_once(tmp_path, prefix):
    log = lines.recording("0.32.5-requests").splitlines()
    whole, third = tmp_path / "whole", len(log) // 3
    lines.append(whole, log)
    (tmp_path / "link").symlink_to(whole)
    (tmp_path / "copy.gz").write_bytes(gzip.compress(lines.text(prefix + line for line in log).encode()))
    lines.append(tmp_path / "early", log[: 2 * third])
    lines.append(tmp_path / "late", [prefix + line for line in log[third:]])
    lines.append(tmp_path / "cuts", [line for line in log if "truncating" in line])
    once = read(whole)
    assert once.history.cuts
    for names in (("whole", "link"), ("whole", "copy.gz"), ("late", "early"), ("cuts", "whole")):
        twice = read(*(tmp_path / name for name in names))
        assert (twice.requests, len(twice.history.cuts)) == (once.requests, len(once.history.cuts)), names
        assert [t.counts for t in twice.tallies.values()] == [t.counts for t in once.tallies.values()], names


def test_equal_lines_in_one_file_all_count(tmp_path):
    for name in "ab":
        lines.append(tmp_path / name, [lines.cut(4096, 9000, when=1e9)] * 3)
    assert doctor(tmp_path / "a", tmp_path / "b")[1]["totals"]["truncations"] == 3


def test_an_error_in_the_tracker_loses_no_other_line(tmp_path, monkeypatch):
    monkeypatch.setattr(AccessLog, "apply", lambda *_: 1 / 0)
    lines.append(tmp_path / "log", lines.cut(4096, 9000), lines.access(), lines.cut(4096, 5000))
    snapshot = read(tmp_path / "log")
    assert (len(snapshot.history.cuts), snapshot.log_counts["file"].failed) == (2, 1)
