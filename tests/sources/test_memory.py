import shutil

import pytest

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.readings import ServerProcess
from ollama_exporter.records.units import GIB
from ollama_exporter.sources.memory import Memory

UNIT = "/system.slice/ollama.service"
HOST = {
    "proc/meminfo": "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n"
    "SwapTotal: 2097152 kB\nSwapFree: 1048576 kB",
    "proc/pressure/memory": "some avg10=0.00 total=9000000\nfull avg10=0.00 total=2500000\n",
}


def v2(path, limit, current, cache=0):
    stat = f"anon 1\nfile {3 * cache}\nshmem {cache}\ninactive_file {cache}\nactive_file {cache}\n"
    files = {"memory.max": limit, "memory.high": "max", "memory.current": current, "memory.stat": stat}
    return {f"{path}/{name}": value for name, value in files.items()}


def read(root, files, cgroup=UNIT):
    for path, content in (HOST | files).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{content}\n")
    server = ServerProcess(7, 999, 0, 0, cgroup, False, None)
    return Memory(root / "proc", root / "cgroup", "ollama.service").read(server)


def test_without_a_limit_the_host_counts(tmp_path):
    assert read(tmp_path, v2(f"cgroup{UNIT}", "max", GIB)) == (16 * GIB, 8 * GIB, False, 2.5, GIB, 2 * GIB)


@pytest.mark.parametrize("meminfo", ["", "MemTotal: 1 kB", "MemTotal: lots"])
def test_a_meminfo_that_is_not_the_kernels_names_the_flag(tmp_path, meminfo):
    with pytest.raises(SourceError, match=r"meminfo.*; check --path\.procfs"):
        read(tmp_path, {"proc/meminfo": meminfo})


def test_page_cache_is_available_but_shared_memory_is_not(tmp_path):
    memory = read(tmp_path, v2(f"cgroup{UNIT}", 4 * GIB, 4 * GIB, cache=GIB))
    assert (memory.limit, memory.available) == (4 * GIB, 2 * GIB)


def test_the_tightest_of_every_level_counts(tmp_path):
    memory = read(tmp_path, v2(f"cgroup{UNIT}", 4 * GIB, GIB) | v2("cgroup/system.slice", 6 * GIB, 5 * GIB))
    assert (memory.limit, memory.available) == (4 * GIB, GIB)


def test_a_roomy_cgroup_on_a_full_host(tmp_path):
    memory = read(tmp_path, v2(f"cgroup{UNIT}", 12 * GIB, GIB))
    assert (memory.limit, memory.available) == (12 * GIB, 8 * GIB)


def test_a_v1_container_sees_its_cgroup_as_the_root(tmp_path):
    stat = f"cache 1\ninactive_file 1\ntotal_inactive_file {GIB}\ntotal_active_file 0"
    files = {"limit_in_bytes": 4 * GIB, "usage_in_bytes": 3 * GIB, "stat": stat}
    memory = read(
        tmp_path, {f"cgroup/memory/memory.{name}": value for name, value in files.items()}, "/docker/abc"
    )
    assert (memory.limit, memory.available) == (4 * GIB, 2 * GIB)


def test_a_sidecar_reads_the_servers_limit_and_never_its_own(tmp_path):
    own = v2("cgroup", GIB // 8, 0)
    with pytest.raises(SourceError, match="same user"):
        read(tmp_path, own, "/../other.scope")
    assert (
        read(tmp_path, own | v2("proc/7/root/sys/fs/cgroup", 2 * GIB, GIB), "/../other.scope").limit
        == 2 * GIB
    )


def test_the_hosts_stall_time_does_not_stand_in_while_the_unit_restarts(tmp_path):
    own = v2(f"cgroup{UNIT}", "max", 0) | {f"cgroup{UNIT}/memory.pressure": "full avg10=0.00 total=1000000"}
    read(tmp_path, own)
    memory = Memory(tmp_path / "proc", tmp_path / "cgroup", "ollama.service")
    assert memory.read(None).stalled_seconds == 1
    shutil.rmtree(tmp_path / f"cgroup{UNIT}")
    assert memory.read(None).stalled_seconds is None
