"""The memory that Ollama may use: the host's, or less if a cgroup above it has a limit."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import MemoryReading, ServerProcess
from ollama_exporter.sources import procfs


class _Layout(NamedTuple):
    mount: str
    limits: tuple[str, ...]
    usage: str
    reclaimable: tuple[str, ...]  # keys of memory.stat


_V2 = _Layout(
    "", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
)
_V1 = _Layout(
    "/memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_FULL_STALL = re.compile(r"^full .*total=(\d+)", re.MULTILINE)

# Sandboxed kernels lack some figures, none of which is used here.
warnings.filterwarnings("ignore", ".* memory stats couldn't be determined", RuntimeWarning)


class Memory:
    def __init__(self, procfs_root: Path, cgroupfs: Path, unit: str) -> None:
        self._procfs, self._cgroupfs, self._unit = str(procfs_root), str(cgroupfs), unit
        psutil.PROCFS_PATH = self._procfs
        self._layout = _V1 if os.access(cgroupfs / "memory" / _V1.usage, os.F_OK) else _V2
        self._had_own_stall = False

    def read(self, server: ServerProcess | None) -> MemoryReading:
        try:
            memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        except (OSError, LookupError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not the kernel's"
            raise SourceError(f"cannot read {self._procfs}/meminfo: {cause}", "check --path.procfs") from None
        host, available = memory.total, memory.available
        limit, groups = host, list(self._ancestry(server))
        for group in groups:
            if (cap := self._limit(group)) and cap < host:
                limit, available = min(limit, cap), min(available, max(0, cap - self._held(group)))
        return MemoryReading(limit, available, limit < host, self._stalled(groups), swap.used, swap.total)

    def unit_is_running(self) -> bool:
        return os.access(f"{self._cgroupfs}{self._layout.mount}/system.slice/{self._unit}", os.F_OK)

    def _ancestry(self, server: ServerProcess | None) -> Iterator[str]:
        """The server's cgroup and those above it. A container sees its own as the root."""
        root = self._cgroupfs + self._layout.mount
        path = server.cgroup if server else f"/system.slice/{self._unit}"
        if server and path.startswith("/.."):
            # Outside our cgroup namespace, as from a sidecar. The server's own mount shows it.
            root, path = f"{self._procfs}/{server.pid}/root/sys/fs/cgroup{self._layout.mount}", "/"
            try:
                procfs.read(f"{root}/{self._layout.usage}")
            except OSError:
                raise SourceError(
                    "Ollama's cgroup is outside the exporter's cgroup namespace",
                    "run both as the same user, or give the exporter the host's cgroup namespace",
                ) from None
        elif not server and not self.unit_is_running():
            path = "/"
        while path := path.rstrip("/"):
            yield root + path
            path = path.rpartition("/")[0]
        yield root

    def _limit(self, group: str) -> int | None:
        limits = []
        for name in self._layout.limits:
            with contextlib.suppress(OSError, ValueError):  # no controller here, or "max"
                limits.append(int(procfs.read(f"{group}/{name}")))
        return min(limits, default=None)

    def _held(self, group: str) -> int:
        """Page cache gives way when memory is needed, so it does not count."""
        try:
            usage, stat = (
                int(procfs.read(f"{group}/{self._layout.usage}")),
                procfs.read(f"{group}/memory.stat"),
            )
        except (OSError, ValueError):
            return 0  # The unit stopped between two reads.
        return max(0, usage - sum(procfs.number(stat, key) or 0 for key in self._layout.reclaimable))

    def _stalled(self, groups: list[str]) -> float | None:
        """While a unit restarts it has no cgroup, and the host's much larger total must not stand in."""
        # Only the host's root cgroup has no memory.current.
        is_own = os.access(f"{groups[0]}/{_V2.usage}", os.F_OK)
        own = _full_stall(f"{groups[0]}/memory.pressure") if is_own else None
        self._had_own_stall |= own is not None
        return own if self._had_own_stall else _full_stall(f"{self._procfs}/pressure/memory")


def _full_stall(path: str) -> float | None:
    try:
        stall = _FULL_STALL.search(procfs.read(path))
    except OSError:
        return None
    return int(stall[1]) / 1e6 if stall else None
