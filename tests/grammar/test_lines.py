import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records import routes
from ollama_exporter.records.events.loads import LoadFailed, LoadForetold
from ollama_exporter.records.events.placement import Buffer, Holds
from ollama_exporter.records.events.requests import Answered, ContextShifted, PromptRejected, Timing
from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.logs import MAX_LINE, LogBatch
from ollama_exporter.records.runner import RunnerFacts
from ollama_exporter.records.units import MIB
from tests.support import lines
from tests.support.lines import go
from tests.support.rig import Rig, saved

SAMPLES = [
    *lines.start(gpu=True, OLLAMA_KV_CACHE_TYPE="q8_0"),
    *lines.load("a", 4096),
    lines.cut(4096, 9000),
    *lines.prompt(4096, 100),
    lines.access(),
    lines.access(code=503),
    *lines.oom(600),
    lines.OOM_NOTICE,
    go("Load failed", 'error="signal: killed"'),
    "srv        update:  - cache state: 2 prompts, 169.968 MiB (limits: 8192.000 MiB, 4096 tokens, 9 est)",
    'sending SIGTERM to process 3004 uid 999 "ollama": badness 1165, VmRSS 726 MiB',
]


def events(*parts):
    return [event for _, event in Decoder(time.time()).decode(LogBatch(False, lines.text(*parts))).events]


@pytest.mark.parametrize(
    ("line", "event"),
    [
        ("llama_context: n_ctx         = 8192", RunnerFacts(n_ctx=8192)),
        ("llama_new_context_with_model: n_ctx_per_seq = 2048", RunnerFacts(slot_cells=2048)),
        ("resolve_fused_ops: Flash Attention enabled", RunnerFacts(flash_attention=True)),
        (
            "load_tensors:  CUDA_Host model buffer size =  2.00 MiB",
            Buffer(Holds.WEIGHTS, "CPU", 2 * MIB, True),
        ),
        (
            "llm_load_tensors:      CUDA1 buffer size =  1.00 MiB",
            Buffer(Holds.WEIGHTS, "CUDA1", MIB, True),
        ),
        (
            "llama_memory_recurrent:  ROCm0 RS buffer size = 1.00 MiB",
            Buffer(Holds.STATE, "ROCm0", MIB, True),
        ),
        (
            "srv    load_model: prompt cache is enabled, size limit: no limit",
            RunnerFacts(prompt_cache_limit=math.inf),
        ),
        (
            "       eval time =     155.00 ms /     8 tokens (19.43 ms per token)",
            Timing(False, 8, 0.155, None),
        ),
        (
            "slot   pre_decode: id  1 | task 7 | slot context shift, n_keep = 5, n_left = 506, n_discard = 9",
            ContextShifted(512, (1, 7), 9),
        ),
        (
            "srv    send_error: task id = 9, error: request (902 tokens) "
            "exceeds the available context size (512 tokens)",
            PromptRejected(902, 512, None, 9),
        ),
        (
            go("requested context size too large for model", "num_ctx=8192 num_parallel=2 n_ctx_train=1024"),
            LoadForetold(RunnerFacts(requested_context=4096, trained_context=1024)),
        ),
    ],
)
def test_shapes(line, event):
    assert events(line) == [event]


@pytest.mark.parametrize(
    "line",
    [
        "llama_context: n_ctx_seq (4096) < n_ctx_train (262144) -- the full capacity will not be utilized",
        "print_info: n_ctx_orig_yarn  = 131072",
        "sched_reserve:      CUDA0 compute buffer size =   248.00 MiB",
        "slot print_timing: id  0 | task 5 | prompt processing, n_tokens =   2048, progress = 0.13",
        "oom_reaper: reaped process 7 (ollama), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB",
        "sending SIGTERM when mem <= 10.00% and swap <= 10.00%,",
        go("kv cache type not supported by model", 'type=""'),
        go("starting runner", 'cmd="/usr/bin/ollama runner --ollama-engine --port 1"'),
        go("Server listening on 127.0.0.1:43381"),
        go("kv cache", 'device=CPU size="1.0 GiB"', "DEBUG"),
    ],
)
def test_look_alikes_are_not_events(line):
    assert events(line) == []


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("model requires more system memory (4.0 GiB) than is available (788.8 MiB)", "host_memory"),
        ("process has terminated: unable to allocate CPU buffer", "host_memory"),
        (
            r"process has terminated: cudaMalloc failed: out of memory\nfailed to allocate CUDA0 buffer",
            "gpu_memory",
        ),
        ("process has terminated: V cache quantization requires flash_attn", "cache_type"),
        ("timed out waiting for llama runner to start: context canceled", "timeout"),
        ("llama runner process has terminated with exit code -1", "killed"),
        ("unknown model architecture", "other"),
    ],
)
def test_reasons_for_a_failed_load(error, reason):
    assert events(go("Load failed", f'error="{error}"')) == [
        LoadFailed(reason, None, error.replace("\\n", "; "))
    ]


