"""The query for the context that holds 99% of requests, on promtool."""

import subprocess

import pytest
import yaml

from dashboards.generator.promql import needed_context
from tests.support.programs import ROOT, require

QUERY = needed_context(0.99, "model", "7d")


def test_the_manual_gives_the_dashboards_query():
    assert QUERY in " ".join((ROOT / "docs/dashboards.md").read_text().split()).replace("( ", "(")


@pytest.mark.parametrize(
    ("requests", "needed"),
    [
        ({100: 50}, 256),
        ({4096: 50}, 4096),
        ({300: 995, 60_000: 5}, 512),
        # The 99th percentile is 8000, and histogram_quantile() alone says about 4468.
        ({300: 989, 8000: 11}, 8192),
        # Chats that lost history at 4096 count as one token more.
        ({3000: 90, 4097: 10}, 8192),
        ({}, None),
    ],
    ids=str,
)
def test_it_gives_a_context_to_set(tmp_path, requests, needed):
    series = [
        {
            "series": f'ollama_request_context_tokens_bucket{{model="a", le="{bound}"}}',
            "values": f"0x5 {sum(n for tokens, n in requests.items() if tokens <= float(bound))}x5",
        }
        for bound in (*(2.0**power for power in range(8, 21)), "+Inf")
    ]
    samples = [{"labels": '{model="a"}', "value": needed}] if needed else []
    check = {"expr": QUERY, "eval_time": "10m", "exp_samples": samples}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"tests": [case]}))
    subprocess.run(
        [require("promtool", "apt-get install prometheus"), "test", "rules", tmp_path / "case.yml"],
        check=True,
    )
