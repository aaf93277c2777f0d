"""What a log source reads, and what the grammar makes of it."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from ollama_exporter.records.events import Timed
from ollama_exporter.records.hosting import Hosting
from ollama_exporter.records.readings import SourceState

MAX_LINE = 64 * 1024

ACCESS_MARK = "[GIN] "  # begins an access line


class Origin(Enum):
    OLLAMA = auto()
    SYSTEM = auto()  # the kernel, systemd, systemd-oomd or earlyoom


Entry = tuple[str, Origin, float]  # message, writer, time


class LogBatch(NamedTuple):
    """Files give whole lines of text. The journal and the kernel give entries."""

    live: bool  # else it was there when the source was opened
    text: str = ""
    entries: Sequence[Entry] = ()
    too_long: int = 0
    more: bool = False  # Another batch follows without a pause, so the last lines may go on there.
    rewound: bool = False  # It is the first of a file, which may repeat what was read before.
    uid: int | None = None  # Ollama's user, where the log records it


class Decoded(NamedTuple):
    events: list[Timed]
    lines: int
    too_long: int
    uid: int | None = None
    hosting: Hosting | None = None
    failed: int = 0
    cut: int = 0


class LogCount(NamedTuple):
    lines: int = 0
    too_long: int = 0
    failed: int = 0  # lines that raised an error in the exporter
    cut: int = 0  # lines that a pager cut short


class Foreign(SourceState):
    """A log that can be read, but has lines of other programs only."""


class KernelOnly(Foreign):
    """A log with the kernel's lines, and none of Ollama's."""


class AccessOnly(SourceState):
    """A log with Ollama's standard output, and nothing of its standard error."""


def journal_message(record: Mapping[str, Any]) -> str:
    """journalctl gives a message that is not printable UTF-8 as a list of bytes."""
    message = record.get("MESSAGE")
    if isinstance(message, list) and all(isinstance(byte, int) and 0 <= byte < 256 for byte in message):
        return bytes(message).decode(errors="replace")
    return message if isinstance(message, str) else ""
