"""What /proc and /api/ps add where the log cannot tell two runners apart."""

import time

import pytest

from ollama_exporter.tracker.requests import counts
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.rig import Rig, runner

A, B = "a:latest", "b:latest"


class TwoModels(Rig):
    """Both were loaded before the log begins."""

    def __init__(self):
        super().__init__()
        self.cpu = {A: 1.0, B: 1.0}
        self.look()
        self.look()

    def look(self, *busy):
        for name in busy:
            self.cpu[name] += 1
        processes = [
            runner(name, 4096, 600 + n, 40000 + n, cpu_seconds=cpu)
            for n, (name, cpu) in enumerate(self.cpu.items())
        ]
        self.poll({A: 4096, B: 4096}, processes)

    def by_model(self, metric):
        return [self.value(metric, model=model) for model in (A, B, "unknown")]


def test_a_cut_goes_to_the_one_runner_that_is_at_work():
    rig = TwoModels()
    rig.log(lines.cut(4096, 9000, when=time.time() + 0.002))
    assert rig.tracker.is_unsettled()
    rig.look(B)
    rig.look(B)
    assert (rig.by_model("prompt_truncations_total"), rig.tracker.is_unsettled()) == ([0, 1, 0], False)


def test_a_cut_while_both_are_at_work_is_unknown():
    rig = TwoModels()
    rig.log(lines.cut(4096, 9000, when=time.time() + 0.002), lines.access(), lines.access())
    for busy in ((A, B), (A, B), ()):
        rig.look(*busy)
    assert (rig.by_model("prompt_truncations_total"), rig.tracker.is_unsettled()) == ([0, 0, 1], False)


def test_a_line_from_before_the_first_poll_is_not_judged_by_what_came_later():
    rig = TwoModels()
    rig.log(lines.cut(4096, 9000, when=time.time() - 30))
    rig.look(B)
    rig.look(B)
    assert rig.by_model("prompt_truncations_total") == [0, 0, 1]


def test_after_a_late_start_one_poll_names_a_trail_and_the_log_does_the_rest(monkeypatch):
    monkeypatch.setattr(counts, "_LOG_DELAY", 0)
    rig = TwoModels()
    rig.log(lines.prompt(4096, 100, task=700))
    rig.look(A)
    rig.look(A)
    rig.log(
        lines.prompt(4096, 200, task=9000),
        lines.prompt(4096, 10, task=709),
        lines.prompt(4096, 20, task=9009),
    )
    assert rig.by_model("prompt_tokens_total") == [110, 220, 0]


@pytest.mark.parametrize("collector", ["--collector.processes", "--no-collector.processes"])
def test_five_cuts_on_real_ollama_with_two_models_at_one_context(ollama, tmp_path, collector):
    for name, geometry in ((A, "tinyllama-1.1b"), (B, "qwen2.5-0.5b")):
        ollama.create(name, geometry, parameters={"num_ctx": 256})
        ollama.generate(name)
    with exporter(tmp_path, "--ollama.url", ollama.url, "--logs.file", ollama.log, collector) as daemon:
        daemon.wait_for("model_loaded", 2)
        for count, name in enumerate((A, B, B, A, B), 1):
            ollama.generate(name, f"{count}" + "x" * 600)
            daemon.wait_for("prompt_truncations_total", count)
        scrape = daemon.scrape()
    assert [scrape.value("prompt_truncations_total", model=model) for model in (A, B, "unknown")] == [2, 3, 0]
