"""The two readers, on real journal files."""

import random

import pytest

from ollama_exporter.sources import journal as source
from ollama_exporter.sources.journal_command import Journalctl
from tests.support import journal, lines
from tests.support.programs import require


def library(directory, unit):
    pytest.importorskip("systemd.journal", reason="needs systemd-python: pip install '.[journal]'")
    from ollama_exporter.sources.journal_library import Library

    return Library(directory, unit)


def journalctl(directory, unit):
    require("journalctl", "apt install systemd")
    return Journalctl(directory, unit)


def backlog(directory):
    messages = []
    for batch in source.Journal(directory, source.Writer.of_unit("ollama.service")).follow():
        if batch.live:
            break
        messages += [message for message, _, _ in batch.entries]
    return messages


@pytest.mark.parametrize("backend", [library, journalctl])
def test_the_backlog_is_the_end_of_the_journal_in_order(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(source, "_backend", backend)
    monkeypatch.setattr(source, "BACKLOG", 8000)
    written = [lines.access(took=f"{n}ms") if n % 3 else f"line {n}" for n in range(9000)]
    journal.write(tmp_path, journal.entries(written))
    assert backlog(tmp_path) == written[-8000:]


@pytest.mark.parametrize("backend", [library, journalctl])
def test_a_message_that_is_not_utf8_is_read(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(source, "_backend", backend)
    journal.write(tmp_path, journal.entries(["a?b"]).replace(b"?", b"\xff"))
    assert backlog(tmp_path) == ["a\ufffdb"]


@pytest.mark.parametrize("garbled", [b"MESSAGE?", b"MESS\xffGE="])
def test_an_entry_with_a_garbled_field_hides_no_other(tmp_path, monkeypatch, garbled):
    monkeypatch.setattr(source, "_backend", library)
    written = [f"line {n:03}" for n in range(100)]
    file = journal.write(tmp_path, journal.entries(written))
    content, lost = file.read_bytes(), {*random.Random(0).sample(written, 30), written[-1]}
    for message in lost:
        content = content.replace(b"MESSAGE=" + message.encode(), garbled + message.encode())
    file.write_bytes(content)
    assert backlog(tmp_path) == [message for message in written if message not in lost]
