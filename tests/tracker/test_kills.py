import time

import pytest

from tests.support import lines
from tests.support.lines import OOM_NOTICE, go, killed, oom
from tests.support.rig import Rig, runner, saved

A, B = "a:latest", "b:latest"
POD = "/kubepods.slice/pod1.slice/cri-containerd-{}.scope"


def kills(rig):
    return {
        (s.labels["victim"], s.labels["killer"]): s.value
        for s in rig.scrape().select("oom_kills_total")
        if s.value
    }


def blamed(rig):
    return [sample.labels["model"] for sample in rig.scrape().select("oom_kill_last_timestamp_seconds")]


def watching(**server):
    rig = Rig()
    rig.server = rig.server._replace(**server)
    rig.install(A)
    rig.install(B)
    rig.poll(runners=[])
    return rig


def test_the_pid_names_the_model():
    rig = watching()
    rig.poll({A: 4096, B: 4096}, [runner(A, 4096, pid=600), runner(B, 4096, pid=601)])
    rig.log(oom(601, "llama-server"))
    assert (kills(rig), blamed(rig)) == ({("ollama", "cgroup"): 1}, [B])


@pytest.mark.parametrize("ollama_says_so_first", [False, True])
def test_a_runner_that_died_before_any_poll(ollama_says_so_first):
    rig = watching()
    rig.poll({A: 4096}, [runner(A, 4096)])
    ending = [oom(700, "llama-server"), go("Load failed", 'error="signal: killed"')]
    rig.log(lines.loading(B, 65536), *(reversed(ending) if ollama_says_so_first else ending))
    rig.poll({A: 4096}, [runner(A, 4096)])
    assert blamed(rig) == [B]
    assert (
        rig.value("model_load_failures_total") == rig.value("model_load_failures_total", reason="killed") == 1
    )


def test_the_name_waits_while_ollama_restarts():
    rig = watching()
    rig.log(lines.loading(B, 65536), oom(700, "llama-server"))
    rig.poll(up=False)
    assert (kills(rig), blamed(rig)) == ({("ollama", "cgroup"): 1}, [])
    rig.poll()
    assert blamed(rig) == [B]


def test_a_load_that_survives_was_not_the_victim():
    *loading, finished = lines.load(B, 8192)
    rig = saved(lines.load(A, 4096), loading, oom(700), finished)
    assert blamed(rig) == [lines.blob(A)]
    assert rig.value("model_load_failures_total") == 0


@pytest.mark.parametrize(
    "report",
    [
        oom(700, "llama-server", 1000, "/system.slice/llama-chat.service"),
        oom(700, "llama-server", 999, "/system.slice/llama-chat.service"),
        oom(700, "ollama", 999, "/system.slice/ollama-second.service"),
        [killed(700, "llama-server", 1000)],
        [killed(600, "python3", 999)],
    ],
)
def test_a_foreign_process_is_not_ollamas(report):
    rig = watching()
    rig.log(report)
    assert (kills(rig), blamed(rig)) == ({("other", "cgroup"): 1}, [])


def test_a_rate_limited_report_falls_back_to_name_and_user():
    rig = watching()
    rig.log(killed(700, "llama-server", 999, "Out of memory"))
    assert kills(rig) == {("ollama", "kernel"): 1}


def test_the_user_that_private_users_shows_proves_nothing():
    rig = watching(uid=65534)
    rig.log(oom(700), killed(701))
    assert kills(rig) == {("ollama", "cgroup"): 2}


def test_containers_are_told_apart_across_cgroup_namespaces():
    rig = watching(uid=0, cgroup="/../cri-containerd-aaa.scope")
    rig.log(
        oom(90001, "llama-server", 0, POD.format("aaa")), oom(90002, "llama-server", 0, POD.format("bbb"))
    )
    assert kills(rig) == {("ollama", "cgroup"): 1, ("other", "cgroup"): 1}


def test_a_group_kill_names_its_first_victim_twice():
    doomed = f"Tasks in {POD.format('a')} are going to be killed due to memory.oom.group set"
    first = oom(20, "llama-server", 0, POD.format("a"))
    for again in (20, 24):
        rig = saved(first, doomed, killed(10, uid=0, virtual=1), killed(again, "llama-server", 0))
        assert [kill.pid for kill in rig.tracker.snapshot(with_history=True).history.kills] == [20, 10]


