"""`plan` as users run it, against a stand-in for Ollama's API with published models' sizes."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

from ollama_exporter import cli
from ollama_exporter.cli.plan import command as plan_command
from ollama_exporter.cli.plan.machine import settings_of_runners
from ollama_exporter.grammar.command import parse_command
from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sources import journal, starts
from ollama_exporter.sources.endpoint import Endpoint
from ollama_exporter.sources.journal_command import Journalctl
from tests.sizing.loads import SHOW, metadata
from tests.support import lines
from tests.support.exporter import exporter, run
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import require

LLAMA = "llama3.1:8b"
BLIND = ("--no-collector.journal", "--no-collector.processes", "--no-collector.gpu")
ACCESS = '[GIN] 2027/01/02 - 17:29:32 | 200 |   23.750167ms |       127.0.0.1 | POST     "/api/generate"\n'


@pytest.fixture
def fake():
    with fake_ollama(version="0.24.0") as server:
        server.install(LLAMA)
        yield server


@pytest.fixture
def ask(fake, capsys):
    """Runs `plan` in this process. Returns the document with --json, and else the text."""

    def ask(*words, model=LLAMA, blind=BLIND):
        _, arguments = cli._parse(["plan", model, f"--ollama.url={fake.url}", *blind, *map(str, words)])
        assert plan_command.run(arguments, cli._target(arguments)) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in words else output

    return ask


def start(version="0.24.0", gpu=None, **settings):
    prefix = "time=2027-01-02T17:00:00.000Z level=INFO source=routes.go:1 msg="
    variables = " ".join(f"OLLAMA_{name}:{value}" for name, value in settings.items())
    device = f'library=CUDA total="{gpu}" available="{gpu}"' if gpu else 'library=cpu total="8 GiB"'
    return (
        f'{prefix}"server config" env="map[{variables} OLLAMA_X:]"\n'
        f'{prefix}"Listening on 127.0.0.1:11434 (version {version})"\n'
        f'{prefix}"inference compute" id=0 {device}\n'
    )


def log_flag(directory, content):
    (directory / "server.log").write_text(content)
    return f"--logs.file={directory / 'server.log'}"


def host_flags(directory, available):
    figures = {
        "MemTotal": 64 << 20,
        "MemFree": 0,
        "MemAvailable": available >> 10,
        "SwapTotal": 0,
        "SwapFree": 0,
    }
    (directory / "meminfo").write_text("".join(f"{name}: {kib} kB\n" for name, kib in figures.items()))
    return f"--path.procfs={directory}", f"--path.cgroupfs={directory}"


def column(plan, key, cache_type="f16"):
    return {row["context"]: row[key] for row in plan["rows"] if row["kv_cache_type"] == cache_type}


def test_llama_from_4k_to_128k(fake):
    result = run("plan", "Llama3.1:8B", "--json", "--memory=16GiB", f"--ollama.url={fake.url}", *BLIND)
    plan = json.loads(result.stdout)
    assert (result.returncode, result.stderr, plan["model"], plan["exact"]) == (0, "", LLAMA, True)
    assert column(plan, "kv_cache_bytes") == {4096 << n: (GIB // 2) << n for n in range(6)}
    assert {path for path, *_ in fake.calls} == {"/api/ps", "/api/version", "/api/tags", "/api/show"}


@pytest.mark.parametrize("version", ["0.12.10", "0.24.0", "0.32.5"])
def test_what_fits(fake, ask, version):
    fake.version = version
    small, medium, large = (ask("--json", "--memory", size) for size in ("4GiB", "8 GB", "16g"))
    assert small["largest_context"] == 0
    assert not any(row["fits"] for row in small["rows"])
    assert column(medium, "fits")[8192] is True
    assert (column(large, "fits")[32768], column(large, "fits")[131072]) == (True, False)
    assert large["exact"] is (version != "0.12.10")

    edge = large["largest_context"]
    around = ask("--json", "--memory=16g", "--context", edge, "--context", edge + 1024)
    assert column(around, "fits") == {edge: True, edge + 1024: False}


def test_text_has_the_table_and_what_to_paste(fake, ask):
    fake.install(LLAMA, parameters="num_ctx   8192")
    largest = ask("--json", "--memory=16GiB")["largest_context"]
    output = ask("--memory=16GiB")
    line = next(line for line in output.splitlines() if line.startswith("128k")).split()
    assert line[1:3] == ["16", "GiB"]
    assert f"fits: {largest // 1024}k with f16" in output
    for remedy in ('"num_ctx": ', "PARAMETER num_ctx ", "OLLAMA_CONTEXT_LENGTH="):
        assert f"{remedy}{largest}" in output
    assert "now gets 8k, from its Modelfile, so 3 would change nothing" in output
    nothing = ask("--memory=4GiB")
    assert "No context fits" in nothing
    assert "num_ctx" not in nothing


def test_default_table_prices_quantised_caches_with_the_setting_they_need(ask):
    plan = ask("--json", "--context=4k")
    assert [(row["kv_cache_type"], row["kv_cache_bytes"], row["environment"]) for row in plan["rows"]] == [
        ("f16", 512 * MIB, {}),
        ("q8_0", 272 * MIB, {"OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_FLASH_ATTENTION": "1"}),
        ("q4_0", 144 * MIB, {"OLLAMA_KV_CACHE_TYPE": "q4_0", "OLLAMA_FLASH_ATTENTION": "1"}),
    ]
    assert "q8_0 and q4_0 figures need OLLAMA_FLASH_ATTENTION=1" in ask()


@pytest.mark.parametrize("flags", [(), ("--flash-attention", "off")])
def test_a_type_that_ollama_drops_is_shown_as_f16(ask, flags):
    (row,) = ask("--json", "--context=4k", "--kv-cache-type=Q8_0", *flags)["rows"]
    assert (row["kv_cache_type"], row["kv_cache_bytes"]) == ("f16", 512 * MIB)
    output = ask("--kv-cache-type=q8_0", "--memory=16GiB", *flags)
    assert "drop q8_0 and allocate f16. Set OLLAMA_FLASH_ATTENTION=1" in output
    assert "OLLAMA_KV_CACHE_TYPE=q8_0" not in output


def test_a_server_whose_type_is_dropped_is_planned_as_f16_and_left_as_it_is(ask, tmp_path):
    flags = (log_flag(tmp_path, start(KV_CACHE_TYPE="q8_0")), "--memory=16GiB")
    plan = ask("--json", *flags)
    assert plan["largest_context_kv_cache_type"] == "f16"
    assert [row["environment"] for row in plan["rows"][:2]] == [{}, {"OLLAMA_FLASH_ATTENTION": "1"}]
    assert "First give the server" not in ask(*flags)


def test_types_that_cannot_apply_are_left_out(fake, ask):
    fake.install("gemma2:2b", info=SHOW["gemma2-2b"])
    plan = ask("--json", model="gemma2:2b")
    assert {row["kv_cache_type"] for row in plan["rows"]} == {"f16"}
    assert "not apply q8_0 or q4_0. No setting changes that" in plan["notes"][0]


def test_a_load_that_would_fail_has_no_size(fake, ask):
    fake.version = "0.32.5"
    flags = ("--context=4k", "--kv-cache-type=q8_0", "--flash-attention=off", "--memory=16GiB")
    (row,) = ask("--json", *flags)["rows"]
    assert (row["kv_cache_bytes"], row["fits"]) == (None, False)
    assert "The load would fail: a q8_0 cache needs flash attention" in ask(*flags)


def test_clamping_and_forced_slots_are_said(fake, ask):
    fake.install("qwen:9b", info=SHOW["qwen3.5-9b"])
    plan = ask("--json", "--context=1m", "--parallel=4", "--kv-cache-type=f16", model="qwen:9b")
    assert [(row["context"], row["parallel"]) for row in plan["rows"]] == [(262144, 1)]
    assert "clamps it to 256k" in plan["notes"][0]
    assert "1 slot, not 4" in plan["notes"][1]


@pytest.mark.parametrize(("gpu", "context"), [("24 GiB", 8192), ("8 GiB", 4096)])
def test_the_smallest_context_follows_the_vram(fake, ask, tmp_path, gpu, context):
    fake.version = "0.13.5"
    fake.install("oss:20b", info=SHOW["gpt-oss-20b"])
    plan = ask("--json", "--context=4k", log_flag(tmp_path, start("0.13.5", gpu)), model="oss:20b")
    assert plan["rows"][0]["context"] == context


def test_the_batch_steps_down_only_on_a_full_gpu(fake, ask, tmp_path):
    fake.version = "0.32.5"
    log = log_flag(tmp_path, start("0.32.5", "15 GiB"))
    on_gpu, on_cpu = ask("--json", log), ask("--json", log, "--memory=15GiB")
    assert (on_gpu["on_gpu"], on_gpu["budget_bytes"], on_cpu["on_gpu"]) == (True, 14 * GIB, False)
    assert (column(on_gpu, "batch")[32768], column(on_gpu, "batch")[131072]) == (1024, 512)
    assert column(on_cpu, "batch")[131072] == 2048
    assert on_gpu["largest_context"] == ask("--json", log, "--batch=512")["largest_context"]


def test_a_cache_that_follows_a_batch_still_to_be_picked_is_not_exact(fake, ask, tmp_path):
    fake.version = "0.32.5"
    fake.install("gemma3:4b", info=SHOW["gemma3-4b"])
    flags = ("--json", log_flag(tmp_path, start("0.32.5", "8 GiB")))
    assert "picks the batch" in ask(*flags, model="gemma3:4b")["reason"]
    for settled in ("--batch=512", "--context=4k", "--memory=8GiB"):
        assert ask(*flags, settled, model="gemma3:4b")["exact"]
    assert ask(*flags)["exact"]


def test_cuda_without_flash_attention_gets_a_small_batch(fake, ask, tmp_path):
    fake.version = "0.32.5"
    flags = ("--json", "--context=64k", log_flag(tmp_path, start("0.32.5", "80 GiB")))
    assert [ask(*flags, f"--flash-attention={on}")["rows"][0]["batch"] for on in ("on", "off")] == [2048, 512]


def test_an_old_card_is_offered_no_quantised_cache(fake, ask, tmp_path):
    fake.version = "0.33.0"
    log = start("0.33.0", gpu="24 GiB").replace("library=CUDA", "library=CUDA compute=5.2")
    plan = ask("--json", log_flag(tmp_path, log))
    assert list(plan["largest_contexts"]) == ["f16"]
    assert any("which this GPU lacks" in note for note in plan["notes"])


def test_a_model_too_large_for_the_gpu_gets_the_share_that_fits(ask, tmp_path):
    plan = ask("--json", "--context=4k", "--kv-cache-type=f16", log_flag(tmp_path, start(gpu="4 GiB")))
    assert (plan["largest_context"], plan["rows"][0]["gpu_share"]) == (0, pytest.approx(0.54, abs=0.02))
    assert any("% of the model would be on the GPU" in note for note in plan["notes"])


@pytest.mark.parametrize(
    ("flags", "gib"), [((), 15), (("--memory.reserve=4GiB",), 12), (("--memory.reserve=0",), 16)]
)
def test_the_reserve_can_be_chosen(ask, tmp_path, flags, gib):
    assert ask("--json", "--memory=16GiB", *flags)["budget_bytes"] == gib * GIB
    assert ask("--json", *host_flags(tmp_path, 16 * GIB), *flags)["budget_bytes"] == gib * GIB


def test_a_release_newer_than_the_rules_is_said_to_be(fake, ask):
    fake.version = "0.99.0"
    plan = ask("--json")
    assert not plan["exact"]
    assert any("newer than" in note for note in plan["notes"])


def test_a_head_size_that_cannot_be_quantised_is_not_offered(fake, ask):
    """llama-server b9222 crashes on loading such a model with a q8_0 cache."""
    fake.version = "0.32.5"
    fake.install("phi:2", info=metadata("phi2", embedding_length=2560, attention__head_count=32))
    assert {row["kv_cache_type"] for row in ask("--json", model="phi:2")["rows"]} == {"f16"}
    (row,) = ask("--json", "--context=2k", "--kv-cache-type=q8_0", model="phi:2")["rows"]
    assert (row["kv_cache_bytes"], row["fits"]) == (None, False)
    assert "multiple of 32" in row["failure"]


def test_the_safe_prompt_cache_is_what_the_context_leaves(fake, ask):
    assert ask("--json", "--memory=16GiB")["prompt_cache_limit_bytes"] is None
    fake.version = "0.32.5"
    row = ask("--json", "--memory=16GiB", "--context=32k")["rows"][0]
    safe = (15 * GIB - row["total_bytes"]) // MIB
    assert row["safe_prompt_cache_mib"] == safe
    assert f"LLAMA_ARG_CACHE_RAM={safe}\n" in ask("--memory=16GiB", "--context=32k")
    assert "LLAMA_ARG_CACHE_RAM" not in ask("--memory=64GiB", "--context=32k")


def test_a_remote_server_is_not_given_this_hosts_memory(ask, monkeypatch):
    monkeypatch.setattr(Endpoint, "is_local", lambda _: False)
    plan = ask("--json")
    assert (plan["largest_context"], {row["fits"] for row in plan["rows"]}) == (None, {None})
    assert plan["assumed"] == ["parallel", "kv_cache_type", "flash_attention"]
    output = ask()
    assert "--memory" in output
    assert "assumed: 1 slot, an f16 cache, flash attention unset" in output
    assert ask("--json", "--memory=16GiB")["largest_context"] > 32768


def test_a_loaded_model_frees_its_memory_for_any_name_with_its_weights(fake, ask, tmp_path):
    fake.install("alias:latest", weights=LLAMA)
    fake.install("other:latest")
    fake.load(LLAMA, 8192, size=6 * GIB)
    flags = ("--json", *host_flags(tmp_path, 3 * GIB))
    assert [ask(*flags, model=name)["budget_bytes"] // GIB for name in (LLAMA, "alias", "other")] == [8, 8, 2]


LATEST = start(NUM_PARALLEL=2, KV_CACHE_TYPE="q8_0", FLASH_ATTENTION="true")


def assert_has_the_latest_settings(plan):
    assert (plan["assumed"], plan["largest_context_kv_cache_type"]) == ([], "q8_0")
    assert column(plan, "kv_cache_bytes", "q8_0")[4096] == 2 * 272 * MIB


def test_settings_come_from_the_latest_start_in_a_file(ask, tmp_path):
    decoy = ACCESS.replace("/api/generate", "/server config")
    content = start(NUM_PARALLEL=8) + ACCESS * 5000 + LATEST + ACCESS * 9000 + decoy
    assert_has_the_latest_settings(ask("--json", log_flag(tmp_path, content)))
    (tmp_path / "old.gz").write_bytes(gzip.compress(content.encode()))
    assert_has_the_latest_settings(ask("--json", f"--logs.file={tmp_path / 'old.gz'}"))


def test_a_loaded_models_log_overrides_the_rules(ask, fake, tmp_path):
    fake.load(LLAMA, 4096)
    *loading, ready = lines.load(LLAMA, 4096)
    loading = [line for line in loading if "KV" not in line and "kv_cache" not in line]
    load = [*loading, "llama_kv_cache:        CPU KV buffer size =   768.00 MiB", ready]
    plan = ask("--json", "--context=8192", log_flag(tmp_path, start() + lines.text(load)))
    assert (plan["exact"], plan["rows"][0]["kv_cache_bytes"]) == (False, 1536 * MIB)


def test_settings_come_from_a_pipe(fake):
    result = run("plan", LLAMA, "--json", "--logs.file=-", f"--ollama.url={fake.url}", *BLIND, input=LATEST)
    assert_has_the_latest_settings(json.loads(result.stdout))


def test_the_servers_choice_of_engine_is_followed(ask, tmp_path):
    plan = ask("--json", "--context=1100", "--parallel=4", log_flag(tmp_path, start(NEW_ENGINE="true")))
    assert (plan["runner"], plan["rows"][0]["kv_cache_bytes"]) == ("ollama", 576 * MIB)


def test_a_start_is_found_across_the_edge_of_a_block(tmp_path):
    for overhang in range(-1, 15):
        after = len(LATEST) - LATEST.index("server config")
        (tmp_path / "log").write_text(ACCESS + LATEST + "\n" * (starts.SEARCH_STEP - after + overhang))
        (head,) = starts.starts(tmp_path / "log")
        assert head[0].text.startswith(LATEST)


@pytest.mark.parametrize("run_field", ["_SYSTEMD_INVOCATION_ID", "_PID"])
@pytest.mark.parametrize("reader", ["library", "journalctl"])
def test_settings_come_from_the_latest_run_in_the_journal(ask, tmp_path, monkeypatch, reader, run_field):
    remote = require(Path("/lib/systemd/systemd-journal-remote"), "apt install systemd-journal-remote")
    if reader == "journalctl":
        monkeypatch.setattr(journal, "_backend", Journalctl)
    runs = enumerate((start(NUM_PARALLEL=8) + ACCESS * 10, LATEST + ACCESS * 1500))
    lines = [(number, line) for number, content in runs for line in content.splitlines()]
    export = "".join(
        f"__REALTIME_TIMESTAMP={1798913196000000 + n}\n__MONOTONIC_TIMESTAMP={n + 1}\n_BOOT_ID={'a' * 32}\n"
        f"_SYSTEMD_UNIT=ollama.service\n{run_field}={number + 7}\nMESSAGE={line}\n\n"
        for n, (number, line) in enumerate(lines)
    )
    subprocess.run([remote, "-o", tmp_path / "x.journal", "-"], input=export.encode(), check=True)
    assert_has_the_latest_settings(ask("--json", f"--logs.journal-directory={tmp_path}", blind=BLIND[1:]))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "llama-server --model m -c 8192 -np 2 --cache-type-k q8_0 --flash-attn auto",
            ServerSettings(parallel=2, kv_cache_type="q8_0"),
        ),
        (
            "llama-server --model m -c 4096 -np 1 --flash-attn off",
            ServerSettings(kv_cache_type="f16", flash_attention=False),
        ),
        ("ollama runner --model m --ctx-size 4096 --parallel 1 --port 9", ServerSettings()),
    ],
)
def test_a_runners_command_line_shows_settings(command, expected):
    model = type("Loaded", (), {"facts": parse_command(command.split())})
    assert settings_of_runners([model]) == expected


def test_an_unsizable_model_gets_a_reason_and_no_number(fake, ask):
    fake.install("odd:latest", info={"general.architecture": "odd"})
    plan = ask("--json", "--memory=8GiB", model="odd")
    assert (plan["exact"], plan["largest_context"], plan["rows"]) == (False, None, [])
    assert f"cannot be sized: {plan['reason']}" in ask(model="odd")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["llama3.1"], "llama3.1:latest is not installed; the nearest are llama3.1:8b, "),
        (["lama3.1:8b"], "the nearest are llama3.1:8b, "),
        (["big:120b-cloud"], "is a cloud model"),
        ([LLAMA, "--memory", "8"], "--memory: '8' is ambiguous without a unit"),
        ([LLAMA, "--context", "0"], "--context: must be from 1"),
        ([LLAMA, "--parallel", "two"], "--parallel: must be a whole number"),
        ([LLAMA, "--kv-cache-type", "q8"], "q8_0"),
        ([LLAMA, "--logs.file", "missing.log"], "cannot read missing.log"),
    ],
)
def test_bad_input_gets_one_line(fake, words, message):
    fake.install("big:120b-cloud")
    fake.install("aya:8b")
    result = run("plan", *words, f"--ollama.url={fake.url}", *BLIND)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert "/api/show" not in {path for path, *_ in fake.calls}


def test_flags_have_variables(fake):
    settings = {"CONTEXT": "4k,8k", "KV_CACHE_TYPE": "q4_0", "FLASH_ATTENTION": "on", "JSON": "true"}
    env = {f"OLLAMA_EXPORTER_{name}": value for name, value in settings.items()}
    plan = json.loads(run("plan", LLAMA, f"--ollama.url={fake.url}", *BLIND, env=env).stdout)
    assert column(plan, "kv_cache_bytes", "q4_0") == {4096: 144 * MIB, 8192: 288 * MIB}


def test_plan_the_gauge_and_doctor_agree_on_what_fits_a_16_gib_gpu(fake, ask, tmp_path):
    fake.version = "0.32.5"
    fake.load(LLAMA, 4096, size_vram=5 * GIB)
    log = lines.text(lines.start(gpu=True), lines.load(LLAMA, 4096, device="CUDA0"))
    flags = (f"--ollama.url={fake.url}", log_flag(tmp_path, log), "--no-collector.kernel", *BLIND)
    planned = ask("--json", flags[1])["largest_context"]
    assert planned == 73728
    assert json.loads(run("doctor", "--json", *flags).stdout)["models"][0]["largest_context"] == planned
    with exporter(tmp_path, *flags) as daemon:
        daemon.wait_for("model_context_fit_tokens", planned)
