"""The files that a process's output goes to."""

import os
import re
import stat
from pathlib import Path

from ollama_exporter.sources import procfs

_STDOUT, _STDERR = 1, 2
_DOCKER = "/var/lib/docker/containers"
_PODMAN = "/var/lib/containers/storage/overlay-containers"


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
    kinds = {"/dev/null": name, "/dev/pts/": "a terminal", "/dev/tty": "a terminal", "pipe:": "a pipe"}
    return next((kind for start, kind in kinds.items() if name.startswith(start)), None)


def container_log(process: str, short_id: str, cgroup: str) -> Path | None:
    """Docker's json-file or Podman's k8s-file, if this user may read it."""
    if not (found := re.search(rf"{short_id}[0-9a-f]{{52}}", cgroup)):
        return None
    whole = found[0]
    try:
        mounts = procfs.read(f"{process}/mountinfo")
    except OSError:
        mounts = ""
    # Wherever an engine keeps its data, it mounts /etc/hostname from the container's own directory.
    homes = re.findall(rf" (/\S+)/{whole}/(?:userdata/)?hostname /etc/hostname ", mounts)
    for home in (*homes, _DOCKER, _PODMAN):
        for name in (f"{whole}-json.log", "userdata/ctr.log"):
            if os.access(path := Path(home, whole, name), os.R_OK):
                return path
    return None
