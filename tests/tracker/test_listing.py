"""Rows of /api/ps and the processes that serve them. What is 0.40's follows its source, and is synthetic."""

import pytest

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.records import routes
from ollama_exporter.records.units import GIB
from tests.support import lines
from tests.support.fake_ollama import LLAMA, fake_ollama
from tests.support.host import Host
from tests.support.lines import go
from tests.support.rig import Rig

M, N = "m:latest", "n:latest"
SPLIT = LLAMA | {"split.count": 3}
LIST_DIGEST = "abcdef012345"
FALSE_ALARMS = {"OllamaRunnerDead", "OllamaRunnerOrphaned", "OllamaContextOverridden"}


@pytest.fixture
def fake():
    with fake_ollama(version="0.40.16") as server:
        yield server


@pytest.fixture
def host(request, tmp_path, fake):
    host = Host(tmp_path, fake, contained=getattr(request, "param", False))
    host.log(lines.start("0.40.16", OLLAMA_CONTEXT_LENGTH=8192))
    return host


def alarms(host):
    return {finding.name for finding in host.findings()} & FALSE_ALARMS


def health(scrape, model=M):
    return scrape.value("runner_up", model=model), scrape.value("runners_orphaned")


def split_command(digest, context=8192, port=40001):
    links = f".ollama-split-{digest[:12]}-{port}77/model-00001-of-00003.gguf"
    return lines.command(M, context, port=port).replace(lines.blob(M), links)


def split_load(digest, weights=M, context=8192, port=40001):
    return [
        go("starting llama-server", f'cmd="{split_command(digest, context, port)}"'),
        go("loading model via llama-server", f"model=/models/blobs/{lines.blob(weights)}"),
        *lines.load(weights, context)[1:],
    ]


def names_on(host, weights):
    with host.tracker._locked() as state:
        return state.listing.names_on(weights)


def test_the_names_that_share_a_runners_weights(host, fake):
    fake.install("m-32k:latest", weights=M, parameters="num_ctx 32768")
    fake.install(N)
    fake.load(M, 8192)
    host.look()
    assert names_on(host, lines.blob(M)) == ("m-32k:latest", M)
    assert names_on(host, lines.blob("gone")) == ()


def test_cpu_time_is_read_at_every_poll(host, fake):
    fake.load(M, 8192)
    for ticks in (100, 101, 150):
        host.start(200, lines.command(M, 8192), cpu_ticks=ticks)
        assert host.look().value("runner_cpu_seconds_total") == ticks / 100


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("in_a_list", [True, False])
def test_a_split_model_keeps_its_runner_across_a_reload(host, fake, in_a_list, logged):
    fake.install(M, info=SPLIT)
    digest = LIST_DIGEST if in_a_list else fake.installed[M][0]["digest"]
    for pid, context in ((200, 4096), (201, 8192)):
        host.log(split_load(digest, context=context, port=pid) if logged else [])
        host.start(pid, split_command(digest, context, port=pid))
        fake.load(M, context)
        scrape = host.look(3)
        assert health(scrape) == (1, 0)
        assert scrape.value("model_kv_cache_expected_bytes", model=M) == context * 128 * 1024
        host.end(pid)
    if logged:
        assert scrape.value("model_kv_cache_allocated_bytes", model=M) == GIB
        assert scrape.value("model_loads_total", model=M) == 2
        assert scrape.value("model_context_changes_total", model=M) == 1
    assert health(host.look()) == (0, 0)


@pytest.mark.parametrize(("logged", "up"), [(True, 1), (False, None)])
def test_two_split_lists_are_told_apart_by_the_log_or_left_unknown(host, fake, logged, up):
    for pid, name, digest in ((200, M, LIST_DIGEST), (201, N, LIST_DIGEST[::-1])):
        fake.install(name, info=SPLIT)
        fake.load(name, 8192)
        host.log(split_load(digest, name, port=pid) if logged else [])
        host.start(pid, split_command(digest, port=pid))
    scrape = host.look(3)
    assert health(scrape, M) == health(scrape, N) == (up, 0)
    assert not alarms(host)


