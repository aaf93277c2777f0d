import json
import time

import pytest

from tests.support import lines
from tests.support.exporter import run
from tests.support.fake_ollama import fake_ollama

A = "a:latest"
NOW = int(time.time())
LOG = lines.text(
    lines.start(when=NOW - 30_000),
    lines.load(A, 4096, when=NOW - 30_000),
    lines.go("template selection", f"model={A}", when=NOW - 30_000),
    lines.cut(4096, 9000, when=NOW - 20_000),
    lines.oom(7, "chrome", 1000, "/user.slice"),
    lines.cut(4096, 7000, when=NOW - 10_000),
    lines.cut(4096, 5000, when=NOW - 5000),
    lines.access(when=NOW - 100),
)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("bounds", "loads", "kills", "cuts"),
    [
        (["--since", "-3h"], 0, 0, [7000, 5000]),
        (["--since", "3 hours ago", "--until", f"@{NOW - 6000}"], 0, 0, [7000]),
        (["--until=-3h"], 1, 1, [9000]),
        (["--since=-10min"], 0, 0, []),
    ],
)
def test_only_the_period_is_reported(tmp_path, live, bounds, loads, kills, cuts):
    (tmp_path / "log").write_text(LOG)
    with fake_ollama() as fake:
        fake.load(A, 4096)
        off = [f"--no-collector.{name}" for name in ("kernel", "processes", "memory")]
        source = ["--ollama.url", fake.url, *off, "--logs.file"] if live else []
        result = run("doctor", "--json", *bounds, *source, tmp_path / "log")
    report = json.loads(result.stdout)
    assert [cut["prompt_tokens"] for cut in report["truncations"]] == cuts
    assert (len(report["loads"]), len(report["oom_kills"])) == (loads, kills)
    assert [report["totals"][key] for key in ("loads", "oom_kills", "truncations")] == [
        loads,
        kills,
        len(cuts),
    ]
    truncated = [found for found in report["findings"] if found["name"] == "OllamaPromptTruncated"]
    # The load is before the period, and still names the model.
    assert [found["model"] for found in truncated] == [A] * bool(cuts)
    assert result.returncode == bool(cuts)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [(["--since=soon"], "write it like"), (["--since=today", "--until=yesterday"], "later than --until")],
)
def test_bad_bounds_get_one_line(bounds, message):
    result = run("doctor", "-", *bounds, input=LOG)
    assert (result.returncode, result.stderr.count("\n"), message in result.stderr) == (2, 1, True)
