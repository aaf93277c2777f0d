import re
import subprocess

import pytest
import yaml

from tests.alerts.shipped import ALERTS, EXAMPLES, NAMES, RULES
from tests.support.programs import ROOT, require

FILES = sorted((ROOT / "alerts" / "tests").glob("*.yml"))
CASES = [case for path in FILES for case in yaml.safe_load(path.read_text())["tests"]]


def promtool(*arguments):
    binary = require("promtool", "apt-get install prometheus")
    result = subprocess.run([binary, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("cases", FILES, ids=lambda path: path.stem)
def test_promtool_cases(cases):
    assert "SUCCESS" in promtool("test", "rules", cases)


def test_the_example_configuration_loads_the_rules(tmp_path):
    for source in (EXAMPLES / "prometheus.yml", RULES):
        (tmp_path / source.name).write_text(source.read_text())
    assert "1 rule files found" in promtool("check", "config", "--lint-fatal", tmp_path / "prometheus.yml")


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_a_case_shows_it_silent_then_firing_then_resolved(rule):
    def step(check):
        return (
            "F"
            if any(rule["labels"].items() <= a["exp_labels"].items() for a in check["exp_alerts"])
            else "?"
        )

    stories = [
        "".join(step(c) if "exp_alerts" in c else "." for c in checks if c["alertname"] == rule["alert"])
        for case in CASES
        if (checks := case.get("alert_rule_test"))
    ]
    assert ".F." in stories


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_conventions(rule):
    assert rule["labels"]["severity"] in ("critical", "warning")
    assert "{{" not in rule["annotations"]["summary"]
    assert "$labels.instance" in rule["annotations"]["description"]
    assert rule["annotations"]["runbook_url"].endswith(f"/docs/runbooks.md#{rule['alert'].lower()}")


def test_every_alert_has_a_runbook_in_four_parts():
    _, *sections = re.split(r"^## ", (ROOT / "docs" / "runbooks.md").read_text(), flags=re.M)
    parts = {section.split()[0]: re.findall(r"^\*\*(\w+)\.\*\*", section, re.M) for section in sections}
    assert parts == {name: ["Meaning", "Impact", "Diagnosis", "Mitigation"] for name in NAMES}


def test_the_manual_lists_every_alert_with_its_severity():
    listed = re.findall(
        r"^\| \[(\w+)\]\(runbooks.md#(\w+)\) \| (\w+) \|", (ROOT / "docs/alerts.md").read_text(), re.M
    )
    assert set(listed) == {(r["alert"], r["alert"].lower(), r["labels"]["severity"]) for r in ALERTS}
