"""A finding and its alert begin at the same point."""

import math
import re

import pytest
import yaml

from ollama_exporter.records import routes, thresholds, units
from tests.alerts.shipped import RULES

VALUES = {name: getattr(thresholds, name) for name in vars(thresholds).keys() - vars(units) if name.isupper()}

# A constant, an alert or recording rule, and the text of that rule, with # where the constant's value stands.
ROWS = [
    ("SWAPPING", "OllamaRunnerSwapping", "ollama_runner_swap_bytes > #"),
    ("SWAPPING", "OllamaRunnerThrashing", "ollama_runner_swap_bytes > #"),
    ("THRASHING", "OllamaRunnerThrashing", "rate(ollama_runner_major_faults_total[2m]) > #"),
    ("NEARLY_FULL", "model:ollama_context_fill_ratio:count_over_90", '_bucket{le="#"}'),
    ("NEARLY_FULL", "model:ollama_proxy_context_fill_ratio:count_over_90", '_bucket{le="#"}'),
    ("NEARLY_FULL", "OllamaContextNearlyFull", "over # of"),
    ("WINDOW", "OllamaModelReloading", "increase(ollama_model_context_changes_total[#])"),
    ("CONTEXT_CHANGES", "OllamaModelReloading", "increase(ollama_model_context_changes_total[1h]) >= #"),
    ("LOADS_WINDOW", "OllamaModelReloading", "increase(ollama_model_loads_total[#])"),
    ("LOADS", "OllamaModelReloading", "increase(ollama_model_loads_total[10m]) ) >= #"),
    ("LOADS_WINDOW", "OllamaModelReloading", "increase(ollama_runner_crashes_total[#])"),
    ("LARGER_CACHE", "OllamaKVCacheLargerThanExpected", "(ollama_model_kv_cache_allocated_bytes) > # * ("),
    ("SPILL", "OllamaGPUSpill", "ollama_model_gpu_ratio < #"),
    ("FAILED_REQUESTS", "OllamaRequestsFailing", "sum_inference_failed[15m]) >= #"),
    ("FAILING", "OllamaRequestsFailing", "sum_inference[15m]) >= #"),
    ("FAILING_WINDOW", "OllamaRequestsFailing", "sum_inference_failed[#]"),
    ("FAILING_WINDOW", "OllamaRequestsFailing", "sum_inference[#]"),
    ("FAILING_WINDOW", "OllamaRequestsFailing", "in the last #"),
    # The exporter decides this one, and the alert only quotes it.
    ("STUCK_AFTER", "OllamaRunnerStuck", "no request for over #"),
]

# A product such as `64 * 2^20`, then its unit. Any other arithmetic is no match.
FIGURE = r"(\d[\d.^]*+(?: \* \d[\d.^]*+)*+)(%| minutes|[smhd]|)(?!\w| ?[-+*/] ?\d)"
SCALES = {"": 1, "%": 0.01, "s": 1, "m": 60, " minutes": 60, "h": 3600, "d": 86400}
SHIPPED = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


def rules(name):
    return [rule for rule in SHIPPED if name in (rule.get("alert"), rule.get("record"))]


def product(text):
    powers = (factor.partition("^") for factor in text.split(" * "))
    return math.prod(float(base) ** float(exponent or 1) for base, _, exponent in powers)


def figures(name, text):
    """What stands for # wherever the rules of this name have this text."""
    pattern = re.compile(FIGURE.join(map(re.escape, text.split("#"))))
    return [
        product(number) * SCALES[scale]
        for rule in rules(name)
        for part in (rule["expr"], *rule.get("annotations", {}).values())
        for number, scale in pattern.findall(" ".join(part.split()))
    ]


@pytest.mark.parametrize(("constant", "rule", "text"), ROWS, ids=[f"{row[0]}-{row[1]}" for row in ROWS])
def test_the_rule_has_the_exporters_value(constant, rule, text):
    found = figures(rule, text)
    assert found, f"{rule} does not say: {text}"
    assert found == pytest.approx([VALUES[constant]] * len(found), rel=1e-12)


def test_every_threshold_has_a_row():
    assert {constant for constant, _, _ in ROWS} == VALUES.keys()


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("OllamaQueueFull", routes.INFERENCE),
        ("instance:ollama_proxy_requests:sum_503", routes.INFERENCE),
        ("instance:ollama_api_requests:sum_inference", routes.INFERENCE),
        ("instance:ollama_api_requests:sum_inference_failed", routes.INFERENCE),
        ("model:ollama_proxy_context_fill_ratio:count_over_90", routes.GENERATING),
    ],
)
def test_the_rule_reads_the_exporters_routes(name, wanted):
    [rule] = rules(name)
    [matcher] = re.findall(r'(?:path|endpoint)=~"([^"]+)"', rule["expr"])
    paths = (*routes.INFERENCE, *routes.CATALOG, routes.PS, routes.SHOW, "/v1/models", routes.OTHER)
    assert {path for path in paths if re.fullmatch(matcher, path)} == set(wanted)