def test_an_old_kernel_names_a_candidate_before_the_victim():
    rig = saved(
        "Memory cgroup out of memory: Kill process 10 (ollama) score 900 or sacrifice child",
        "Killed process 20 (ollama_llama_se), UID 0, total-vm:100kB, anon-rss:50kB, file-rss:0kB",
    )
    assert [
        (kill.ours, kill.killer, kill.pid) for kill in rig.tracker.snapshot(with_history=True).history.kills
    ] == [(True, "cgroup", 20)]


def test_earlyoom_escalating_is_one_kill():
    rig = watching()
    rig.log(
        f'sending SIG{name} to process 7 uid 999 "llama-server": badness 1, VmRSS 7 MiB'
        for name in ("TERM", "KILL")
    )
    assert kills(rig) == {("ollama", "earlyoom"): 1}


def test_systemds_notice_alone_is_a_kill_once_no_report_has_followed():
    rig = watching()
    rig.log(OOM_NOTICE, OOM_NOTICE.replace("ollama.service", "system.slice"))
    assert kills(rig) == {}
    assert rig.tracker.is_unsettled()
    rig.poll(later=3)
    assert kills(rig) == {("ollama", "kernel"): 1}


@pytest.mark.parametrize("order", [(oom(7), OOM_NOTICE), (OOM_NOTICE, oom(7))])
def test_a_notice_and_its_report_are_one_kill(order):
    rig = watching()
    rig.log(*order)
    rig.poll(later=3)
    assert kills(rig) == {("ollama", "cgroup"): 1}


def test_a_kill_in_two_logs_is_one_kill():
    rig = watching()
    rig.log(oom(7), name="syslog")
    rig.log(oom(7), name="kmsg")
    assert kills(rig) == {("ollama", "cgroup"): 1}


def test_a_pid_killed_again_after_a_reboot_is_another_kill():
    rig = saved([f"2027-01-0{day}T10:00:00Z box kernel: {line}" for day in (1, 2) for line in oom(7)])
    assert kills(rig) == {("ollama", "cgroup"): 2}


def test_an_old_kill_is_not_blamed_on_a_later_load():
    rig, now = watching(), time.time()
    rig.log(lines.load(A, 4096, when=now - 10), live=False)
    rig.log([f"{now - 3600:.6f} box kernel: {line}" for line in oom(7)], live=False, name="kmsg")
    assert (kills(rig), blamed(rig)) == ({}, ["unknown"])


@pytest.mark.parametrize(("dated", "model"), [(True, lines.blob(B)), (False, None)])
def test_a_kill_in_a_log_of_its_own_goes_to_what_was_loaded_then(dated, model):
    rig, then = Rig(saved_log=True), 1.7e9
    rig.log(lines.load(B, 8192, when=then), lines.start(when=then + 60), lines.load(A, 4096, when=then + 70))
    prefix = f"{then + 50:.6f} box kernel: " if dated else "[  50.000000] "
    rig.log([prefix + line for line in oom(7)], name="dmesg")
    assert [finding.model for finding in rig.findings("OllamaOOMKilled")] == [model]


FAILED = "ollama.service: Failed with result 'oom-kill'."


@pytest.mark.parametrize(
    ("log", "killer"),
    [
        (["ollama.service: The kernel OOM killer killed some processes in this unit.", FAILED], "kernel"),
        (["Marked /system.slice/ollama.service for killing due to memory pressure for /", FAILED], "oomd"),
        ([FAILED], "kernel"),
        ([*oom(7), FAILED], "cgroup"),
    ],
)
def test_systemds_other_wordings(log, killer):
    assert kills(saved(log)) == {("ollama", killer): 1}
    assert kills(
        saved(log, lines.start(), [line.replace("=7,", "=8,").replace(" 7 ", " 8 ") for line in log])
    ) == {("ollama", killer): 2}


def test_a_front_ends_unit_is_not_ollamas():
    report = oom(7, "python3", cgroup="/system.slice/ollama-webui.service")
    assert kills(saved(report, OOM_NOTICE.replace("ollama", "ollama-webui"))) == {("other", "cgroup"): 1}
