"""What is prescribed for each kind of trouble, and what never is."""

import time

import pytest

from ollama_exporter.advice.prescribe import prescribe
from ollama_exporter.advice.reach import objection
from ollama_exporter.advice.settle import Tuning
from ollama_exporter.findings import diagnose
from ollama_exporter.records.prescription import (
    GpuHeadroom,
    LessContext,
    LessMemory,
    MoreContext,
    MoreSlots,
    OneContext,
    ServerVariable,
)
from ollama_exporter.records.units import GIB, MIB
from tests.advice.world import World
from tests.support import lines
from tests.support.rig import Rig, runner, saved

A, B = "a:latest", "b:latest"
CONTEXT, CACHE_TYPE, SLOTS = "OLLAMA_CONTEXT_LENGTH", "OLLAMA_KV_CACHE_TYPE", "OLLAMA_NUM_PARALLEL"


def with_spare(mib, *arguments, **options):
    """On a GPU that has this much free beside its reserve. A thousand tokens take about 128 MiB."""
    world = World(*arguments, memory=0, gpu=True, **options)
    return World(*arguments, memory=GIB + mib * MIB - world.free, gpu=True, **options)


def made(prescription):
    return {(place.value, model, name): value for place, model, name, value in prescription.settings}


def prescribed(world, *needs):
    return made(prescribe(world.snapshot(), needs))


def of(rig):
    return diagnose(rig.tracker.snapshot(with_history=True))


def named(name):
    return lines.go("template selection", f"model={name}")


@pytest.mark.parametrize(
    ("spare", "slots", "context", "tuning"),
    [
        (4000, 1, 16384, {}),
        (1000, 1, 11264, {}),
        (300, 1, 11264, {CACHE_TYPE: "q8_0"}),
        (50, 4, 16384, {SLOTS: 2, CACHE_TYPE: "q8_0"}),
    ],
)
def test_the_smallest_change_that_holds_the_traffic(spare, slots, context, tuning):
    found = prescribed(with_spare(spare, {A: None}, variables={SLOTS: slots}), MoreContext(A, 9000, 4096))
    assert 10240 <= found.pop(("modelfile", A, "num_ctx")) <= context
    assert found == {("server", None, name): value for name, value in tuning.items()}


def test_a_prompt_will_not_nearly_fill_its_new_context():
    assert prescribed(World({A: None}), MoreContext(A, 8000, 4096)) == {("modelfile", A, "num_ctx"): 16384}


def test_when_nothing_holds_it_the_largest_is_offered_with_the_shortfall():
    need = MoreContext(A, 60000, 4096)
    prescription = prescribe(with_spare(600, {A: None}).snapshot(), [need])
    assert made(prescription) == {("modelfile", A, "num_ctx"): 8192}
    assert (
        "does not fit on the GPU, by 7.3 GiB; the largest context that does is 8,192" in prescription.notes[0]
    )


def test_two_models_are_not_given_the_same_spare_memory():
    found = prescribed(
        with_spare(1700, {A: None, B: None}), MoreContext(A, 8000, 4096), MoreContext(B, 8000, 4096)
    )
    assert sorted(found.values()) == [9216, 11264]


def test_a_model_that_could_shrink_makes_room_for_one_that_must_grow():
    world, grow = with_spare(0, {A: None, B: 65536}), MoreContext(A, 9000, 4096)
    assert ("modelfile", B, "num_ctx") not in prescribed(world, grow)
    assert prescribed(world, grow, LessContext(B, 6000, 65536)) == {
        ("modelfile", A, "num_ctx"): 16384,
        ("modelfile", B, "num_ctx"): 8192,
    }


def test_a_clients_context_is_changed_in_the_client():
    need = LessMemory(A, 32768, on_gpu=True)
    prescription = prescribe(with_spare(-900, {A: None}, clients={A: 32768}).snapshot(), [need])
    size = made(prescription)["client", A, "num_ctx"]
    assert 4096 < size < 32768
    assert prescription.changes[need].commands == f'"options": {{"num_ctx": {size}}}'
    # Or the client's new value would be an override in its turn.
    assert made(prescription)["modelfile", A, "num_ctx"] == size


def test_a_client_that_asks_for_less_does_not_lower_the_model():
    assert prescribed(World({A: 8192}, clients={A: 2048}), OneContext(A, 2048)) == {
        ("client", A, "num_ctx"): 8192
    }


def test_a_variable_that_was_set_for_the_only_model_is_the_one_to_change():
    alone, pair = (
        World({A: None}, variables={CONTEXT: 8192}),
        World({A: None, B: None}, variables={CONTEXT: 8192}),
    )
    assert prescribed(alone, MoreContext(A, 9000, 8192)) == {("server", None, CONTEXT): 16384}
    assert prescribed(pair, MoreContext(A, 9000, 8192)) == {("modelfile", A, "num_ctx"): 16384}


