import re

from tests.support.programs import ROOT

NAME = re.compile(r'"(Ollama[A-Z]\w+)"')


def names_in(paths):
    return {name for path in paths for name in NAME.findall(path.read_text())}


def test_every_finding_is_named_in_a_test():
    findings = names_in((ROOT / "exporter/ollama_exporter/findings").rglob("*.py"))
    assert "OllamaDown" in findings, "the names are no longer where this test looks for them"
    # An alert has its finding's name, so a test of the alerts says nothing about the finding.
    elsewhere = {"alerts", "dashboards", "system", "bench"}
    tests = [
        path
        for path in (ROOT / "tests").rglob("test_*.py")
        if path.relative_to(ROOT / "tests").parts[0] not in elsewhere and not path.samefile(__file__)
    ]
    assert findings - names_in(tests) == set()