@pytest.mark.parametrize("version", ["0.40.1", "0.40.16"])
@pytest.mark.parametrize("child", ["llamacpp", "ggml"])
def test_either_child_of_a_manifest_list_is_the_model(host, fake, version, child):
    fake.version = version
    fake.install_list(M, "llamacpp", "ggml")
    fake.load(M, 8192, child, runner="llamacpp")
    host.start(200, lines.command(f"{M}/{child}", 8192))
    scrape = host.look(3)
    assert health(scrape) == (1, 0)
    assert scrape.value("model_context_configured_tokens", model=M) == 8192
    assert [(s.labels["model"], s.value) for s in scrape.select("model_disk_bytes")] == [(M, 5e9)]
    assert not alarms(host)


@pytest.mark.parametrize("version", ["0.40.1", "0.40.16"])
def test_a_mac_that_prefers_mlx_and_runs_the_gguf_child(host, fake, version):
    fake.version = version
    fake.install_list(M, "mlx", "llamacpp")
    fake.load(M, 8192, "llamacpp", runner="llamacpp")
    scrape = host.look(processes=False)
    assert scrape.value("model_kv_cache_expected_bytes", model=M) == GIB
    assert scrape.value("model_disk_bytes") == fake.children[M]["mlx"][0]["size"]


@pytest.mark.parametrize("processes", [True, False])
@pytest.mark.parametrize("cause", ["two children", "converted", "created anew"])
def test_a_name_that_is_loaded_twice_has_one_set_of_series(host, fake, cause, processes):
    fake.install_list(M, "llamacpp", "ggml")
    fake.load(M, 4096, "ggml", size_vram=GIB, **({} if cause == "two children" else {"digest": "0" * 64}))
    fake.load(M, 8192, "llamacpp", size_vram=2 * GIB)
    if cause == "created anew":
        del fake.children[M], fake.installed[M][1]["manifests"]
    host.start(200, lines.command(f"{M}/ggml", 4096, port=1))
    host.start(201, lines.command(f"{M}/llamacpp", 8192, port=2))
    scrape = host.look(3, processes)
    series = [(s.name, *s.labels.items()) for s in scrape.samples]
    assert len(series) == len(set(series))
    assert health(scrape) == ((1, 0) if processes else (None, None))
    assert (scrape.value("model_loaded"), scrape.value("model_context_tokens")) == (1, 8192)
    assert scrape.value("model_vram_bytes") == 3 * GIB
    assert scrape.value("model_kv_cache_expected_bytes") == 1.5 * GIB
    if processes:
        host.end(200)
        assert health(host.look()) == (0, 0)


def test_no_runner_is_orphaned_while_a_listed_model_lacks_one(host, fake):
    fake.load(M, 8192)
    host.start(200, lines.command("other weights", 8192))
    assert health(host.look(3)) == (0, 0)
    fake.loaded.clear()
    assert host.look(2).value("runners_orphaned") == 1


def test_a_load_that_the_log_missed_is_no_orphan_while_it_grows(host):
    host.start(200, lines.command(M, 8192))
    for pages in range(1000, 1005):
        host.start(200, lines.command(M, 8192), pages=pages)
        assert host.look().value("runners_orphaned") == 0
    assert host.look(2).value("runners_orphaned") == 1


@pytest.mark.parametrize("host", [True], indirect=True)
def test_a_containers_runner_is_no_orphan_until_that_server_is_known_to_be_ours(host, fake):
    host.start(200, lines.command(M, 8192))
    assert host.look(3).value("runners_orphaned") == 0
    fake.load(M, 8192)
    assert health(host.look()) == (1, 0)
    fake.loaded.clear()
    assert host.look(2).value("runners_orphaned") == 1


@pytest.mark.parametrize("host", [True], indirect=True)
def test_the_runners_of_a_server_that_was_taken_for_ours_are_let_go(host):
    host.start(200, lines.command(M, 8192))
    host.look()
    host.start(300, "/usr/bin/ollama serve", parent=1, listens=True)
    assert host.look(10).value("runners_orphaned") == 0


def test_a_split_runner_that_outlived_its_server_is_orphaned(host):
    host.start(200, split_command(LIST_DIGEST), parent=1)
    assert host.look().value("runners_orphaned") == 1


