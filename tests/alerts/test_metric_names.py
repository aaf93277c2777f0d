"""promtool's cases use written series, so a misspelt name could be misspelt in both."""

import re

import yaml

from ollama_exporter.metrics.families import FAMILIES
from ollama_exporter.metrics.family import PREFIX
from ollama_exporter.metrics.proxy import PROXY
from tests.alerts.shipped import RULES
from tests.support.programs import ROOT

LABELS = {}
for family in (*FAMILIES, *PROXY):
    parts = {"_bucket": {"le"}, "_count": set()} if family.kind == "histogram" else {"": set()}
    LABELS |= {PREFIX + family.name + suffix: {*family.labels, *more} for suffix, more in parts.items()}


def test_the_rules_read_only_metrics_that_the_exporter_serves():
    assert set(re.findall(r"(?<![:\w])ollama_\w+", RULES.read_text())) - LABELS.keys() == set()


def test_the_written_series_have_the_labels_of_the_real_ones():
    for path in (ROOT / "alerts" / "tests").glob("*.yml"):
        for case in yaml.safe_load(path.read_text())["tests"]:
            for series in (each["series"] for each in case["input_series"]):
                name, labels = series.partition("{")[0], set(re.findall(r'(\w+)="', series))
                assert labels - {"job", "instance", "runbooks"} == (LABELS | {"up": set()})[name], series
