"""Real journal files, written by systemd-journal-remote."""

import gzip
import itertools
import re
import subprocess
import time

from tests.support.programs import DATA, require

_BOOT = "0123456789abcdef0123456789abcdef"
_files = itertools.count()

OLLAMA = {"_SYSTEMD_UNIT": "ollama.service", "_UID": 999, "_PID": 500, "SYSLOG_IDENTIFIER": "ollama"}
KERNEL = {"_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel"}
SYSTEMD = {"_PID": 1, "_SYSTEMD_UNIT": "init.scope", "UNIT": "ollama.service", "SYSLOG_IDENTIFIER": "systemd"}


def write(directory, export, name=None):
    """Adds a file to the journal, or appends to the one that is named."""
    remote = require("/lib/systemd/systemd-journal-remote", "apt install systemd-journal-remote")
    directory.mkdir(exist_ok=True)
    file = directory / f"{name or next(_files)}.journal"
    subprocess.run([remote, "-o", file, "-"], input=export, check=True, capture_output=True)
    return file


def _stamps(when):
    microseconds = int(when * 1e6)
    return f"__REALTIME_TIMESTAMP={microseconds}\n__MONOTONIC_TIMESTAMP={microseconds}\n_BOOT_ID={_BOOT}\n"


def entries(messages, fields=OLLAMA, when=None):
    first = when or time.time()
    rest = "".join(f"{key}={value}\n" for key, value in fields.items())
    return "".join(
        f"{_stamps(first + n / 1e6)}{rest}MESSAGE={m}\n\n" for n, m in enumerate(messages)
    ).encode()


def capture(name):
    """A journal recorded in a guest in which Ollama really was killed, refused a load or swapped."""
    return gzip.decompress((DATA / "journal" / f"{name}.export.gz").read_bytes())


def ending_at(export, end):
    header = re.compile(rb"__REALTIME_TIMESTAMP=(\d+)\n__MONOTONIC_TIMESTAMP=\d+\n_BOOT_ID=\w+\n")
    shift = end - int(header.findall(export)[-1]) / 1e6
    return header.sub(lambda match: _stamps(int(match[1]) / 1e6 + shift).encode(), export)


# By capture: the killer and the PID of each of Ollama's processes killed, and how many others were.
TRUE_KILLS = {
    "a-load-truncate": ([], 0),
    "a-new-engine": ([], 0),
    "b-swap": ([], 0),
    "b-swap-memorymax": ([], 0),
    "c-global-oom": ([("kernel", 3575)], 0),
    "c-global-oom-systemd-silent": ([("kernel", 613)], 0),
    "d-memcg-continue": ([("cgroup", 1030), ("cgroup", 1037)], 0),
    "d-memcg-default": ([("cgroup", 919)], 0),
    "d-memcg-group-kill": ([("cgroup", 1754), ("cgroup", 1716)], 0),
    "d-memcg-new-engine": ([("cgroup", 1863)], 0),
    "e-idle-runner-dies-continue": ([("kernel", 1641)], 0),
    "e-other-triggers-runner-dies": ([("kernel", 520)], 0),
    "e-runner-triggers-other-dies": ([], 1),
    "f-earlyoom": ([("earlyoom", 3004)], 0),
    "f-systemd-oomd": ([("oomd", None)], 0),
    "g-refusal": ([], 0),
    "h-plain-sigkill": ([], 0),
    "i-report-ratelimit": ([], 16),
    "o32-load-truncate": ([], 0),
    "o32-memcg-continue": ([("cgroup", 679)], 0),
    "o32-memcg-default": ([("cgroup", 560)], 0),
    "o32-memcg-prompt-cache": ([("cgroup", 887)], 0),
    "trixie-c-global-oom": ([("kernel", 828)], 0),
}
