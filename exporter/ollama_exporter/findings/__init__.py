"""What is wrong, with the evidence and a fix. `doctor` and the status page show the same findings."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from ollama_exporter.advice.prescribe import prescribe
from ollama_exporter.findings import context, health, losses, memory, spill
from ollama_exporter.findings.finding import Finding, Severity, sentence
from ollama_exporter.records.prescription import Need, Prescription
from ollama_exporter.records.snapshot import Snapshot

_AREAS = (memory, losses, context, spill, health)
_WORST_FIRST = get_args(Severity)


class Diagnosis(NamedTuple):
    findings: list[Finding]  # worst first, each with its part of the prescription
    prescription: Prescription


def diagnose(snapshot: Snapshot, more: Iterable[Need] = ()) -> Diagnosis:
    """`more` are needs that no finding states."""
    found = [finding for area in _AREAS for check in area.CHECKS for finding in check(snapshot)]
    found.sort(key=lambda finding: _WORST_FIRST.index(finding.severity))
    prescription = prescribe(snapshot, [*(finding.need for finding in found), *more])
    found = [finding.with_change(prescription.changes[finding.need]) for finding in found]
    actions = tuple(
        action._replace(
            cures=tuple(dict.fromkeys(f.name for f in found if step in prescription.steps(f.change)))
        )
        for step, action in enumerate(prescription.actions, 1)
    )
    return Diagnosis(found, prescription._replace(actions=actions))


def examine(snapshot: Snapshot) -> list[Finding]:
    return diagnose(snapshot).findings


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
