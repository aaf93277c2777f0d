"""Crashes, failed loads, rejected GPUs and unknown errors are reported, and nothing else passes for them."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.grammar import causes
from ollama_exporter.records.prescription import GpuHeadroom
from tests.support import lines
from tests.support.lines import go
from tests.support.rig import Rig, runner, saved

A, B = "a:latest", "b:latest"
CRASHED, ERRORS = "OllamaRunnerCrashed", "OllamaLogErrors"
SECRET = "my salary is"
T = time.time() - 600


def load(name, port=40001, context=4096, when=None):
    return [*lines.load(name, context, when, port=port), go("template selection", f"model={name}", when=when)]


def exited(status, when=None):
    return go("llama-server terminated", f'error="{status}" exit=unknown', "ERROR", when)


def found_dead(status="signal: killed", when=None):
    return [go("llama-server process no longer running", f'sys=9 string="{status}"', "WARN", when)] * 2


def hung_up(port=40001, error="EOF", when=None):
    return go("post predict", rf'error="Post \"http://127.0.0.1:{port}/completion\": {error}"', "ERROR", when)


def load_failed(error, name=A):
    return go("Load failed", f'model=/models/blobs/{lines.blob(name)} error="{error}"')


def crashes(rig):
    found = rig.tracker.snapshot(with_history=True).failures.crashes
    return [(crash.runner and crash.runner.name, crash.reason) for crash in found]


def names(rig):
    return {finding.name for finding in rig.findings()}


ABORTED = exited("signal: aborted (core dumped)")


@pytest.mark.parametrize("version", ["0.33.0", "0.24.0"])
def test_real_runners_that_were_sent_signals(version):
    """SEGV, ABRT and KILL, each when idle and in a request; then an unload, and a stop in a request."""
    rig = saved(lines.recording(f"{version}-signals").splitlines())
    assert [reason for _, reason in crashes(rig)] == ["illegal_access"] * 2 + ["other"] * 2 + ["killed"] * 2
    assert names(rig) == {CRASHED}
    if version == "0.33.0":
        found = rig.tracker.snapshot(with_history=True).failures.crashes
        assert [(crash.runner.name, crash.prompt_tokens) for crash in found] == [
            ("tiny:latest", None),
            ("tiny:latest", 74),
        ] * 3


@pytest.mark.parametrize(
    ("name", "count"),
    [("0.32.5-terminated-line", 2), ("0.9.6-runner-crash", 0), ("0.32.5-q8_0-flash-attention-off", 0)],
)
def test_real_unloads_and_failed_loads_are_no_crashes(name, count):
    rig = saved(lines.recording(name).splitlines())
    assert len(crashes(rig)) == count and ERRORS not in names(rig)


@pytest.mark.parametrize(
    ("words", "reason", "shown"),
    [
        (
            ["CUDA error: out of memory", "/b/ggml-cuda.cu:9: CUDA error", ABORTED],
            "gpu_memory",
            "out of memory",
        ),
        (["ROCm error: out of memory", ABORTED], "gpu_memory", "ROCm error"),
        (["CUDA error: the resource allocation failed"], "gpu_memory", "allocation failed"),
        (
            ["ggml_gallocr_reserve_n: failed to allocate Vulkan0 buffer of size 9", hung_up()],
            "gpu_memory",
            "Vulkan0",
        ),
        (
            [
                "terminate called after throwing an instance of 'vk::OutOfDeviceMemoryError'",
                "  what():  vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
            ],
            "gpu_memory",
            "OutOfDeviceMemory",
        ),
        (
            [
                "ggml_metal_synchronize: error: command buffer 0 failed with status 5",
                "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
                "panic: failed to decode batch",
                exited("exit status 2"),
            ],
            "gpu_memory",
            "Insufficient Memory",
        ),
        (
            ["panic: mlx: [METAL] Command buffer execution failed: Insufficient Memory"],
            "gpu_memory",
            "Memory",
        ),
        (["terminate called after throwing an instance of 'std::bad_alloc'"], "host_memory", "bad_alloc"),
        (["/b/ggml.c:17: GGML_ASSERT(n > 0) failed", "SIGABRT: abort", ABORTED], "assertion", "(n > 0)"),
        ([r"C:\a\ggml\ops.cpp:5: fatal error", exited("exit status 0xc0000409")], "assertion", "ops.cpp:5"),
        (["/b/ggml-cuda.cu:9: CUDA error", "CUDA error: misaligned address"], "illegal_access", "misaligned"),
        (
            ["Memory access fault by GPU node-1 on address 0x7f. Reason: Page not present"],
            "illegal_access",
            "GPU",
        ),
        ([exited("exit status 0xc0000005")], "illegal_access", "0xc0000005"),
        (["CUDA error: unspecified launch failure", ABORTED], "gpu_error", "launch failure"),
        (["  what():  vk::Queue::submit: ErrorDeviceLost"], "gpu_error", "ErrorDeviceLost"),
        ([hung_up(error="wsarecv: An existing connection was forcibly closed")], "other", "forcibly closed"),
        (["panic: failed to sample token", hung_up(), exited("exit status 2")], "other", "sample token"),
    ],
)
def test_a_crash_is_counted_once_with_its_cause(words, reason, shown):
    rig = saved(lines.start(), load(A), lines.prompt(4096, 3001)[0], words, found_dead(), load(A))
    assert crashes(rig) == [(A, reason)]
    [finding] = rig.findings()
    assert (finding.name, finding.severity, finding.model) == (CRASHED, "warning", A)
    assert shown in finding.evidence and "3,001 tokens" in finding.evidence
    assert isinstance(finding.need, GpuHeadroom) == (reason == "gpu_memory")


@pytest.mark.parametrize(
    "ending",
    [
        [exited("signal: killed")],
        [exited("exit status 1")],  # An unload on Windows
        [exited("signal: terminated"), *lines.start()],
        [hung_up(), *lines.start()],
        ["Stopping ollama.service - Ollama Service...", hung_up()],
        [hung_up(error="context canceled")],
        [go("chat prompt error", 'error="context canceled"', "ERROR")],
    ],
)
def test_unloads_stops_and_clients_that_leave(ending):
    assert not saved(lines.start(), load(A), ending).findings()


@pytest.mark.parametrize("kernel_first", [True, False])
@pytest.mark.parametrize("death", [found_dead(), [hung_up(), *found_dead()]])
def test_an_oom_kill_explains_one_death(kernel_first, death):
    kill, ollama = lines.oom(700, "llama-server"), [*death, *load(A)]
    rig = saved(lines.start(), load(A), *((kill, ollama) if kernel_first else (ollama, kill)))
    assert names(rig) == {"OllamaOOMKilled"}
    assert len(crashes(saved(lines.start(), load(A), kill, ollama, ollama))) == 1


@pytest.mark.parametrize(
    ("death", "model"),
    [
        ([hung_up(40002)], B),
        ([*found_dead("signal: aborted"), *load(B, 40003)], B),
        ([lines.prompt(8192, 10)[0], ABORTED], B),
        ([go("runtime OOM detected; expiring", f"model=/m/{lines.blob(A)}", "WARN")], A),
        ([ABORTED], None),
    ],
)
def test_which_of_two_models_crashed(death, model):
    [(blamed, _)] = crashes(saved(lines.start(), load(A), load(B, 40002, 8192), death))
    assert blamed == model


def test_a_log_that_lacks_the_load_of_the_runner_that_died():
    assert crashes(saved(found_dead("signal: aborted"), load(A))) == [(A, "other")]


def test_models_unloaded_for_anothers_lack_of_memory_are_not_reloading():
    ran_out = go("runtime OOM detected; expiring", f"model=/m/{lines.blob(A)}", "WARN")
    assert names(saved(lines.start(), *[[*load(A), *load(B, 40002), ran_out]] * 6)) == {CRASHED}


def test_a_crash_while_another_model_loads():
    during = [*lines.loading(B, 4096, port=40002), ABORTED, go("llama-server started in 1.00 seconds")]
    assert crashes(saved(lines.start(), load(A), during)) == [(A, "other")]


def test_a_slow_core_dump_and_a_late_request_are_the_same_crash():
    late = [exited("signal: aborted", T + 60), *found_dead("signal: aborted", T + 300)]
    log = [*load(A, when=T), "CUDA error: out of memory", hung_up(when=T + 1), *late, *load(A, when=T + 300)]
    assert crashes(saved(log)) == [(A, "gpu_memory")]


def test_a_crash_loop_is_no_reload_problem():
    assert names(saved(lines.start(), *[load(A)] * 6)) == {"OllamaModelReloading"}
    assert names(saved(lines.start(), *[[*load(A), ABORTED]] * 6)) == {CRASHED}


def test_a_live_crash_is_counted_and_a_restart_keeps_its_time():
    running, restarted = Rig(), Rig()
    for rig, live in ((running, True), (restarted, False)):
        rig.log(lines.start(), lines.load(A, 4096), live=live)
        rig.poll({A: 4096}, [runner(A, 4096)])
        assert rig.value("runner_crashes_total", model=A, reason="gpu_memory") == 0
        rig.log("CUDA error: out of memory", ABORTED, live=live)
        assert rig.tracker.is_unsettled()
        rig.poll({A: 4096}, [], later=15)
        rig.log(found_dead("signal: aborted"), lines.load(A, 4096), live=live)
        assert rig.value("runner_crashes_total", model=A, reason="gpu_memory") == live
        last = rig.value("runner_crash_last_timestamp_seconds", model=A, reason="gpu_memory")
        assert last == pytest.approx(time.time(), abs=600)
        assert len(crashes(rig)) == 1


def test_a_request_that_breaks_as_the_server_stops():
    rig = Rig()
    rig.log(lines.start(), load(A), hung_up())
    rig.poll(up=False, later=15)
    assert not crashes(rig) and not rig.tracker.is_unsettled()


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (
            go("couldn't open model file", f'error="{SECRET}: permission denied"', "ERROR"),
            "file: permission denied",
        ),
        (go(f"error parsing tool call: raw='{SECRET}'", level="ERROR"), "error parsing tool call"),
        (go(rf"bad token \"{SECRET}\"", f'prompt="{SECRET}"', "ERROR"), "bad token"),
        (f"panic: template: {SECRET}", "panic: template"),
        ("panic: runtime error: index out of range [3] with length 2", "index out of range"),
        (f"srv  update_slots: decode() failed: bad piece: {SECRET}", "decode failed: bad piece"),
        ("fatal error: concurrent map iteration and map write", "concurrent map"),
        ("2027/01/02 10:00:00 [Recovery] 2027/01/02 - 10:00:00 panic recovered:", "panic recovered"),
        ("Error: listen tcp 127.0.0.1:11434: bind: address already in use", "already in use"),
    ],
)
def test_an_unknown_error_is_shown_without_its_details(line, shown):
    [finding] = saved(lines.start(), load(A), line).findings()
    assert (finding.name, finding.severity) == (ERRORS, "warning")
    assert shown in finding.evidence and SECRET not in finding.evidence

    rig = Rig()
    rig.log(lines.start(), load(A), line)
    rig.poll(later=15)
    assert rig.value("log_errors_total") == 1


@given(st.text(), st.sampled_from([": ", ' "', " '", "=", " {", " [", " `"]))
def test_what_is_shown_of_any_error(text, opening):
    assert SECRET not in causes.gist(f"it failed{opening}{SECRET}{text}")
    shown = causes.cleaned(text * 50)
    assert shown.isprintable() and len(shown) <= causes.MAX_LENGTH


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ([load_failed("llama-server process has terminated: exit status 1: wrong shape")], '"wrong shape"'),
        (
            [load_failed(r"open C:\\Users\\ann\\x.gguf: denied\nsee http://u:p@h/x")],
            '"open x.gguf: denied; see URL"',
        ),
        (
            [
                "llama_model_load: error loading model: missing tensor 'x'",
                exited("exit status 2"),
                load_failed("EOF"),
            ],
            "missing tensor 'x'",
        ),
        (["/b/ggml.c:17: GGML_ASSERT(n > 0) failed", ABORTED], "GGML_ASSERT(n > 0)"),
    ],
)
def test_a_failed_load_keeps_its_cause(log, shown):
    [finding] = saved(lines.start(), lines.loading(A, 4096), log).findings()
    assert finding.name == "OllamaLoadFailing" and shown in finding.evidence


def test_a_load_that_fails_before_it_has_a_runner():
    failed = go("failed to create server", f'model={A} error="unable to load model: /m/{lines.blob(A)}"')
    words = "llama_model_load: error loading model: unknown model architecture: 'new'"
    [finding] = saved(lines.start(), words, failed).findings()
    assert finding.model == A and "unknown model architecture" in finding.evidence
    assert "cannot run this model" in finding.need.advice


def test_a_lowered_automatic_context():
    lowered = go("llama-server load failed; reducing automatic context", "effective_num_ctx=65536", "WARN")
    log = [*lines.loading(A, 65536), load_failed("cudaMalloc failed: out of memory"), lowered]
    rig = Rig()
    rig.log(lines.start(), log, load(A, context=32768))
    rig.poll({A: 32768})
    [finding] = rig.findings("OllamaContextReduced")
    assert "65,536" in finding.evidence and "32,768" in finding.evidence
    assert "OllamaLoadFailing" not in names(rig)
    assert rig.value("model_context_reduced_from_tokens", model=A) == 65536

    failed_again = [*lines.loading(A, 32768), load_failed("cudaMalloc failed: out of memory")]
    assert names(saved(lines.start(), log, failed_again)) == {"OllamaLoadFailing"}


@pytest.mark.parametrize(
    ("message", "fields", "remedy"),
    [
        ("NVIDIA driver too old", 'device="GTX 1080" driver=560 required_driver="570 or newer"', "570"),
        (
            "dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1",
            "name=Vulkan0",
            "OLLAMA_IGPU_ENABLE",
        ),
        (
            "dropping ROCm device — no rocblas support for gfx target",
            "gfx_target=gfx1031",
            "HSA_OVERRIDE_GFX",
        ),
        ("skipping CUDA device — compute capability not in compiled architectures", "cc=350", "supports"),
        ("unknown error initializing cuda driver library libcuda.so.1: 999", "", "driver"),
        ("AMD driver is too old. Update your AMD driver to enable GPU inference.", "", "driver"),
        ("amdgpu devices detected but permission problems block access: no", "", "render group"),
    ],
)
def test_a_rejected_gpu_matters_only_without_another(message, fields, remedy):
    def started(**options):
        start = lines.start(**options)
        return saved(start[:2], go(message, fields, "WARN"), start[2:])

    [finding] = started().findings()
    assert finding.name == "OllamaGPULost" and remedy in finding.fix
    assert not started(gpu=True).findings()
    assert not started(OLLAMA_LLM_LIBRARY="cpu").findings()
    assert bool(started(OLLAMA_IGPU_ENABLE=0).findings()) == ("integrated" not in message)


@pytest.mark.parametrize(
    ("code", "failed", "good", "fires"),
    [(404, 5, 15, True), (500, 3, 0, True), (404, 5, 16, False), (400, 4, 1, False), (499, 9, 0, False)],
)
def test_a_high_share_of_failed_requests(code, failed, good, fires):
    log = [lines.access(code=code)] * failed + [lines.access()] * good + [lines.access("/api/show", 404)] * 9
    found = saved(lines.start(), log).findings("OllamaRequestsFailing")
    assert [f"{failed} of {failed + good} " in finding.evidence for finding in found] == [True] * fires


def test_a_bad_quarter_of_an_hour_among_good_ones():
    log = [lines.access(code=404 if 100 <= n < 110 else 200, when=T - 60 * (200 - n)) for n in range(200)]
    [finding] = saved(log).findings("OllamaRequestsFailing")
    assert finding.evidence.startswith("10 of 15 ")

    rig = Rig()
    rig.log(log, live=False)
    assert not rig.findings("OllamaRequestsFailing")
    rig.log([lines.access(code=500)] * 5)
    assert rig.findings("OllamaRequestsFailing")


@pytest.mark.parametrize(("asked", "count"), [(4096, 0), (8192, 1)])
def test_ollamas_own_default_is_not_asked_for(asked, count):
    clamped = go("requested context size too large for model", f"num_ctx={asked} n_ctx_train=2048", "WARN")
    assert len(saved(lines.start(), clamped, load(A, context=2048)).findings()) == count


RUNNERS_FRAME = "github.com/ollama/ollama/runner/ollamarunner.(*Server).run(0xc000)"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["panic: failed to decode batch", "", "goroutine 8 [running]:", RUNNERS_FRAME], "other"),
        (
            [":0:rocdevice.cpp :29: Queue aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: x"],
            "gpu_memory",
        ),
        (["double free or corruption (out)"], "illegal_access"),
        (["SIGTRAP: trace trap"], "other"),
        (
            ["ggml_vulkan: queue.submit() error ErrorDeviceLost at /b/ggml-vulkan.cpp:19", hung_up()],
            "gpu_error",
        ),
        (["free(): invalid pointer"], "illegal_access"),
        (["llama-server: /src/sampling.cpp:660: void apply(): Assertion `found' failed."], "assertion"),
        (
            ["Native API failed. Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", hung_up()],
            "gpu_memory",
        ),
        ([hung_up(error="read tcp: wsarecv: Die Verbindung wurde geschlossen.")], "other"),
        ([go(r"embedding generation failed: Post \"http://127.0.0.1:40001/embedding\": EOF")], "other"),
    ],
)
def test_deaths_that_the_server_does_not_announce(words, reason):
    rig = saved(lines.start(), load(A), words)
    assert (crashes(rig), names(rig)) == ([(A, reason)], {CRASHED})


def test_a_crash_in_an_extract_that_has_the_start_but_no_load():
    assert crashes(saved(lines.start(), "CUDA error: out of memory", hung_up())) == [(None, "gpu_memory")]


@pytest.mark.parametrize(
    "log",
    [
        [
            "2026/01/02 17:39:14 http: panic serving 127.0.0.1:5: runtime error: index out of range",
            RUNNERS_FRAME,
        ],
        [f'2026/01/02 17:39:14 ERROR could not do it error="{SECRET}"'],
        [f"srv    send_error: task id = 2, error: failed to process image: {SECRET}"],
        [f'srv    operator(): got exception: {{"error":{{"code":500,"message":"{SECRET}"}}}}'],
        [go("Request terminated", f'error="{SECRET}"')],
        ["srv  update_slots: Context size has been exceeded. off = 0, n_batch = 1, ret = 1"],
    ],
)
def test_errors_that_a_runner_survives(log):
    [finding] = saved(lines.start(), load(A), log).findings()
    assert finding.name == ERRORS and SECRET not in finding.evidence


def test_a_panic_while_a_load_succeeds():
    log = load(A)
    assert names(saved(lines.start(), log[:1], "panic: runtime error", log[1:])) == {ERRORS}


def test_a_missing_mlx_library_is_no_error_by_itself():
    assert not saved(lines.start(), go("Failed to load MLX dynamic library symbols", "", "ERROR")).findings()


@pytest.mark.parametrize("then", [[], load(B, 40002), lines.start()], ids=["end", "load", "restart"])
@pytest.mark.parametrize(
    "death",
    [["CUDA error: out of memory", ABORTED], [go("do load request", 'error="Post: EOF"', "ERROR")]],
)
def test_a_load_that_died_and_got_no_verdict(death, then):
    assert names(saved(lines.start(), lines.loading(A, 4096), death, then)) == {"OllamaLoadFailing"}


def test_a_load_that_works_with_its_projector_on_the_cpu():
    retry = go("llama-server startup failed with projector GPU offload; retrying with projector CPU offload")
    death = ["CUDA error: out of memory", ABORTED]
    assert not saved(lines.start(), lines.loading(A, 4096), death, retry, load(A)).findings()


def test_a_lowered_context_in_a_log_that_ends_before_the_retry():
    reduced = go("llama-server load failed; reducing automatic context", "old_num_ctx=32768", "WARN")
    assert names(saved(lines.start(), reduced)) == {"OllamaContextReduced"}


def test_a_windows_user_is_not_named():
    assert (
        causes.cleaned(r"unable to load model: C:\Users\Jo Doe\.ollama\m.gguf")
        == "unable to load model: m.gguf"
    )


@pytest.mark.parametrize(
    ("how", "is_error"),
    [("dumped, status=11/SEGV", True), ("exited, status=203/EXEC", True), ("killed, status=15/TERM", False)],
)
def test_a_server_that_ends_without_a_word(how, is_error):
    ended = f"Jan 02 17:39:14 box systemd[1]: ollama.service: Main process exited, code={how}"
    assert names(saved(lines.start(), ended)) == ({ERRORS} if is_error else set())


@pytest.mark.parametrize(
    ("unit", "is_ollamas"),
    [
        ("snap.ollama.listener.service", True),
        ("ollama@gpu1.service", True),
        ("nginx.service", False),
        ("prometheus-ollama-exporter.service", False),
    ],
)
def test_systemds_notices_count_for_ollamas_unit_alone(unit, is_ollamas):
    notices = (f"Stopping {unit} - A service...", f"{unit}: Main process exited, code=dumped, status=11/SEGV")
    rig = saved(lines.start(), [f"Jan 02 17:39:14 box systemd[1]: {notice}" for notice in notices])
    assert names(rig) == ({ERRORS} if is_ollamas else set())
    assert len(rig.tracker.snapshot(with_history=True).history.server_changes) == 1 + is_ollamas
