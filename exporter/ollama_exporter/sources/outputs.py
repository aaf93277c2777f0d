"""The files that a process's output goes to."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from ollama_exporter.sources import procfs

DISCARDED = "/dev/null"

_STDOUT, _STDERR = 1, 2
_DOCKER = Path("/var/lib/docker/containers")
_PODMAN = Path("/var/lib/containers/storage/overlay-containers")


def files(process: str) -> tuple[Path, ...]:
    """Standard error's, then standard output's if that is another. None of another user's process."""
    if not (errors := _file(Path(process, "fd", str(_STDERR)))):
        return ()
    output = _file(Path(process, "fd", str(_STDOUT)))
    return (errors, output) if output and not output.samefile(errors) else (errors,)


def _file(descriptor: Path) -> Path | None:
    try:
        held, path = descriptor.stat(), descriptor.readlink()
    except OSError:
        return None
    if not stat.S_ISREG(held.st_mode) or not os.access(descriptor, os.R_OK):
        return None
    # A file that was deleted, or is in another mount namespace, can be reached only through /proc.
    return path if os.access(path, os.R_OK) and os.path.samestat(held, path.stat()) else descriptor


def stream(process: str) -> str | None:
    """What standard error is, where that is known and can't be read a second time."""
    try:
        name = str(Path(process, "fd", str(_STDERR)).readlink())
    except OSError:
        return None
    kinds = {DISCARDED: name, "/dev/pts/": "a terminal", "/dev/tty": "a terminal", "pipe:": "a pipe"}
    return next((kind for start, kind in kinds.items() if name.startswith(start)), None)


def container_log(process: str, short_id: str, cgroup: str) -> Path | None:
    """Docker's json-file or Podman's k8s-file, if this user may read it."""
    if not (found := re.search(rf"{short_id}[0-9a-f]{{52}}", cgroup)):
        return None
    whole = found[0]
    for home in (*_homes(process, whole), _DOCKER, _PODMAN):
        for name in (f"{whole}-json.log", "userdata/ctr.log"):
            if os.access(path := Path(home, whole, name), os.R_OK):
                return path
    return None


def _homes(process: str, container: str) -> Iterator[Path]:
    """Wherever an engine keeps its data, it mounts /etc/hostname from the container's own directory."""
    for device, source, target in _mounts(process):
        if target == Path("/etc/hostname") and container in source.parts:
            home = Path(*source.parts[: source.parts.index(container)])
            # That path starts at the root of its file system, which may be a data disk or /home.
            for our_device, root, mounted_at in _mounts(Path(process).with_name("self")):
                if our_device == device and home.is_relative_to(root):
                    yield mounted_at / home.relative_to(root)
            yield home


def _mounts(process: str | Path) -> list[tuple[str, Path, Path]]:
    """The device, the path within it, and where that is mounted."""
    try:
        rows = [line.split() for line in procfs.read(f"{process}/mountinfo").splitlines()]
    except OSError:
        return []
    return [(row[2], _unescaped(row[3]), _unescaped(row[4])) for row in rows if len(row) > 4]


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path))
