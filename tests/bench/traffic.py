"""The whole, unedited log of Ollama 0.33 while four clients sent 200 requests to four models."""

import re
import time
from datetime import UTC, datetime
from itertools import islice

from ollama_exporter.records.times import iso_time, local_time
from tests.support import journal, lines

_RECORDING = lines.recording("0.33.0-whole").splitlines()
_STAMP = re.compile(r"(?<=^time=)(\S+)|(?<=^\[GIN\] )(.{21})")
_PAUSE = 10  # seconds between two copies

LINES = len(_RECORDING)
REQUESTS = sum(line.startswith("[GIN]") for line in _RECORDING)

# All that journald adds to a line of a service's output. A reader pays for each field that it fetches.
JOURNAL_FIELDS = journal.OLLAMA | {
    "PRIORITY": 6,
    "SYSLOG_FACILITY": 3,
    "_TRANSPORT": "stdout",
    "_STREAM_ID": "5" * 32,
    "_GID": 999,
    "_COMM": "ollama",
    "_EXE": "/usr/local/bin/ollama",
    "_CMDLINE": "/usr/local/bin/ollama serve",
    "_CAP_EFFECTIVE": 0,
    "_SELINUX_CONTEXT": "unconfined",
    "_SYSTEMD_CGROUP": "/system.slice/ollama.service",
    "_SYSTEMD_SLICE": "system.slice",
    "_SYSTEMD_INVOCATION_ID": "6" * 32,
    "_MACHINE_ID": "7" * 32,
    "_HOSTNAME": "box",
    "_RUNTIME_SCOPE": "system",
}


def replay(copies, start=None):
    """Each line with its time. They begin in a moment, since older lines would not be counted."""
    stamps = [_STAMP.search(line) for line in _RECORDING]
    times = [stamp and (iso_time(stamp[1]) if stamp[1] else local_time(stamp[2], "Z")) for stamp in stamps]
    first, last = min(filter(None, times)), max(filter(None, times))
    now = start = start or time.time() + 2
    for copy in range(copies):
        shift = start - first + copy * (last - first + _PAUSE)
        for line, stamp, written in zip(_RECORDING, stamps, times, strict=True):
            if not stamp:
                yield (now := now + 17e-6), line
                continue
            now = max(now, written + shift)
            dated = _iso(now, "milliseconds") if stamp[1] else f"{datetime.fromtimestamp(now):%Y/%m/%d - %T}"
            yield now, line[: stamp.start()] + dated + line[stamp.end() :]


def write(path, form, size):
    """A saved log of about `size` bytes. It has one copy at least."""
    copies = max(size // len(form(replay(1))), 1)
    replayed = replay(copies, start=time.time() - 60 * copies)
    with path.open("w") as log:
        log.writelines(form(islice(replayed, LINES)) for _ in range(copies))


def bare(replayed):
    return lines.text(line for _, line in replayed)


def syslog(replayed):
    """journalctl prints nearly the same."""
    return lines.text(f"{time.ctime(at)[4:19]} box ollama[712]: {line}" for at, line in replayed)


def kubernetes(replayed):
    """No two lines have the same prefix."""
    return lines.text(
        f"{_iso(at, 'microseconds')} {'stdout' if line.startswith('[GIN]') else 'stderr'} F {line}"
        for at, line in replayed
    )


def _iso(at, precision):
    return datetime.fromtimestamp(at, UTC).isoformat(timespec=precision).replace("+00:00", "Z")
