"""Findings that share a fix, gathered so that the reader meets it once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ollama_exporter.findings.finding import Finding, Severity
from ollama_exporter.records.prescription import Change


class Problem(NamedTuple):
    severity: Severity
    names: list[str]
    evidence: list[str]
    change: Change


def problems(findings: Iterable[Finding]) -> list[Problem]:
    """In the order of each one's first finding."""
    groups: defaultdict[Hashable, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.severity, finding.change._replace(outcome="")].append(finding)
    return [
        Problem(
            group[0].severity,
            list(dict.fromkeys(finding.name for finding in group)),
            [finding.evidence for finding in group],
            group[0].change,
        )
        for group in groups.values()
    ]
