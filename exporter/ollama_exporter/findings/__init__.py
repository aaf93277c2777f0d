"""What is wrong, with the evidence and a fix. `doctor` and the status page show the same findings."""

from typing import get_args

from ollama_exporter.advice.prescribe import prescribe
from ollama_exporter.findings import context, health, losses, memory
from ollama_exporter.findings.finding import Finding, Severity, sentence
from ollama_exporter.records.snapshot import Snapshot

_WORST_FIRST = get_args(Severity)


def examine(snapshot: Snapshot) -> list[Finding]:
    found = [
        finding
        for area in (memory, losses, context, health)
        for check in area.CHECKS
        for finding in check(snapshot)
    ]
    changes = prescribe(snapshot, [finding.need for finding in found]).changes
    found = [finding.with_change(changes[finding.need]) for finding in found]
    return sorted(found, key=lambda finding: _WORST_FIRST.index(finding.severity))


def blind_spots(snapshot: Snapshot) -> list[str]:
    """What could not be seen, and how to grant it."""
    # That Ollama is down is a finding.
    states = [state for state in snapshot.sources if snapshot.up or state.source != "api"]
    sources = {state.source for state in snapshot.sources}
    problems = dict.fromkeys(state.problem for state in states if state.problem)
    spots = [sentence(problem) for problem in problems]
    if snapshot.now is None:
        if not snapshot.visible.log:
            spots.append(
                f"Cut prompts and loads are only in Ollama's log; add `journalctl -u {snapshot.unit}`."
            )
        if "kernel" not in sources or any(
            kill.killer == "kernel" and not kill.pid for kill in snapshot.history.kills
        ):
            spots.append(
                "Only the kernel's log shows every OOM kill; add the output of `journalctl -k` or `dmesg -T`."
            )
    elif snapshot.polled:
        if sources.isdisjoint(("journal", "file")):
            spots.append("Cut prompts and loads are only in Ollama's log; give its output with --logs.file.")
        if sources.isdisjoint(("memory", "processes")):
            spots.append("Memory, swap and OOM kills can be seen only on Ollama's own host; run this there.")
    return [*spots, *losses.unseen(snapshot)]
