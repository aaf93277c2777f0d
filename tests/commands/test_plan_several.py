"""`plan` on files with no server, for other cards, and for several models."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.units import GIB, MIB
from tests.support import headers, lines
from tests.support.fake_ollama import fake_ollama
from tests.support.planning import plan, plan_text

F16 = "--kv-cache-type=f16"
EMBEDDINGS = 4096 * 128256 * 144 // 256


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Models of 4.2 GiB, and one of twice the layers."""
    home = tmp_path_factory.mktemp("models")
    small = {name: headers.write(home / f"{name}.gguf", *headers.llama()) for name in "abcd"}
    return small | {"large": headers.write(home / "large.gguf", *headers.llama(block_count=64))}


def evictions(answer):
    return [(each["loading"], each["evicted"], each["cause"]) for each in answer["evictions"]]


def test_a_file_needs_no_server_and_has_the_shape_of_an_installed_model(files):
    answer = plan(files["a"], "--memory=16GiB")
    with fake_ollama() as fake:
        fake.install("llama:8b")
        installed, beside = (plan(name, "--memory=16GiB", server=fake) for name in ("llama:8b", files["a"]))
    assert (answer.keys(), answer["rows"][0].keys()) == (installed.keys(), installed["rows"][0].keys())
    assert [row["kv_cache_bytes"] for row in answer["rows"]] == [
        row["kv_cache_bytes"] for row in installed["rows"]
    ]
    assert (answer["version"], beside["version"]) == ("0.40.16", "0.32.5")
    assert answer["weights_bytes"] == files["a"].stat().st_size
    assert plan(files["a"], "--ollama.version=0.24")["runner"] == "llama.cpp"


def test_a_default_context_that_would_spill_is_pointed_out(files):
    output = plan_text(files["large"], "--gpu=24GiB", "--parallel=2", F16)
    assert "would get 32k, from Ollama's default, which does not fit" in output
    assert ("OLLAMA_NUM_PARALLEL=2" in output, "OLLAMA_KV_CACHE_TYPE=" in output) == (True, False)


def test_with_no_server_the_room_is_this_hosts(files, tmp_path):
    figures = {"MemTotal": 64 << 20, "MemFree": 0, "MemAvailable": 9 << 20, "SwapTotal": 0, "SwapFree": 0}
    (tmp_path / "meminfo").write_text("".join(f"{name}: {kib} kB\n" for name, kib in figures.items()))
    answer = plan(
        files["a"], "--collector.memory", f"--path.procfs={tmp_path}", f"--path.cgroupfs={tmp_path}"
    )
    assert (answer["budget_bytes"], answer["on_gpu"], answer["configured_context"]) == (8 * GIB, False, 4096)


def test_embeddings_that_stay_in_ram_need_no_vram(tmp_path):
    def in_ram(metadata, shapes):
        (row,) = plan(
            headers.write(tmp_path / "m.gguf", metadata, shapes), "--gpu=24GiB", "--context=4k", F16
        )["rows"]
        return row["total_bytes"] - row["gpu_bytes"]

    metadata, shapes = headers.llama(tied=True)
    tied = in_ram(metadata, shapes)
    assert in_ram(*headers.llama()) == tied + EMBEDDINGS
    assert in_ram(metadata, shapes | {"per_layer_token_embd.weight": (8192, 128256)}) == tied + 2 * EMBEDDINGS


def test_rows_fit_or_spill_and_the_default_context_follows_the_cards(files):
    answer = plan(files["a"], "--gpu=12GiB", F16)
    rows = {row["context"] >> 10: row for row in answer["rows"]}
    assert (answer["budget_bytes"], answer["on_gpu"], answer["configured_context"]) == (11 * GIB, True, 4096)
    assert (rows[32]["fits"], rows[32]["gpu_share"], rows[128]["fits"]) == (True, 1, False)
    assert 0.5 < rows[128]["gpu_share"] < 0.55
    assert "48% spills" in plan_text(files["a"], "--gpu=12GiB", F16)
    two = plan(files["a"], "--gpu=12GiB", "--gpu=12GiB", "--memory=8GiB")
    assert (two["budget_bytes"], two["ram_budget_bytes"], two["configured_context"]) == (
        22 * GIB,
        7 * GIB,
        32768,
    )


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(["a", "b", "large"]), min_size=1, unique=True),
    st.integers(1, 64),
    st.integers(1, 4),
)
def test_the_least_vram_fits_and_less_does_not(files, names, context, slots):
    def ask(vram):
        answer = plan(
            *map(files.get, names), f"--context={context}k", f"--parallel={slots}", F16, f"--gpu={vram}"
        )
        return answer["least_vram_bytes"], answer["fits"] if len(names) > 1 else answer["rows"][0]["fits"]

    least, _ = ask(8 * GIB)
    assert (ask(least), ask(least - 110 * MIB)) == ((least, True), (least, False))


def test_each_fits_alone_but_the_pair_does_not(files):
    flags = ("--context=16k", "--parallel=4", "--gpu=24GiB")
    a, b = str(files["a"]), str(files["b"])
    assert [each["rows"][0]["fits"] for each in plan(a, b, *flags, "--compare")["models"]] == [True, True]
    pair = plan(a, b, *flags)
    assert (pair["fits"], evictions(pair)) == (False, [(b, a, "estimate")])
    assert [each["kv_cache_bytes"] for each in pair["models"]] == [8 * GIB] * 2
    edge = pair["largest_context"]
    assert [plan(a, b, f"--context={n}", *flags[1:])["fits"] for n in (edge, edge + 1024)] == [True, False]
    output = plan_text(a, b, *flags)
    assert f"Loading {b} would evict {a}" in output
    (bar,) = (line for line in output.splitlines() if line.startswith("██"))
    assert [bar.count(mark) for mark in "█▒"] == pytest.approx([36, 36], abs=1)