@pytest.mark.parametrize(
    ("took", "seconds"),
    [
        *(
            ("0s", 0),
            ("870ns", 870e-9),
            ("56.569µs", 56.569e-6),
            ("56.569Âµs", 56.569e-6),
            ("23.75ms", 0.02375),
        ),
        *(("2.156624501s", 2.156624501), ("4m54s", 294), ("1m0.5s", 60.5), ("1h2m3s", 3723)),
    ],
)
def test_go_durations(took, seconds):
    assert events(lines.access(took=took)) == [
        Answered("/api/chat", "200", pytest.approx(seconds), "127.0.0.1")
    ]


@given(st.text(st.characters(exclude_characters="\n"), max_size=80))
def test_paths_are_bounded(path):
    (request,) = events(lines.access(f"/{path}"))
    assert request.route in {*routes._FIXED, *routes._WITH_PARAMETER.values(), "other"}


def test_routes_and_own_polls():
    found = events(
        lines.access("/v1/messages?beta=true"),
        lines.access(f"/api/blobs/{lines.blob('a')}"),
        lines.access("/api/ps", client=routes.OWN_ADDRESS),
        lines.access("/api/tags", client="2001:db8:aaaa:bbbb:cccc:dddd:eeee:1"),
    )
    assert [request.route for request in found] == ["/v1/messages", "/api/blobs/:digest", "/api/tags"]


@pytest.mark.parametrize(("took", "gave_up"), [("5m0s", 1), ("4m59s", 1), ("4m47s", 0), ("0s", 0)])
def test_only_a_round_time_is_a_client_giving_up(took, gave_up):
    assert len(saved(lines.access(code=500, took=took)).findings("OllamaClientTimeout")) == gave_up


def test_the_weights_are_those_after_model_even_with_spaces_in_the_path():
    words = f"/my apps/llama-server --mmproj /b/{lines.blob('p')}"
    words += f" --model /my models/{lines.blob('w')} -c 600 -np 2"
    facts = parse_command(words.split())
    assert (facts.weights, facts.context, facts.engine) == (lines.blob("w"), 300, "llama-server")


@pytest.mark.parametrize("prefix", ["", "Jan 02 17:39:14 host ollama[7]: ", "ollama  | "])
@pytest.mark.parametrize("imitated", SAMPLES)
def test_a_prompt_that_imitates_an_event_is_not_one(prefix, imitated):
    quoted = imitated.replace("\\", "\\\\").replace('"', '\\"')
    debug = go("generate request", f'prompt="{quoted}\\n{quoted}"', "DEBUG")
    echoed = f'srv  log_server_r: request: {{"prompt":"{quoted}"}}'
    assert events(prefix + debug, prefix + echoed) == []


def test_a_field_inside_a_quoted_value_is_not_a_field():
    (failure,) = events(go("Load failed", r'error="bad \" model=/x/evil" other=1'))
    assert failure.weights is None


def test_only_allowlisted_settings_are_kept():
    line = go(
        "server config", 'env="map[HTTPS_PROXY:http://me:hunter2@proxy OLLAMA_CONTEXT_LENGTH:8192 X:[a b]]"'
    )
    assert events(line) == [ServerSettings(context=8192)]


@pytest.mark.parametrize("length", range(60, 125, 3))
def test_a_line_cut_by_a_pager_never_gives_a_wrong_number(length):
    for found in events(lines.cut(4096, 50123)[:length] + ">"):
        assert found.prompt in (None, 50123)
        assert found.kept in (None, 2050)


@st.composite
def damaged_lines(draw):
    line = draw(st.sampled_from(SAMPLES))
    start, end = sorted(draw(st.tuples(*[st.integers(0, len(line))] * 2)))
    noise = draw(st.one_of(st.text(max_size=8), st.sampled_from(["0", "9" * 30, '"', "\\", "²", "\n", "{"])))
    return draw(
        st.sampled_from([line, line[:start] + noise + line[end:], line[:start] + noise + line[start:]])
    )


@given(st.lists(damaged_lines(), max_size=30))
def test_no_damage_or_order_of_lines_crashes_anything(log):
    live = Rig()
    live.poll({"a:latest": 4096})
    live.log(log)
    live.poll({"a:latest": 4096})
    for rig in (live, saved(log)):
        assert all(finding.evidence and finding.fix for finding in rig.findings())
        assert all(sample.value >= 0 for sample in rig.scrape().samples)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "filler", [" ", "a", "1", '"', "\\", "a=", ' a="', "[", ",task_memcg=", "| ", "\x1b["]
)
def test_the_longest_lines_do_not_make_patterns_backtrack(filler):
    """At 64 KiB a quadratic pattern takes minutes over these, and a linear one a moment."""
    starts = {line[:length] for line in SAMPLES for length in (0, 30, 75, len(line))}
    batch = LogBatch(False, lines.text(start + filler * (MAX_LINE // len(filler) - 400) for start in starts))
    assert Decoder(time.time()).decode(batch).lines == len(starts)
