"""Kills, as the kernel, systemd, systemd-oomd and earlyoom report them."""

import re

from ollama_exporter.grammar.table import Table
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import ServerAborted, ServerStopping
from ollama_exporter.records.events.kills import (
    GroupDoomed,
    Killer,
    OomReportBegan,
    ProcessKilled,
    TaskListed,
    UnitFailed,
    UnitKilled,
)
from ollama_exporter.records.units import KIB, MIB, printable
from ollama_exporter.records.values import integer

_COMM = r"(.{1,15}?)"
_UNIT = r"([\w@.:\\-]{1,255})"
_REASON = r"(Memory cgroup out of memory|Out of memory)(?: \(oom_kill_allocating_task\))?: "
_DETAIL = re.compile(r"(total-vm|anon-rss|UID)[: ](\d{1,15})(?=kB|[, ])")


def _killer(reason: str) -> Killer | None:
    if not reason:
        return None
    return Killer.CGROUP if reason.startswith(("Memory cgroup", "MEMCG")) else Killer.KERNEL


def _killed(reason: str, pid: str, comm: str, rest: str) -> Event:
    details = {key: int(number) for key, number in _DETAIL.findall(rest)}
    resident = details.get("anon-rss")
    return ProcessKilled(
        int(pid),
        comm,
        _killer(reason),
        uid=details.get("UID"),
        virtual_size=details.get("total-vm"),
        resident=resident and resident * KIB,
    )


def _listed(pid: str, uid: str, virtual: str, resident: str, swapped: str, comm: str) -> Event:
    return TaskListed(int(pid), int(uid), printable(comm), int(virtual), int(resident) + int(swapped))


_SHAPES = Table(
    {
        r".{1,15} invoked oom-killer: ": lambda: OomReportBegan(None),
        # The columns between rss and swapents differ from kernel to kernel.
        r"\[ {0,7}<int>\] {1,9}<int> {1,9}\d{1,9} {1,9}<int> {1,9}<int>(?: {1,12}\d{1,15}){1,4} {1,9}<int>"
        r" {1,16}-?\d{1,4} (.{1,15})$": _listed,
        rf"oom-kill:constraint=CONSTRAINT_(\w{{1,20}}),.{{0,2000}}?,task_memcg=([^,]{{1,1000}}),task={_COMM},"
        r"pid= {0,6}<int>,uid= {0,6}<int>": lambda constraint, cgroup, comm, pid, uid: ProcessKilled(
            int(pid), comm, _killer(constraint), int(uid), cgroup
        ),
        # Before Linux 5.1 this line names a candidate, whose child may be killed in its place.
        rf"{_REASON}Kill process ": lambda reason: OomReportBegan(_killer(reason)),
        rf"(?:{_REASON})?Killed process <int> \({_COMM}\)([, ].{{0,200}}|>?$)": _killed,
        r"Tasks in (\S{1,1000}) are going to be killed due to memory\.oom\.group": GroupDoomed,
        rf"{_UNIT}: (?:A process of this unit has been killed by the|The kernel) OOM": lambda unit: (
            UnitKilled(unit, Killer.KERNEL, by_systemd=True)
        ),
        rf"{_UNIT}: systemd-oomd killed ": lambda unit: UnitKilled(unit, Killer.OOMD, by_systemd=True),
        rf"{_UNIT}: Failed with result 'oom-kill'": UnitFailed,
        # A server that fails in any other way says why itself, or the kernel does.
        rf"{_UNIT}: Main process exited, code=\w{{1,9}}, status=(\d{{1,2}}/(?:SEGV|ABRT|BUS|ILL|FPE|SYS)"
        r"|2\d\d/[A-Z_]{1,30})$": ServerAborted,
        r"Stopping ([\w@.:\\-]{1,247}\.service)": ServerStopping,
        r"Stopping (?:Ollama Service|Service for snap application ollama\.)": lambda: ServerStopping(None),
        r"(?:Killed|Marked) (/\S{1,1000}) (?:for killing )?due to (?:memory|swap)": lambda cgroup: UnitKilled(
            cgroup, Killer.OOMD, by_systemd=False
        ),
        rf'sending SIG(?:TERM|KILL) to process <int> (?:uid <int> )?"{_COMM}":'
        r"(?:.{0,60}?VmRSS <int> MiB)?": (
            lambda pid, uid, comm, mib: ProcessKilled(
                int(pid), comm, Killer.EARLYOOM, integer(uid), resident=int(mib) * MIB if mib else None
            )
        ),
    }
)


def parse(text: str) -> Event | None:
    found = _SHAPES.find(text)
    return found[0](*found[1]) if found else None
