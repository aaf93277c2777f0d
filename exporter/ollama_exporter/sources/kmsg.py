"""The kernel's ring buffer, for hosts whose journal does not have its messages."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import Entry, LogBatch, Origin
from ollama_exporter.sources.waiting import until_readable

DEVICE = Path("/dev/kmsg")
_BATCH = 1000
_LONGEST_RECORD = 8192
_FIRST_USER_PRIORITY = 8  # Programs can write here too, but never with the kernel's facility.


def is_readable() -> bool:
    """Its mode says yes to all, but kernel.dmesg_restrict is checked when it is opened."""
    try:
        os.close(os.open(DEVICE, os.O_RDONLY))
    except OSError:
        return False
    return True


def follow() -> Iterator[LogBatch]:
    try:
        descriptor = os.open(DEVICE, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise SourceError(
            f"cannot read kernel messages from the journal or {DEVICE} ({error.strerror}), "
            "so OOM kills go unseen",
            "add the user to the systemd-journal group where there is a journal, "
            "else grant CAP_SYSLOG or pass --no-collector.kernel",
        ) from None
    try:
        while entries := _available(descriptor):
            yield LogBatch(live=False, entries=entries)
        yield LogBatch(live=True)
        while until_readable(descriptor):
            yield LogBatch(live=True, entries=_available(descriptor))
    finally:
        os.close(descriptor)


def _available(descriptor: int) -> list[Entry]:
    entries: list[Entry] = []
    booted = time.time() - time.monotonic()
    while len(entries) < _BATCH:
        try:
            record = os.read(descriptor, _LONGEST_RECORD).decode(errors="replace")
        except BrokenPipeError:  # The ring overtook us; the next read gives its oldest record.
            continue
        except BlockingIOError:
            break
        header, _, text = record.partition(";")
        if header.count(",") < 3:
            raise SourceError("/dev/kmsg is not the kernel's log here", "pass --no-collector.kernel")
        priority, _, microseconds, *_ = header.split(",")
        if int(priority) < _FIRST_USER_PRIORITY:
            entries.append((text.partition("\n")[0], Origin.SYSTEM, booted + int(microseconds) / 1e6))
    return entries
