"""The memory that Ollama may use: the host's, or less if a cgroup above it has a limit."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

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


class Memory:
    def __init__(self, procfs_root: Path, cgroupfs: Path, unit: str) -> None:
        self._procfs, self._cgroupfs, self._unit = str(procfs_root), str(cgroupfs), unit
        self._layout = _V1 if os.access(cgroupfs / "memory" / _V1.usage, os.F_OK) else _V2
        self._had_own_stall = False

    def read(self, server: ServerProcess | None) -> MemoryReading:
        # One read, where psutil would parse this file twice and vmstat as well.
        try:
            meminfo = procfs.read(f"{self._procfs}/meminfo")
        except OSError as error:
            raise SourceError(
                f"cannot read {error.filename}: {error.strerror}; check --path.procfs"
            ) from None
        host, available, swap, swap_free = (
            procfs.number(meminfo, key) for key in ("MemTotal", "MemAvailable", "SwapTotal", "SwapFree")
        )
        if not host or available is None:
            raise SourceError(f"{self._procfs}/meminfo lacks MemTotal or MemAvailable; check --path.procfs")

        limit, groups = host, list(self._ancestry(server))
        for group in groups:
            if (cap := self._limit(group)) and cap < host:
                limit, available = min(limit, cap), min(available, max(0, cap - self._held(group)))
        stalled = self._stalled(groups)
        return MemoryReading(
            limit, available, limit < host, stalled, (swap or 0) - (swap_free or 0), swap or 0
        )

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
                    "Ollama's cgroup is outside the exporter's cgroup namespace; "
                    "run both as the same user, or give the exporter the host's cgroup namespace"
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
