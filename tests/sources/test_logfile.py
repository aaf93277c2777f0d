import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.logs import MAX_LINE
from ollama_exporter.sources import logfile
from ollama_exporter.sources.kmsg import _available
from ollama_exporter.sources.lines import CHUNK, Lines
from tests.support.lines import append


@given(
    st.lists(st.sampled_from([0, 1, 900, MAX_LINE, MAX_LINE + 1, 3 * MAX_LINE]), max_size=6),
    st.integers(500, CHUNK),
)
def test_lines_over_the_limit_are_skipped_and_counted_however_they_arrive(lengths, chunk):
    data, lines = b"".join(b"x" * length + b"\n" for length in lengths), Lines()
    batches = [lines.feed(data[n : n + chunk], True) for n in range(0, len(data), chunk)]
    assert [len(line) for b in batches for line in b.text.splitlines()] == [
        n for n in lengths if n <= MAX_LINE
    ]
    assert sum(batch.too_long for batch in batches) == sum(n > MAX_LINE for n in lengths)


@pytest.fixture
def followed(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "PAUSE", 0.01)
    monkeypatch.setattr(logfile, "WATCHED_PAUSE", 0.01)
    path = tmp_path / "server.log"
    append(path, "old")
    log = logfile.LogFile(path)
    append(path, "new")
    batches = log.follow()
    assert [(batch.live, batch.text) for batch in (next(batches), next(batches))] == [
        (False, "old\n"),
        (True, "new\n"),
    ]
    assert next(batches).text == ""
    return path, batches


def test_rotation_loses_nothing_even_from_a_writer_that_keeps_the_old_file(followed):
    path, batches = followed
    rotated = path.rename(path.with_suffix(".1"))
    append(rotated, "before")
    append(path, "after")
    assert [next(batches).text, next(batches).text] == ["before\n", "after\n"]
    append(rotated, "late")
    assert next(batches).text == "late\n"


@pytest.mark.parametrize("content", ["a\n", "as long\n", "longer than what was there\n"])
def test_truncation(followed, content):
    path, batches = followed
    path.write_text(content)
    assert next(batches)[:2] == (True, content)


def test_truncation_under_a_writer_that_keeps_its_offset(followed):
    path, batches = followed
    path.write_bytes(b"\0" * 8 + b"next\n")
    assert next(batches).text == "next\n"


def test_the_backlog_is_bounded_and_starts_at_a_whole_line(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "BACKLOG", 10)
    append(tmp_path / "log", "first line", "second", "third")
    assert next(logfile.LogFile(tmp_path / "log").follow()).text == "third\n"


def test_what_programs_write_to_the_kernel_ring_is_ignored():
    reading, writing = os.pipe2(os.O_DIRECT | os.O_NONBLOCK)  # packets, as /dev/kmsg gives records
    for record in (b"3,1,5000000,-;from the kernel\n SUBSYSTEM=x\n", b"12,2,6000000,-;from a program\n"):
        os.write(writing, record)
    assert [text for text, _, _ in _available(reading)] == ["from the kernel"]
