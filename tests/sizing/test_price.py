"""What goes into a total, and on which device."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.events.startup import DeviceFound, ServerSettings
from ollama_exporter.records.price import Room, Setup
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.settings import Requested
from ollama_exporter.records.snapshot import Server
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.price import changed, largest_fit, price, setup_for
from tests.sizing.loads import MODELS, SHOW, metadata

THINNING, CURRENT = (0, 33, 0), (0, 40, 16)
GEMMA_27B = read_model(
    metadata(
        "gemma3",
        block_count=62,
        embedding_length=64,
        feed_forward_length=32,
        attention__head_count=16,
        attention__head_count_kv=16,
        attention__key_length=128,
        attention__value_length=128,
        attention__sliding_window=1024,
    )
)


def setup(model, version=THINNING, weights=4 * GIB, **settings):
    return Setup(model, version, Requested(**settings), weights)


def test_the_total_covers_what_gemma_3_27b_took_after_four_turns():
    priced = price(setup(GEMMA_27B, weights=63 * MIB), 2048)
    assert priced.checkpoints == 3 * 416 * MIB
    assert 1937 * MIB <= priced.total <= (1.25 * 1937 + 200) * MIB


@pytest.mark.parametrize(
    ("version", "settings", "context", "count"),
    [
        (THINNING, {}, 32768, 6),
        (THINNING, {"parallel": 2}, 8192, 6),
        (THINNING, {"checkpoints": 1}, 8192, 1),
        (THINNING, {"checkpoints": 0}, 8192, 0),
        (CURRENT, {}, 8192, 32),
        ((0, 24, 0), {}, 8192, 0),
    ],
)
def test_how_many_checkpoints_are_kept(version, settings, context, count):
    assert price(setup(GEMMA_27B, version, **settings), context).checkpoints == count * 416 * MIB


def test_checkpoints_need_ram_and_not_the_gpu():
    gemma, room = setup(GEMMA_27B, CURRENT), Room(20 * GIB, True, host=8 * GIB)
    priced = price(gemma, 8192, room)
    assert (priced.fits, priced.gpu_share) == (False, 1)
    assert price(changed(gemma, checkpoints=4), 8192, room).fits
    assert price(gemma, 8192, room._replace(host=None)).fits


@pytest.mark.parametrize(("version", "slots"), [((0, 40, 14), 1), ((0, 40, 15), 4)])
def test_no_architecture_is_held_to_one_slot_from_0_40_15(version, slots):
    priced = price(setup(MODELS["qwen3.5-9b"], version, parallel=4), 32768)
    assert priced.cache == slots * 1074.25 * MIB
    assert price(setup(MODELS["qwen3-embedding-0.6b"], version, parallel=4), 4096).applied.parallel == 1


def test_a_decision_models_slots_share_one_context():
    priced = price(setup(read_model(metadata("qwen3", decision__type="x")), CURRENT, parallel=2), 8192)
    assert (priced.applied.parallel, priced.cache) == (16, 8192 * 4096)
    headed = read_model(metadata("qwen3", decision__type="x", decision__block_count=2))
    assert price(setup(headed, CURRENT), 8192).cache == 0


@pytest.mark.parametrize(("version", "exact"), [(CURRENT, True), ((0, 41, 0), False), ((999, 0, 0), True)])
def test_a_release_whose_rules_are_unknown_is_not_exact(version, exact):
    assert (price(setup(MODELS["llama3.1-8b"], version), 4096).doubt is None) is exact


def test_each_loop_over_the_layers_has_its_own_cache():
    assert price(setup(read_model(metadata("nanbeige", num_loops=2))), 4096).cache == 2 * 4096 * 4096
    assert read_model(metadata("nanbeige", num_loops=0)).unsizable


def test_a_draft_that_only_its_tensors_show_is_counted():
    tensors = [{"name": "mtp.fc.weight", "type": "F16", "shape": [64, 64]}]
    plain, drafting = (read_model(SHOW["qwen3.5-9b"], tensors=listed) for listed in (None, tensors))
    assert price(setup(plain, draft=3), 4096).applied.draft == 0
    assert price(setup(drafting, draft=3), 4096).recurrent == 4 * 50.25 * MIB


@pytest.mark.parametrize("listed", [True, False])
def test_per_layer_embeddings_need_no_gpu(listed):
    info = SHOW["gemma4-e2b"] | {
        "gemma4.embedding_length_per_layer_input": 256,
        "general.parameter_count": 5_100_000_000,
    }
    table = {"name": "per_layer_token_embd.weight", "type": "Q8_0", "shape": [35 * 256, 262144]}
    gemma = setup(read_model(info, tensors=[table] * listed), weights=5 * GIB)
    assert largest_fit(gemma, Room(4 * GIB, True, 16 * GIB)) >= 32768
    assert largest_fit(gemma, Room(4 * GIB, True, 16 * GIB, shared=True)._replace(host=4 * GIB)) == 0


@pytest.mark.parametrize(("name", "copies"), [("nomic-embed-text", 1), ("qwen3-embedding-0.6b", 2)])
def test_an_embedder_pays_for_logits_over_its_batch(name, copies):
    def priced(vocabulary):
        table = {"name": "token_embd.weight", "type": "F16", "shape": [64, vocabulary]}
        return price(setup(read_model(SHOW[name], tensors=[table])), 2048)

    small, large = priced(1024), priced(1024 + 32768)
    assert (large.host - small.host, large.total - small.total) == (256 * MIB, copies * 256 * MIB)


@given(st.recursive(st.none() | st.integers() | st.text(max_size=4), st.lists, max_leaves=6))
def test_any_list_of_tensors_is_read(junk):
    tensors = [junk, {"name": "per_layer_token_embd.weight", "type": "F16", "shape": junk}]
    assert read_model(metadata("llama"), tensors=tensors).host_weights >= 0


@pytest.mark.parametrize(
    ("compute", "flash"), [("5.2", False), ("7.2", False), ("6.1", True), ("12.0", True)]
)
@pytest.mark.parametrize("version", ["0.24.0", "0.33.0"])
def test_an_old_card_has_no_flash_attention_and_so_no_quantised_cache(version, compute, flash):
    card = DeviceFound("0", "cuda", False, 24 * GIB, 24 * GIB, compute=compute)
    server = Server(version, ServerSettings(), devices=(card,))
    qwen = setup_for(ModelInfo(None, MODELS["qwen3-8b"], None, None, None), server, GIB)
    assert price(qwen, 8192).applied.flash_attention is flash
    quantised = price(changed(qwen, kv_cache_type="q8_0", flash_attention=True), 8192)
    assert (quantised.applied.kv_cache_type == "q8_0" and not quantised.failure) is flash


def test_a_running_setup_keeps_what_is_not_changed():
    llama = setup(MODELS["llama3.1-8b"], parallel=4)
    running = llama._replace(running=replace(price(llama, 4096).applied, kv_cache_type="q8_0"))
    applied = price(changed(running, parallel=2), 4096).applied
    assert (applied.parallel, applied.kv_cache_type) == (2, "q8_0")


ROOMS = st.builds(
    Room, st.integers(0, 40 * GIB), st.booleans(), st.none() | st.integers(0, 40 * GIB), st.booleans()
)


@given(st.sampled_from(sorted(MODELS)), st.sampled_from([(0, 24, 0), (0, 30, 0), THINNING, CURRENT]), ROOMS)
def test_the_largest_fit_fits_and_the_next_step_does_not(name, version, room):
    model = setup(MODELS[name], version)
    largest = largest_fit(model, room)
    assert not largest or price(model, largest, room).fits
    if largest + 1024 <= MODELS[name].trained_context:
        assert not price(model, largest + 1024, room).fits


@pytest.mark.parametrize(
    ("version", "flash_attention", "extra"),
    [((0, 12, 10), True, GIB), ((0, 24, 0), False, GIB), ((0, 24, 0), True, 0), (THINNING, None, 0)],
)
def test_ollamas_engine_reserves_a_vision_towers_scores(version, flash_attention, extra):
    def on_gpu(**tower):
        model = read_model(
            metadata(
                "gemma3",
                block_count=34,
                attention__head_count=8,
                attention__head_count_kv=4,
                **sizes,
                **tower,
            )
        )
        return price(setup(model, version, flash_attention=flash_attention), 4096).gpu

    sizes = {"embedding_length": 2560, "attention__key_length": 256, "attention__value_length": 256}
    sizes |= {"attention__sliding_window": 1024}
    tower = {"vision__image_size": 896, "vision__patch_size": 14, "vision__attention__head_count": 16}
    assert on_gpu(**tower) - on_gpu() == extra
