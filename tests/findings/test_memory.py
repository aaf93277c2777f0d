"""Findings about memory fire with their facts, and stay silent just short of their conditions."""

import pytest

from ollama_exporter.records.units import GIB, MIB
from tests.support import lines
from tests.support.rig import Rig, runner, saved

MODEL, OTHER = "a:latest", "b:latest"


def test_a_kill_outside_ollama():
    ours = saved(lines.start(), lines.load(MODEL, 4096), lines.oom(600))
    assert ours.findings("OllamaOOMKilled") and not ours.findings("OllamaNeighbourKilled")

    java = lines.oom(700, "java", uid=1000, cgroup="/system.slice/search.service")
    postgres = lines.oom(701, "postgres", uid=105, cgroup="/system.slice/postgresql.service")
    theirs = saved(lines.start(), lines.load(MODEL, 4096), java, postgres)
    assert not theirs.findings("OllamaOOMKilled")
    [finding] = theirs.findings("OllamaNeighbourKilled")
    assert (finding.severity, finding.model) == ("info", None)
    assert "2 processes" in finding.evidence and "postgres" in finding.evidence


@pytest.mark.parametrize(("by_cgroup", "whose"), [(False, "host"), (True, "cgroup")])
def test_less_than_a_gibibyte_left(by_cgroup, whose):
    def left_with(available):
        rig = Rig()
        rig.memory = rig.memory._replace(limit=16 * GIB, available=available, limited_by_cgroup=by_cgroup)
        runners = [runner(MODEL, 4096), runner(OTHER, 4096, pid=601, port=40002, anonymous=9 * GIB)]
        rig.poll({MODEL: 4096, OTHER: 4096}, runners)
        return rig.findings("OllamaMemoryLow")

    assert not left_with(GIB)
    assert left_with(GIB - 1)
    [finding] = left_with(300 * MIB)
    assert (finding.severity, finding.model) == ("warning", None)
    for fact in ("300 MiB", "16 GiB", whose, OTHER, "9 GiB"):
        assert fact in finding.evidence


def misleading(reported_mib, weights_mib=5632):
    """The findings for a model with 512 MiB of cache in the log."""
    rig = Rig()
    rig.log(lines.start(), [line.replace("4600.00", f"{weights_mib}.00") for line in lines.load(MODEL, 4096)])
    rig.poll({MODEL: 4096}, size=reported_mib * MIB)
    return rig.findings("OllamaReportedSizeMisleading")


@pytest.mark.parametrize(("within", "beyond", "shown"), [(9216, 9217, "9 GiB"), (4096, 4095, "4 GiB")])
def test_a_listed_size_that_is_off_by_more_than_half(within, beyond, shown):
    assert not misleading(within)
    [finding] = misleading(beyond)
    assert (finding.severity, finding.model) == ("info", MODEL)
    assert shown in finding.evidence and "6 GiB" in finding.evidence


def test_a_small_model_must_also_be_off_by_more_than_a_gibibyte():
    assert not misleading(2048, weights_mib=512)
    assert misleading(2049, weights_mib=512)


def test_a_small_container_is_not_low_on_memory_while_idle():
    rig = Rig()
    rig.memory = rig.memory._replace(limit=600 * MIB, available=550 * MIB, limited_by_cgroup=True)
    rig.poll({}, [])
    assert not rig.findings("OllamaMemoryLow")


def test_a_kill_names_the_checkpoints_that_filled_memory():
    made = (
        "slot create_check: id  0 | task 1 | created context checkpoint {} of 32 (pos_min = 0, pos_max = 9,"
    )
    checkpoints = [f"{made.format(n)} n_tokens = 10, size = 50.000 MiB)" for n in (1, 2, 3)]
    began, *rest = lines.prompt(4096, 100)
    rig = saved(
        lines.start(), lines.load(MODEL, 4096), began, checkpoints, rest, lines.oom(600, "llama-server")
    )
    [finding] = rig.findings("OllamaOOMKilled")
    assert "context checkpoints held 150 MiB" in finding.evidence
    assert "LLAMA_ARG_CTX_CHECKPOINTS=2" in finding.fix and "num_ctx" not in finding.fix
