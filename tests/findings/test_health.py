"""Findings about health fire with their facts, and stay silent just short of their conditions."""

import time

import pytest

from ollama_exporter.records.units import GIB
from tests.support import lines
from tests.support.rig import Rig, runner, saved

MODEL, OTHER = "a:latest", "b:latest"


def test_a_listed_model_whose_runner_has_gone():
    rig, loaded = Rig(), {MODEL: 4096, OTHER: 4096}
    first, second = runner(MODEL, 4096), runner(OTHER, 4096, pid=601, port=40002)
    rig.log(lines.start(), lines.load(MODEL, 4096), lines.load(OTHER, 4096, port=40002))
    rig.poll(loaded, [first, second])
    assert not rig.findings("OllamaRunnerDead")

    rig.poll(loaded, [second], later=15)
    [finding] = rig.findings("OllamaRunnerDead")
    assert (finding.severity, finding.model) == ("warning", MODEL)
    assert MODEL in finding.evidence and OTHER not in finding.evidence

    rig.poll({OTHER: 4096}, [second], later=30)
    assert not rig.findings("OllamaRunnerDead")


def test_a_runner_that_cannot_be_seen_is_not_dead():
    rig = Rig()
    rig.log(lines.start(), lines.load(MODEL, 4096))
    rig.poll({MODEL: 4096}, runners=None)
    assert not rig.findings("OllamaRunnerDead")


def test_a_runner_that_outlasts_its_model():
    rig, process = Rig(), runner(MODEL, 4096, pid=612, anonymous=2 * GIB, swap=GIB)
    rig.log(lines.start(), lines.load(MODEL, 4096))
    rig.poll({MODEL: 4096}, [process])
    rig.poll({}, [process], later=15)
    assert not rig.findings("OllamaRunnerOrphaned")  # It may be unloading.

    rig.poll({}, [process], later=30)
    [finding] = rig.findings("OllamaRunnerOrphaned")
    assert (finding.severity, finding.model) == ("warning", None)
    assert "612" in finding.evidence and "3 GiB" in finding.evidence


def test_a_runner_that_is_still_loading_is_no_orphan():
    rig = Rig()
    rig.log(lines.start(), lines.loading(MODEL, 4096))
    for later in (0, 60, 120):
        rig.poll({}, [runner(MODEL, 4096, age=5.0 + later)], later=later)
    assert not rig.findings("OllamaRunnerOrphaned")


def test_requests_that_are_turned_away():
    others = [lines.access(), lines.access(code=500), lines.access("/api/pull", 503)]
    assert not saved(lines.start(), others).findings("OllamaQueueFull")

    refused = [lines.access(code=503, took="2ms"), lines.access("/v1/chat/completions", 503, "2ms")]
    [finding] = saved(lines.start(), others, refused).findings("OllamaQueueFull")
    assert (finding.severity, finding.model) == ("warning", None)
    assert "2 requests" in finding.evidence and "503" in finding.evidence


@pytest.mark.parametrize(("minutes_ago", "count"), [(59, 1), (63, 0)])
def test_on_a_live_server_a_full_queue_is_reported_for_an_hour(minutes_ago, count):
    rig = Rig()
    rig.log(lines.access(code=503, when=time.time() - 60 * minutes_ago), live=False)
    rig.poll()
    assert len(rig.findings("OllamaQueueFull")) == count


@pytest.mark.parametrize(
    ("code", "took", "shown"), [(500, "30.002s", "30 s"), (499, "2m0s", "2 min"), (500, "4m59s", "5 min")]
)
def test_a_request_that_fails_after_a_round_time(code, took, shown):
    [finding] = saved(lines.start(), lines.access(code=code, took=took)).findings("OllamaClientTimeout")
    assert (finding.severity, finding.model) == ("info", None)
    assert "1 request " in finding.evidence and shown in finding.evidence


@pytest.mark.parametrize(
    ("path", "code", "took"),
    [
        ("/api/chat", 500, "28.9s"),
        ("/api/chat", 500, "30.4s"),
        ("/api/chat", 500, "2ms"),
        ("/api/chat", 200, "30.002s"),
        ("/api/pull", 500, "30.002s"),
    ],
)
def test_other_requests_are_no_timeout(path, code, took):
    assert not saved(lines.start(), lines.access(path, code, took)).findings("OllamaClientTimeout")
