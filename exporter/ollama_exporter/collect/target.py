"""Where to find one Ollama: the options that every command shares."""

from pathlib import Path
from typing import NamedTuple

from ollama_exporter.sources.endpoint import Endpoint

COLLECTORS = ("processes", "memory", "gpu", "journal", "kernel")
DEFAULT_UNIT = "ollama.service"


class Target(NamedTuple):
    endpoint: Endpoint
    unit: str = DEFAULT_UNIT
    log_files: tuple[Path, ...] = ()
    journal_directory: Path | None = None
    procfs: Path = Path("/proc")
    cgroupfs: Path = Path("/sys/fs/cgroup")
    sysfs: Path = Path("/sys")
    collectors: frozenset[str] = frozenset(COLLECTORS)
    reserve: int | None = None  # the RAM that a fit leaves free, where the operator chose it
    unit_was_named: bool = False  # by the operator, so that no other log is looked for
