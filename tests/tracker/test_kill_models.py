"""With two models loaded, the log alone names the model that a running exporter knows by its PID."""

import time

import pytest

from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records.logs import LogBatch, Origin
from ollama_exporter.records.units import GIB
from tests.support import lines
from tests.support.rig import Rig, runner, saved

A, B = "a:latest", "b:latest"
T = time.time() - 100
LOADS = [
    *lines.start(when=T),
    *lines.load(A, 4096, when=T + 1),
    lines.go("template selection", f"model={A}", when=T + 2),
    *lines.load(B, 131072, port=40002, when=T + 3),
    lines.go("template selection", f"model={B}", when=T + 4),
]
PIDS = {A: 32000, B: 310}  # They have wrapped around.


def report(pid, columns="  4096", with_table=True):
    tasks = [(500, 999, 50, "ollama"), (77, 0, 262144, "Web Content"), (78, 0, 9, "sshd")]
    tasks += [(own, 999, 75000, "llama-server") for own in PIDS.values()]
    table = [
        f"[{own:7}] {uid:5} {own:5} {500000:8} {pages:8} {columns} {0:8}          -250 {comm}"
        for own, uid, pages, comm in tasks
    ]
    first, *rest = lines.oom(pid, "llama-server")
    return [first, *table * with_table, *rest]


def killed_models(rig):
    tallies = rig.tracker.snapshot().tallies
    return [model for model, tally in tallies.items() if tally.last_kills]


@pytest.mark.parametrize("model", [A, B])
def test_running_restarted_and_saved_agree(model):
    running = Rig()
    running.log(LOADS)
    processes = [runner(A, 4096, PIDS[A]), runner(B, 131072, PIDS[B], port=40002)]
    running.poll({A: 4096, B: 131072}, processes)
    running.log(report(PIDS[model]))

    restarted = Rig()
    restarted.tracker.set_replaying("log", True)
    restarted.poll({}, [])
    kernel = LogBatch(False, entries=[(line, Origin.SYSTEM, T + 50) for line in report(PIDS[model])])
    restarted.tracker.consume("kernel", "kernel", Decoder(T).decode(kernel), False)
    restarted.log(LOADS, lines.start(when=T + 55), live=False)
    restarted.tracker.set_replaying("log", False)

    rigs = (running, restarted, saved(LOADS, report(PIDS[model])))
    assert [killed_models(rig) for rig in rigs] == [[model]] * 3


def test_without_a_table_the_size_or_the_next_load_tells():
    assert killed_models(saved(LOADS, lines.killed(1, "llama-server").replace("300000kB", "17000000kB"))) == [
        B
    ]
    dead = lines.go("llama-server process no longer running", 'string="signal: killed"', "WARN")
    assert killed_models(saved(LOADS, report(1, with_table=False))) == ["unknown"]
    assert killed_models(saved(LOADS, report(1, with_table=False), dead, lines.load(A, 4096))) == [A]


@pytest.mark.parametrize("columns", ["  4096", "   9   3", "   288    24     2  94208"])
def test_the_largest_other_holder_is_named(columns):
    rig = saved(LOADS, report(PIDS[A], columns))
    [kill] = rig.tracker.snapshot(with_history=True).history.kills
    assert kill.holder == (77, "Web Content", GIB)
    [finding] = rig.findings("OllamaOOMKilled")
    assert "Web Content" in finding.evidence
