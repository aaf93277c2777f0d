import time

from ollama_exporter.findings.timeline import timeline
from tests.support import lines
from tests.support.rig import Rig, saved

A = "a:latest"
T = int(time.time()) - 500_000


def load(name, when, context=4096):
    return [*lines.load(name, context, when=when), lines.go("template selection", f"model={name}", when=when)]


def systemd(message, when):
    return f"{when}.000000 host systemd[1]: {message}"


def kill(when, pid):
    report = [f"{when}.000000 host kernel: {line}" for line in lines.oom(pid)]
    return [*report, systemd("ollama.service: Failed with result 'oom-kill'.", when)]


def entries(rig, limit=100):
    return timeline(rig.tracker.snapshot(with_history=True), limit).entries


def outline(rig, limit=100):
    return [(entry.kind, entry.times) for entry in entries(rig, limit)]


def test_events_stand_in_order_between_starts_and_stops():
    rig = saved(
        lines.start(when=T),
        load(A, T + 10),
        lines.cut(4096, 9000, when=T + 20),
        kill(T + 30, 600),
        lines.start(when=T + 40),
        systemd("other.service: Failed with result 'oom-kill'.", T + 45),
        systemd("Stopping ollama.service - Ollama Service...", T + 50),
    )
    assert [(entry.time - T, entry.kind, entry.subject) for entry in entries(rig)] == [
        (0, "Started", "Ollama 0.32.5"),
        (10, "Loaded", A),
        (20, "Prompt cut", A),
        (30, "OOM kill", A),
        (30, "Stopped", "Ollama"),
        (40, "Started", "Ollama 0.32.5"),
        (50, "Stopped", "Ollama"),
    ]


def test_a_run_of_cuts_ends_at_a_pause_and_at_a_restart():
    cuts = [lines.cut(4096, 5000 + n, when=T + n) for n in (10, 20, 30, 5000, 5010)]
    rig = saved(
        lines.start(when=T),
        load(A, T),
        *cuts,
        lines.start(when=T + 5020),
        load(A, T + 5020),
        lines.cut(4096, 5000, when=T + 5030),
    )
    found = [entry for entry in entries(rig) if entry.kind == "Prompt cut"]
    assert [entry.times for entry in found] == [3, 2, 1]
    assert found[0].detail.startswith("3 times until ")
    assert "up to 5,030 tokens" in found[0].detail


def test_a_loop_of_kills_stands_once_and_its_end_stays_last():
    rounds = (
        [*lines.start(when=T + 100 * n), *load(A, T + 100 * n + 1), *kill(T + 100 * n + 20, 600 + n)]
        for n in range(40)
    )
    rig = saved(*rounds, lines.start(when=T + 4000))
    assert outline(rig) == [
        ("Started", 40),
        ("Loaded", 40),
        ("OOM kill", 40),
        ("Stopped", 40),
        ("Started", 1),
    ]


def test_it_is_bounded_and_keeps_an_old_kill():
    cuts = (lines.cut(4096, 5000, when=T + 4000 * n) for n in range(1, 51))
    found = entries(saved(lines.start(when=T), load(A, T), kill(T + 20, 600), *cuts), limit=6)
    assert [entry.kind for entry in found] == ["OOM kill", "Stopped", *["Prompt cut"] * 4]
    assert [entry.left_out for entry in found] == [2, 0, 46, 0, 0, 0]


def test_it_says_when_its_counts_are_short():
    def note(cuts):
        rig = saved(
            lines.start(when=T), load(A, T), *(lines.cut(4096, 5000, when=T + n) for n in range(cuts))
        )
        return timeline(rig.tracker.snapshot(with_history=True), 10).note

    assert (note(10), "Not every event before" in note(1001)) == ("", True)


def test_polls_show_an_outage_that_the_log_does_not():
    rig = Rig()
    rig.log(lines.start(when=T))
    for up in (True, False, False, True, False):
        rig.poll(up=up)
    rig.log(lines.start(when=time.time() + 0.002))
    time.sleep(0.01)
    rig.poll()
    assert [kind for kind, _ in outline(rig)] == ["Started", "Down", "Up", "Down", "Started"]


def test_weights_stand_in_for_a_name_in_a_cut_as_in_its_load():
    rig = saved(lines.start(when=T), lines.load(A, 4096, when=T), lines.cut(4096, 9000, when=T + 20))
    assert [entry.subject for entry in entries(rig)[1:]] == [lines.blob(A)[:19]] * 2