def test_the_servers_context_must_fit_every_model_that_follows_it():
    need = MoreContext(None, 7000, 4096)
    assert prescribed(with_spare(1100, {A: None, B: None}), need) == {("server", None, CONTEXT): 8192}
    assert ("server", None, CACHE_TYPE) in prescribed(with_spare(600, {A: None, B: None}), need)


def test_plan_offers_a_context_for_the_server_only_if_it_suits_the_other_models():
    def against(world, context):
        return objection(world.snapshot(), A, context, Tuning())

    assert against(with_spare(1100, {A: None, B: 4096}), 12288) is None
    assert "would reach b:latest too, and not fit" in against(with_spare(1100, {A: None, B: None}), 12288)
    assert "would lower the context of b:latest" in against(World({A: None, B: None}), 2048)


def test_slots_are_added_only_where_they_fit():
    assert prescribed(with_spare(600, {A: None}), MoreSlots()) == {("server", None, SLOTS): 2}
    assert not prescribed(with_spare(300, {A: None}), MoreSlots())


def test_memory_that_ran_out_in_a_request_is_freed_although_the_load_fits():
    assert prescribed(with_spare(500, {A: 8192}), GpuHeadroom(A, 8192)) == {("modelfile", A, "num_ctx"): 4096}


def test_nothing_is_lowered_once_there_is_room_again():
    need = LessMemory(A, 8192)
    prescription = prescribe(World({A: 8192}).snapshot(), [need])
    assert not prescription.actions
    assert "room for it at 8,192 now" in prescription.changes[need].advice


def test_no_context_is_offered_when_the_weights_alone_do_not_fit():
    need = LessMemory(A, 8192, on_gpu=True)
    prescription = prescribe(with_spare(-2000, {A: 8192}).snapshot(), [need])
    assert not prescription.actions
    assert prescription.changes[need].advice.startswith("No context fits")


def test_a_longer_keep_alive_is_not_shortened():
    need = ServerVariable("Keep it longer:", "OLLAMA_KEEP_ALIVE", "1h")
    assert prescribed(World({A: None}, variables={"OLLAMA_KEEP_ALIVE": "5m0s"}), need)
    assert not prescribed(World({A: None}, variables={"OLLAMA_KEEP_ALIVE": "24h0m0s"}), need)


def test_cuts_of_several_lengths_set_the_server_once():
    loads = lines.load("a", 4096), lines.load("b", 4096, port=40002)
    findings, prescription = of(saved(lines.start(), *loads, lines.cut(4096, 9000), lines.prompt(4096, 4000)))
    assert len(findings) == 2
    assert made(prescription) == {("server", None, CONTEXT): 16384}
    assert all(f"{CONTEXT}=16384" in finding.fix for finding in findings)
    assert set(prescription.actions[0].cures) == {"OllamaPromptTruncated", "OllamaContextNearlyFull"}


def test_an_unattributed_cut_at_a_small_context_leaves_the_server_alone():
    [finding], prescription = of(saved(lines.start(**{CONTEXT: 8192}), lines.cut(500, 700)))
    assert made(prescription) == {("client", None, "num_ctx"): 1024}
    assert "not known which" in finding.fix


def test_a_version_without_the_variable_is_not_told_to_set_it():
    cut = lines.go("truncating input prompt", "limit=4096 prompt=6000 keep=4 new=4096", "WARN")
    assert made(of(saved(lines.start("0.5.13"), cut)).prescription) == {("server", None, CONTEXT): 8192}
    assert made(of(saved(lines.start("0.5.12"), cut)).prescription) == {("client", None, "num_ctx"): 8192}


def test_a_restart_with_the_advice_in_a_saved_log_is_not_advised_again():
    then = time.time() - 600
    before = (
        lines.start(when=then),
        lines.load("a", 4096, when=then + 1),
        lines.cut(4096, 9000, when=then + 2),
    )
    assert of(saved(*before, lines.start())).prescription.actions
    assert not of(saved(*before, lines.start(**{CONTEXT: 16384}))).prescription.actions


@pytest.mark.parametrize(("held_kib", "offered"), [(7_000_000, True), (300_000, False)])
def test_a_reload_storm_does_not_settle_on_a_context_that_was_killed(held_kib, offered):
    loads = [[*lines.load(A, context), named(A)] for context in (4096, 23552, 4096, 23552, 4096, 16384)]
    kill = [
        line.replace("anon-rss:300000", f"anon-rss:{held_kib}") for line in lines.oom(600, "llama-server")
    ]
    findings, prescription = of(saved(lines.start(), *loads, kill))
    assert {finding.name for finding in findings} == {"OllamaOOMKilled", "OllamaModelReloading"}
    sizes = set(made(prescription).values())
    assert len(sizes) == offered and all(4096 <= size < 16384 for size in sizes)


