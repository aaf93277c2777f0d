"""The few files of /proc and /sys that psutil does not read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_LISTENING = "0A"


def read(path: str) -> str:
    # Polls read a dozen such files, and this is several times cheaper than a text file object.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 16384), b"")).decode(errors="replace")
    finally:
        os.close(descriptor)


def number(text: str, key: str) -> int | None:
    """The value in a `key value` or `Key: value kB` line."""
    match = re.search(rf"(?:^|\n){key}:?\s+(\d+)( kB)?", text)
    return int(match[1]) * (1024 if match[2] else 1) if match else None


def memory_cgroup(process: str) -> str:
    """The cgroup that accounts a process's memory: v1's if it has that controller, else v2's."""
    try:
        rows = [line.split(":", 2) for line in read(f"{process}/cgroup").splitlines()]
    except FileNotFoundError:
        return "/"
    paths = {controller: row[2] for row in rows if len(row) == 3 for controller in row[1].split(",")}
    return paths.get("memory") or paths.get("", "/")


def listeners(process: str, port: int) -> Iterator[tuple[str, int, str]]:
    """Address, owner and inode of each socket that listens on a port, in the process's network."""
    for table in ("tcp", "tcp6"):
        try:
            rows = [line.split() for line in read(f"{process}/net/{table}").splitlines()[1:]]
        except OSError:
            continue
        for row in rows:
            if len(row) > 9 and row[3] == _LISTENING and row[1].endswith(f":{port:04X}"):
                yield row[1], int(row[7]), row[9]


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
