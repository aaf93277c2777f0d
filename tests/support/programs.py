"""Finding, starting and waiting for the real programs that tests run against."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
PROGRAMS = ROOT / ".cache" / "programs"


def require(program, install):
    """The path of a program. Without it the test is skipped, with the install command as the reason."""
    found = shutil.which(program)
    if not found:
        pytest.skip(f"needs {Path(program).name}: {install}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, timeout=20):
    """The first truthy result of `check`. Connection errors and failed assertions are retried."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except Exception:
            if late:
                raise
        assert not late, f"still false after {timeout} s"
        time.sleep(0.05)


@contextlib.contextmanager
def running(command, log, **options):
    """Run a command in a process group of its own, with its output appended to `log`."""
    with Path(log).open("ab") as output:
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(
            [str(word) for word in command], stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