def test_ollama_evicts_by_its_own_estimate_although_a_quantised_cache_leaves_room(files):
    pair = plan(files["a"], files["b"], "--context=96k", "--kv-cache-type=q4_0", "--gpu=24GiB")
    assert pair["gpu_bytes"] < pair["budget_bytes"]
    assert (pair["fits"], [cause for *_, cause in evictions(pair)]) == (False, ["estimate"])


def test_a_pair_that_only_one_order_keeps_does_not_fit(files):
    pair = plan(files["large"], files["a"], "--context=32k", "--context=4k", "--gpu=23GiB")
    assert [each["context"] for each in pair["models"]] == [32768, 4096]
    assert (pair["fits"], pair["evictions"]) == (False, [])
    assert pair["eviction_in_other_order"]["loading"] == str(files["large"])


def test_without_a_gpu_only_older_versions_evict_for_memory(files):
    flags = (files["a"], files["b"], "--context=32k", "--memory=16GiB")
    old, new = (plan(*flags, f"--ollama.version={version}") for version in ("0.24.0", "0.33.0"))
    assert (old["fits"], [cause for *_, cause in evictions(old)]) == (False, ["memory"])
    assert (new["fits"], new["evictions"]) == (False, [])
    assert "could swap or kill a runner" in new["notes"][0]


def test_a_fourth_model_is_one_too_many(files, tmp_path):
    flags = (*map(files.get, "abcd"), "--gpu=80GiB", "--context=4k")
    assert evictions(plan(*flags)) == [(str(files["d"]), str(files["a"]), "count")]
    lines.append(log := tmp_path / "server.log", lines.start(OLLAMA_MAX_LOADED_MODELS=4))
    assert plan(*flags, f"--logs.file={log}")["fits"] is True


def test_what_is_loaded_now_is_counted_once_and_others_keep_their_share(tmp_path):
    lines.append(log := tmp_path / "server.log", lines.start(gpu=True))
    with fake_ollama() as fake:
        for name in ("a:1", "b:1"):
            fake.install(name)
        fake.install("alias:1", weights="a:1")
        flags = ("a:1", "b:1", "alias:1", f"--logs.file={log}")
        idle = plan(*flags, server=fake)
        fake.load("a:1", 4096, size_vram=5 * GIB)
        loaded = plan(*flags, server=fake)
        fake.load("other:1", 4096, size_vram=6 * GIB)
        crowded = plan(*flags, server=fake)
    assert [each["model"] for each in idle["models"]] == ["a:1", "b:1"]
    assert [(each["fits"], each["budget_bytes"] // GIB) for each in (idle, loaded, crowded)] == [
        (True, 14),
        (True, 14),
        (False, 8),
    ]
    assert any("On their own they would fit" in note for note in crowded["notes"])
    # Its keep-alive has no end, so Ollama gives up the others first.
    assert evictions(crowded)[0] == ("b:1", "a:1", "estimate")


def test_an_unknown_room_gives_no_verdict(files):
    pair = plan(files["a"], files["b"])
    assert (pair["fits"], pair["evictions"], pair["largest_context"]) == (None, None, None)
    assert "Least VRAM to keep them together" in plan_text(files["a"], files["b"])


def test_alternatives_fit_in_80_columns(files):
    output = plan_text(files["a"], files["large"], "--compare", "--gpu=12GiB", "--context=32k")
    rows = [line for line in output.splitlines() if line.startswith("  32k")]
    assert [(line.split()[1], line.split()[5]) for line in rows] == [("4", "yes"), ("8", "no")]
    assert max(map(len, rows)) <= 80


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("A", "B", "--context=1k", "--context=2k", "--context=4k"), "3 contexts were given for 2 models"),
        (("A", "B", F16, "--kv-cache-type=q8_0"), "one cache type"),
        (("A",) * 17, "at most 16"),
        (("missing.gguf",), "cannot read missing.gguf"),
        (("llama3",), "cannot reach Ollama.*add --registry"),
        (("A", "--gpu=24"), "ambiguous"),
        (("A", "--ollama.version=latest"), "like 0.24.0"),
        (("A", "--registry.url=http://user:secret@127.0.0.1"), "^--registry.url: takes no credentials;"),
        (("--gpu=24GiB",), "--gpu needs a MODEL"),
        ((), "cannot reach Ollama"),
    ],
)
def test_mistakes(files, words, message):
    with pytest.raises(UserError, match=message):
        plan(*(files[word.lower()] if word in "AB" else word for word in words))


def test_the_most_loaded_is_named_although_memory_evicts_first(files):
    output = plan_text(*(files[name] for name in "abcd"), "--gpu=12GiB", "--context=32k")
    assert "Ollama keeps at most 3 models loaded" in output


def test_a_spill_that_ram_cannot_take_is_pointed_out(files):
    small, large = (
        plan_text(files["a"], "--gpu=6GiB", f"--memory={ram}", "--context=128k", F16)
        for ram in ("4GiB", "64GiB")
    )
    assert "of RAM, and there is 3 GiB" in small
    assert "That rest needs" not in large
