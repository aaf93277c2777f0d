"""The runbooks, as written and as served."""

import re

from ollama_exporter.web.runbooks import render
from tests.alerts.shipped import NAMES
from tests.support.programs import ROOT

TEXT = (ROOT / "docs" / "runbooks.md").read_text()
SECTIONS = {section.split()[0]: section for section in re.split(r"^## ", TEXT, flags=re.M)[1:]}


def test_every_alert_has_a_runbook_in_four_parts():
    parts = {name: re.findall(r"^\*\*(\w+)\.\*\*", section, re.M) for name, section in SECTIONS.items()}
    assert parts == {name: ["Meaning", "Impact", "Diagnosis", "Mitigation"] for name in NAMES}


def test_the_page_has_a_place_for_every_alert_and_every_link():
    places = {f"#{name}" for name in re.findall(r'<h\d id="([^"]+)"', render())}
    assert {f"#{name.lower()}" for name in NAMES} <= places
    assert set(re.findall(r'href="([^"]+)"', render())) - places == {"./", "data:,"}
    assert render().count("<table>") == TEXT.count("\n|---")


def test_no_runbook_assumes_systemd_or_gives_a_setting_of_its_own():
    """The settings come from the prescription, which knows what fits and how the server is run."""
    for name, section in SECTIONS.items():
        assert not re.findall(r"systemctl|journalctl -u|sudo kill|(?:OLLAMA|LLAMA_ARG)_\w+=", section), name
