import re
import subprocess

import pytest
import yaml

from tests.alerts.shipped import ALERTS, EXAMPLES, PACKAGED_RULES, RULES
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


def test_the_example_configuration_loads_the_packaged_rules_in_place(tmp_path):
    installs = (ROOT / "packaging/debian/prometheus-ollama-exporter.install").read_text().splitlines()
    [directory] = [to for files, to in map(str.split, installs) if RULES in ROOT.glob(files)]
    assert f"/{directory}/{RULES.name}" == PACKAGED_RULES
    example = (EXAMPLES / "prometheus.yml").read_text()
    (tmp_path / "prometheus.yml").write_text(example.replace(PACKAGED_RULES, str(RULES)))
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
    assert "First, " in rule["annotations"]["description"]
    address, anchor = rule["annotations"]["runbook_url"].split("#")
    assert (address, anchor) == (ALERTS[0]["annotations"]["runbook_url"].split("#")[0], rule["alert"].lower())


def test_the_manual_lists_every_alert_with_its_severity():
    listed = re.findall(
        r"^\| \[(\w+)\]\(runbooks.md#(\w+)\) \| (\w+) \|", (ROOT / "docs/alerts.md").read_text(), re.M
    )
    assert set(listed) == {(r["alert"], r["alert"].lower(), r["labels"]["severity"]) for r in ALERTS}