@pytest.mark.parametrize("flag", ["", "--mlx-engine"])
def test_mlx_is_its_own_runner_under_whichever_name_loaded_it(host, fake, flag):
    host.log(lines.start("0.40.16", OLLAMA_NUM_PARALLEL=4, OLLAMA_KV_CACHE_TYPE="q8_0"))
    fake.install_mlx(M)
    fake.install_mlx(N, weights=M)
    for pid, name in ((200, M), (201, N)):
        fake.loaded.clear()
        fake.load(name, 8192)
        host.start(pid, f"/usr/bin/ollama runner {flag} --model {name} --port {pid}")
        scrape = host.look(3)
        assert health(scrape, name) == (1, 0)
        assert scrape.value("model_info", runner="mlx", kv_cache_type="") == 1
        assert (scrape.value("model_context_tokens"), scrape.value("model_parallel_slots")) == (8192, 1)
        for absent in (
            "kv_cache_expected_bytes",
            "kv_cache_quantization_ignored",
            "context_configured_tokens",
        ):
            assert scrape.value(f"model_{absent}") is None
        assert names_on(host, name) == (M, N)
        assert not host.findings()
        host.end(pid)


@pytest.mark.parametrize("polled_first", [True, False])
def test_an_mlx_prompt_fills_the_trained_length_and_not_the_advisory_context(host, fake, polled_first):
    fake.install_mlx(M)
    fake.load(M, 8192)
    host.log(go("starting mlx runner subprocess", f"model={M} port=1"), go("mlx runner is ready", "port=1"))
    host.look(int(polled_first), processes=False)
    host.log(go("cache miss", "total=8192 matched=0 cached=0 left=8192"))
    scrape = host.look(2, processes=False)
    assert scrape.value("prompt_tokens_total", model=M) == 8192
    assert scrape.value("context_fill_ratio_sum", model=M) == 8192 / 131072
    assert not host.findings("OllamaContextNearlyFull")


def test_an_mlx_model_that_is_refused_lacked_gpu_memory(host):
    error = "model requires 27.1 GiB but only 23.0 GiB are available (after 457.0 MiB overhead)"
    host.log(go("Load failed", f'model="" error="{error}"'))
    assert host.look().value("model_load_failures_total", reason="gpu_memory") == 1


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (M, "mlx"),
        ("host.example:5000/team/m:q4", "mlx"),
        (f"/models/blobs/{lines.blob(M)}", "llama.cpp"),
        (f"C:\\Users\\a b\\blobs\\{lines.blob(M)}", "llama.cpp"),
    ],
)
def test_a_runner_without_an_engine_flag_is_mlx_if_it_is_given_a_name(model, engine):
    assert parse_command(f"/usr/bin/ollama runner --model {model} --port 1".split()).engine == engine


def test_the_slots_of_a_decision_model_share_one_context(host, fake):
    fake.install(M, info=LLAMA | {"llama.decision.type": "tev1"})
    fake.load(M, 8192)
    host.start(200, lines.command(M, 8192).replace("-np 1", "-np 16 --kv-unified --cache-ram 0"))
    scrape = host.look()
    assert (scrape.value("model_context_tokens"), scrape.value("model_parallel_slots")) == (8192, 16)
    assert scrape.value("model_kv_cache_expected_bytes") == GIB
    assert scrape.value("runner_prompt_cache_limit_bytes") == 0
    assert not alarms(host)


@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/audio/speech", "/v1/responses/compact"])
def test_a_full_queue_counts_on_the_routes_of_0_40(host, path):
    host.log(lines.access(path, 503))
    assert host.look().value("api_requests_total", path=path, code="503") == 1
    assert host.findings("OllamaQueueFull")


def test_what_follows_the_codex_prefix_is_no_label():
    assert routes.label("/api/codex/v1/anything") == "/api/codex/*path"


def test_many_new_models_in_one_poll_keep_their_counts():
    rig = Rig()
    for turn in range(3):
        names = [f"model-{turn}-{n}:latest" for n in range(100)]
        rig.infos = {}
        rig.log(*(lines.load(name, 4096) for name in names))
        rig.poll(dict.fromkeys(names, 4096))
    scrape = rig.scrape()
    assert [scrape.value("model_loads_total", model=name) for name in names] == [1] * 100
