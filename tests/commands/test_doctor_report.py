"""The report for a terminal."""

import json

from tests.support import lines
from tests.support.exporter import run

A = "a:latest"
LOADED = lines.text(lines.start(), lines.load(A, 4096), lines.go("template selection", f"model={A}"))


def test_findings_that_share_a_fix_give_it_once():
    log = LOADED + lines.text(
        lines.cut(4096, 9000), lines.prompt(4096, 2050), lines.prompt(4096, 4000, task=2)
    )
    report = run("doctor", "-", input=log).stdout
    assert "WARNING OllamaPromptTruncated, OllamaContextNearlyFull\n" in report
    assert report.count("Fix:") == 1
    assert f"Prompt cut  {A}, 9,000 tokens cut to 2,050" in report
    document = json.loads(run("doctor", "--json", "-", input=log).stdout)
    assert len(document["findings"]) == 2
    assert [(each["event"], each["version"]) for each in document["starts_and_stops"]] == [
        ("started", "0.32.5")
    ]


def test_a_failed_request_is_mentioned_though_it_is_no_finding():
    result = run("doctor", "-", input=LOADED + lines.text(lines.access(), lines.access(code=400)))
    assert "1 of 2 inference requests failed, with status 400." in result.stdout
    assert result.returncode == 0
