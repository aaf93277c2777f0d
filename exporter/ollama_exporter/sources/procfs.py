"""What psutil does not read of /proc and /sys."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_LISTENING = "0A"
_MAJOR_FAULTS, _START_TIME = 9, 19  # fields of /proc/PID/stat, counted from the one after the name


def read(path: str) -> str:
    return Path(path).read_text(errors="replace")


def number(text: str, key: str) -> int | None:
    """The value in a `key value` or `Key: value kB` line."""
    match = re.search(rf"(?:^|\n){key}:?\s+(\d+)( kB)?", text)
    return int(match[1]) * (1024 if match[2] else 1) if match else None


def faults_and_age(process: str) -> tuple[int, float]:
    """Major faults, and seconds since the start. psutil's start time moves when the clock is set."""
    fields = read(f"{process}/stat").rpartition(")")[2].split()
    started = int(fields[_START_TIME]) / os.sysconf("SC_CLK_TCK")
    return int(fields[_MAJOR_FAULTS]), time.clock_gettime(time.CLOCK_BOOTTIME) - started


def memory_cgroup(process: str) -> str:
    """The cgroup that accounts a process's memory: v1's if it has that controller, else v2's."""
    try:
        rows = [line.split(":", 2) for line in read(f"{process}/cgroup").splitlines()]
    except FileNotFoundError:
        return "/"
    paths = {controller: row[2] for row in rows if len(row) == 3 for controller in row[1].split(",")}
    return paths.get("memory") or paths.get("", "/")


def listeners(process: str, port: int) -> Iterator[tuple[int, str]]:
    """The owner and inode of each socket that listens on a port, in the process's network."""
    for table in ("tcp", "tcp6"):
        try:
            rows = [line.split() for line in read(f"{process}/net/{table}").splitlines()[1:]]
        except OSError:
            continue
        for row in rows:
            if len(row) > 9 and row[3] == _LISTENING and row[1].endswith(f":{port:04X}"):
                yield int(row[7]), row[9]


def serves(process: str, address: str, port: int) -> bool:
    """Whether the process's network has this IPv4 address, and something there listens on the port."""
    try:
        routes = read(f"{process}/net/fib_trie")
    except OSError:
        return False
    is_local = re.search(rf"-- {re.escape(address)}\n\s+/32 host LOCAL", routes)
    return bool(is_local) and any(listeners(process, port))


def sockets(process: str) -> set[str] | None:
    """The inodes of a process's sockets. None for another user's process."""
    try:
        descriptors = list(Path(process, "fd").iterdir())
    except OSError:
        return None
    inodes = set()
    for descriptor in descriptors:
        try:
            inodes.add(str(descriptor.readlink()).removeprefix("socket:[").removesuffix("]"))
        except PermissionError:
            return None
        except OSError:
            continue
    return inodes


def in_other_network(process: str, procfs: str) -> bool:
    """ns/net is closed to other users, but each namespace's files have inodes of their own."""
    try:
        return Path(process, "net/tcp").stat().st_ino != Path(procfs, "self/net/tcp").stat().st_ino
    except OSError:
        return False
