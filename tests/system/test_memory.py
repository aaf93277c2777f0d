"""Real OOM kills and real swap."""

import itertools
import time

import pytest

from tests.packaging.package import NAME
from tests.support.programs import eventually
from tests.system.guest import MEMORY_MIB
from tests.system.service import (
    TOKENS_PER_MIB,
    clock,
    configure_ollama,
    create_model,
    doctor,
    firing,
    follow_prescription,
    generate,
    next_poll,
)

LIMITED = ("MemoryMax=300M",)
# Ollama counts free swap as available, so it accepts a context that the host cannot hold.
UNSWAPPABLE = ("MemorySwapMax=0",)


def kernel_kills(guest):
    return int(guest.run("sed -n 's/^oom_kill //p' /proc/vmstat"))


def get_killed(guest, model, cache_mib):
    before = kernel_kills(guest)
    assert not generate(guest, model, cache_mib)
    eventually(lambda: kernel_kills(guest) == before + 1)
    guest.wait_for_ollama()


def assert_stayed_responsive(prometheus):
    """These scrapes give up after a second. One with the default timeout would have waited for ten."""
    [series] = prometheus.query("up[1h]")
    answered = [at for at, up in series["values"] if up == "1"]
    moments = [series["values"][0][0], *answered, time.time()]
    assert max(later - earlier for earlier, later in itertools.pairwise(moments)) < 10


def assert_cured(guest, model, since, *findings):
    """The same request, changed only as the prescription says, is answered and leaves nothing wrong."""
    num_ctx = follow_prescription(guest, since, findings)
    again, before = clock(guest), kernel_kills(guest)
    assert generate(guest, model, num_ctx // TOKENS_PER_MIB)
    report = doctor(guest, again)
    assert [finding for finding in report["findings"] if finding["severity"] != "info"] == []
    assert [(each["model"], each["context"]) for each in report["models"]] == [(model, num_ctx)]
    assert kernel_kills(guest) == before


def kills_since(before, after):
    changes = {
        (s.labels["victim"], s.labels["killer"]): s.value - before.value("oom_kills_total", **s.labels)
        for s in after.select("oom_kills_total")
    }
    return {labels: change for labels, change in changes.items() if change}


@pytest.mark.parametrize(
    ("killer", "settings", "cache_mib"), [("cgroup", LIMITED, 384), ("kernel", UNSWAPPABLE, MEMORY_MIB + 256)]
)
def test_a_context_that_is_too_large_gives_one_kill_an_alert_and_a_cure(
    guest, prometheus, killer, settings, cache_mib
):
    model = create_model(guest, f"too-large-{killer}")
    configure_ollama(guest, *settings, swap=killer == "kernel")
    before, exporter = next_poll(guest), guest.show(NAME, "InvocationID")
    began = clock(guest)

    get_killed(guest, model, cache_mib)

    [alert] = firing(prometheus, "OllamaOOMKilled", model=model)
    assert alert["labels"]["killer"] == killer
    assert kills_since(before, next_poll(guest)) == {("ollama", killer): 1}
    assert guest.show(NAME, "InvocationID") == exporter
    assert_stayed_responsive(prometheus)
    assert_cured(guest, model, began, "OllamaOOMKilled")


def test_a_cache_in_swap_is_measured_alerted_and_cured(guest, prometheus):
    model = create_model(guest, "swapped")
    configure_ollama(guest, swap=True)
    began = clock(guest)
    assert generate(guest, model, MEMORY_MIB + 256)

    def swap_of(process):
        return int(guest.run(f"awk '/^VmSwap/ {{print $2}}' /proc/{process}/status")) * 1024

    def matches_proc():
        swapped = swap_of("$(pgrep -u ollama -f 'runner.*--model')")
        assert swapped > 256 * 2**20
        return guest.scrape().value("runner_swap_bytes", model=model) == swapped

    eventually(matches_proc, timeout=90)
    firing(prometheus, "OllamaRunnerSwapping", timeout=240, model=model)
    exporter = guest.show(NAME, "MainPID")
    assert swap_of(exporter) == 0
    assert int(guest.run(f"awk '/^VmLck/ {{print $2}}' /proc/{exporter}/status")) > 0
    assert_stayed_responsive(prometheus)
    assert_cured(guest, model, began, "OllamaRunnerSwapping", "OllamaRunnerThrashing")


def test_a_kill_while_the_exporter_is_stopped_is_alerted_and_never_counted_twice(guest, prometheus):
    seen, missed = create_model(guest, "seen"), create_model(guest, "missed")
    configure_ollama(guest, *LIMITED)
    guest.run(f"systemctl restart {NAME}")
    get_killed(guest, seen, 384)
    first = next_poll(guest)
    assert first.value("oom_kills_total") == 1

    guest.run(f"systemctl stop {NAME}")
    get_killed(guest, missed, 384)
    guest.run(f"systemctl start {NAME}")

    firing(prometheus, "OllamaOOMKilled", model=missed, killer="cgroup")
    second = next_poll(guest)
    assert second.value("oom_kills_total") == 0
    last = "oom_kill_last_timestamp_seconds"
    assert second.value(last, model=seen) == pytest.approx(first.value(last, model=seen), abs=1)
