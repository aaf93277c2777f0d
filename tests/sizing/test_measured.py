"""The rules against what real runners allocated."""

import pytest

from ollama_exporter.records.settings import Engine
from ollama_exporter.records.units import MIB
from ollama_exporter.sizing.cache import is_exact, kv_cache_bytes
from ollama_exporter.sizing.compute import compute_bytes
from tests.sizing.loads import CURRENT, LOADS, total_bytes


@pytest.mark.parametrize("model", sorted({load.row["model"] for load in CURRENT}))
def test_cache_is_what_the_runner_logged(model):
    for load in (load for load in CURRENT if load.row["model"] == model):
        size = kv_cache_bytes(load.model, load.version, load.applied)
        assert abs(size - load["kv_bytes"]) <= load["resolution_bytes"], load.row
        assert is_exact(load.model, load.version, load.applied), load.row


def test_settings_are_what_the_runner_was_told():
    for load in CURRENT:
        applied, row = load.applied, load.row
        assert applied.parallel == load["applied_parallel"], row
        assert applied.batch == load["applied_batch"], row
        assert applied.kv_cache_type == row["applied_kv_cache_type"], row
        if applied.engine is not Engine.LLAMA_SERVER:
            assert applied.engine == row["engine"], row
            assert applied.flash_attention == (row["applied_flash_attention"] != "disabled"), row


def test_older_versions_get_the_right_runner_and_are_not_called_exact():
    older = [load for load in LOADS if load.version < (0, 13, 2)]
    assert older
    for load in older:
        assert load.applied.engine == load.row["engine"], load.row
        assert not is_exact(load.model, load.version, load.applied)


def test_total_covers_the_resident_size():
    for load in CURRENT:
        if not load.row["file_bytes"]:
            continue
        # Ollama's engine holds tied embeddings twice, which the file's size does not show.
        tied = load.row["model"] == "wide-gemma3-4b" and load.applied.engine is Engine.OLLAMA
        total = total_bytes(load.model, load.version, load.applied, load["file_bytes"])
        assert total >= load["rss_bytes"] - (350 * MIB if tied else 0), load.row


@pytest.mark.parametrize(
    ("runner", "lowest", "highest"),
    [(Engine.OLLAMA, -143, 182), (Engine.LLAMA_CPP, -10, 483), (Engine.LLAMA_SERVER, -574, 273)],
)
def test_compute_buffers_stay_within_the_documented_error(runner, lowest, highest):
    errors = [
        (compute_bytes(load.model, load.applied) - load["graph_bytes"]) / MIB
        for load in CURRENT
        if load.applied.engine is runner and load.row["graph_bytes"]
    ]
    assert lowest <= min(errors) <= max(errors) <= highest