def test_a_context_that_ollama_fell_back_to_is_kept_so_that_no_load_fails_first():
    failed = lines.go("Load failed", 'error="cudaMalloc failed: out of memory"')
    fields = "old_num_ctx=131072 effective_num_ctx=131072 new_num_ctx=32768"
    reduced = lines.go(
        "llama-server load failed; reducing automatic context and retrying once", fields, "WARN"
    )
    first, second = lines.loading(A, 131072, device="CUDA0"), lines.load(A, 32768, device="CUDA0")
    start = [line.replace("num_ctx=4096", "num_ctx=131072") for line in lines.start(gpu=True)]
    prescription = of(saved(start, first, failed, reduced, second, named(A))).prescription
    assert made(prescription) == {("modelfile", A, "num_ctx"): 32768}


def test_a_name_with_a_larger_context_of_its_own_keeps_it():
    rig = Rig()
    rig.log(lines.start(), lines.load(A, 4096), lines.cut(4096, 6000))
    for name, num_ctx in ((A, None), ("bot:latest", None), ("long:latest", 32768)):
        rig.install(name, weights=A, num_ctx=num_ctx)
    rig.poll({A: 4096})
    assert made(of(rig).prescription) == {("modelfile", name, "num_ctx"): 8192 for name in (A, "bot:latest")}


def test_no_more_context_for_a_model_that_swapped_just_before_ollama_went_down():
    rig = Rig()
    rig.memory = rig.memory._replace(limit=16 * GIB, available=GIB // 4)
    rig.log(lines.start(), lines.load(A, 32768))
    rig.poll({A: 32768}, [runner(A, 32768, swap=3 * GIB)])
    rig.log(lines.cut(32768, 50_000), lines.prompt(32768, 16386, 0), lines.access())
    rig.poll(up=False, runners=[], later=5)
    [cut] = rig.findings("OllamaPromptTruncated")
    assert cut.fix == "To hold it, send less, free memory or change model."


def after_requests(world, tokens):
    rig, context = world.rig(), world.context(A)
    rig.log(lines.load(A, context, device="CUDA0"), named(A), lines.prompt(context, tokens), lines.access())
    return rig.tracker.snapshot(with_history=True)


def test_a_spill_is_not_cured_by_cutting_the_traffic():
    need, world = LessMemory(A, 32768, on_gpu=True), with_spare(-2500, {A: 32768})
    assert made(prescribe(after_requests(world, 9000), [need])) == {("modelfile", A, "num_ctx"): 12288}
    prescription = prescribe(after_requests(world, 28000), [need])
    assert not prescription.actions
    advice = prescription.changes[need].advice
    assert "need 31,744, which does not fit on the GPU, by 2.3 GiB" in advice
    assert "that does is 12,288, and would cut them" in advice


def test_a_context_that_has_to_go_below_the_traffic_says_so():
    need = GpuHeadroom(A, 32768)
    prescription = prescribe(after_requests(with_spare(-2500, {A: 32768}), 28000), [need])
    assert made(prescription) == {("modelfile", A, "num_ctx"): 12288}
    assert "will cut its longest requests. They need 31,744" in prescription.changes[need].advice
    assert prescription.notes == ("The traffic of a:latest needs 31,744, so 12,288 will cut some of it.",)


def test_a_small_context_is_not_halved_for_memory_that_ran_out_in_a_request():
    assert not prescribed(with_spare(500, {A: 4096}), GpuHeadroom(A, 4096))


def test_a_load_that_was_refused_at_an_unknown_context_lowers_none():
    error = "model requires more system memory (64.0 GiB) than is available (20.9 GiB)"
    refused = lines.go("NewLlamaServer failed", f'model=/blobs/{lines.blob("a")} error="{error}"')
    [finding], prescription = of(saved(lines.start("0.9.6", **{CONTEXT: 8192}), refused))
    assert not prescription.actions
    assert "ollama-exporter plan" in finding.fix


def test_one_huge_prompt_does_not_raise_a_context_that_nothing_bounds_without_limit():
    prescription = of(saved(lines.start(), lines.cut(4096, 600_000))).prescription
    assert made(prescription) == {("server", None, CONTEXT): 65536}
    assert "needs 667,648, but nothing shows" in prescription.notes[0]


def test_the_servers_context_is_not_raised_past_what_its_models_were_trained_for():
    found = prescribed(World({A: None, B: None}), MoreContext(None, 600_000, 4096))
    assert found == {("server", None, CONTEXT): 131072}


def test_slots_that_were_not_seen_are_not_set_to_what_could_be_fewer():
    [finding], prescription = of(saved([lines.access(code=503, took="1ms")] * 5))
    assert not prescription.actions
    assert SLOTS in finding.fix


def test_text_of_unknown_length_is_not_promised_to_be_held():
    known, unknown = MoreContext(A, 5000, 4096), MoreContext(A, 4096, 4096)
    changes = prescribe(World({A: None}).snapshot(), [known, unknown]).changes
    assert "8,192 would hold it" in changes[known].outcome
    assert "8,192 may hold it" in changes[unknown].outcome
