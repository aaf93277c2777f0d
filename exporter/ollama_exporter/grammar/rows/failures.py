"""Lines about a runner that dies, and errors of any kind."""

import re

from ollama_exporter.grammar import causes
from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import (
    ErrorLogged,
    ErrorPrinted,
    Noticed,
    Panic,
    Reason,
    RunnerLost,
    RunnerStack,
)
from ollama_exporter.records.events.requests import Task
from ollama_exporter.records.names import weights_id
from ollama_exporter.records.runner import HOST

# An unload is SIGKILL, which on Windows is status 1. The others stop a unit or close a console.
_ORDERED = re.compile(
    r"signal: (?:killed|terminated|interrupt|hangup)|exit status (?:1|0xc000013a|0x40010004)$"
)
_PORT = re.compile(r"//127\.0\.0\.1:(\d{1,5})/")
# Windows may give the reason in another language, after the name of the call.
_HUNG_UP = re.compile(
    r"EOF|connection re(?:set|fused)|forcibly closed|actively refused|broken pipe"
    r"|(?:wsarecv|wsasend|connectex)(?!.*(?:forcibly closed|actively refused))"
)
_FIELDS = re.compile(r" [\w.]{1,40}=.*")
# Only MLX models need it, and the load of one then fails with this cause.
_NO_MLX = re.compile("(?:MLX: )?[Ff]ailed to load MLX")
_CANCELLED = "context canceled"  # The client left.


def unknown_error(message: str, fields: Fields) -> Event | None:
    """For an ERROR line that no row fits."""
    details = fields.get("error") or fields.get("err", "")
    if details.endswith(_CANCELLED) or message.endswith(_CANCELLED):
        return None
    if _NO_MLX.match(message):
        return None
    return ErrorLogged(causes.gist(causes.unquoted(message), details))


def _exited(fields: Fields) -> Event:
    status = fields.get("error", "")
    reason = None if _ORDERED.match(status) else causes.reason(status)
    return RunnerLost(Noticed.EXIT, reason, causes.cleaned(status))


def _found_dead(fields: Fields) -> Event:
    # Ollama never asks after a runner that it has ended itself.
    status = fields.get("string", "")
    reason = Reason.KILLED if _ORDERED.match(status) else causes.reason(status)
    return RunnerLost(Noticed.AT_NEXT_REQUEST, reason, causes.cleaned(status))


def _request_broke(fields: Fields, message: str) -> Event | None:
    error = fields.get("error", "")
    if not (hung_up := _HUNG_UP.search(error)):
        return unknown_error(message, fields)
    port = _PORT.search(error)
    return RunnerLost(Noticed.IN_REQUEST, Reason.OTHER, f"{message}: {hung_up[0]}", port and int(port[1]))


def _embedding_broke(_: Fields, error: str) -> Event | None:
    is_runners = _PORT.search(error) and _HUNG_UP.search(error)
    return _request_broke({"error": error}, "embedding request") if is_runners else None


def _load_request_broke(fields: Fields) -> Event | None:
    hung_up = _HUNG_UP.search(fields.get("error", ""))
    return RunnerLost(Noticed.EXIT, Reason.OTHER, f"do load request: {hung_up[0]}") if hung_up else None


def _ran_out_of_memory(fields: Fields) -> Event:
    error, model = fields.get("error", ""), fields.get("model")
    reason = causes.reason(error)
    return RunnerLost(
        Noticed.IN_REQUEST,
        reason if reason is Reason.HOST_MEMORY else Reason.GPU_MEMORY,
        "runtime OOM detected: out of memory",
        weights=weights_id(causes.unquoted(model)) if model else None,
    )


def _allocation_failed(_: Task | None, text: str, device: str, size: str) -> Event:
    reason = Reason.HOST_MEMORY if values.device(device) == HOST else Reason.GPU_MEMORY
    return ErrorPrinted(reason, causes.cleaned(text), needed=values.integer(size))


def _survivable(_: Task | None, text: str) -> Event:
    return ErrorPrinted(causes.reason(text), causes.cleaned(text))


def _fatal(text: str, otherwise: Reason = Reason.OTHER) -> Event:
    return ErrorPrinted(causes.reason(text, otherwise), causes.cleaned(text), fatal=True)


def _thrown(text: str) -> Event:
    return ErrorPrinted(causes.reason(text), f"uncaught exception: {causes.gist(text)}", fatal=True)


def _panic(text: str, kind: str = "panic") -> Event:
    # The server panics in the same words as a runner, but only a runner uses the GPU.
    reason = causes.reason(f"{kind}: {text}")
    fatal = reason in (Reason.GPU_MEMORY, Reason.GPU_ERROR)
    return ErrorPrinted(reason, f"{kind}: {causes.gist(text)}", fatal, panic=Panic.UNCAUGHT)


def _recovered(text: str) -> Event:
    return ErrorPrinted(causes.reason(text), f"panic: {causes.gist(text)}", panic=Panic.RECOVERED)


_TEXT = r"(.{1,2000})"
_SERVING = r"http: panic serving \S{1,60} "

SERVER: Rows = {
    r'(?:llama runner|llama-server) terminated"': _exited,
    r'(?:llama runner|llama-server) process no longer running"': _found_dead,
    r'(post predict|llama-server (?:completion|chat) error)"': _request_broke,
    r"runtime OOM detected": _ran_out_of_memory,
    rf"embedding generation failed: {_TEXT}": _embedding_broke,
    r'Request terminated"': lambda f: unknown_error("the MLX runner failed a request", f),
    r'do load request"': _load_request_broke,
    rf"{_SERVING}{_TEXT}": lambda f, text: _recovered(causes.unquoted(text)),
}

# A single word before a colon is taken for a function's name, so these rows look back for theirs.
RUNNER: Rows = {
    r"(?:error loading model: )?((?:failed|unable) to allocate (\w{1,24}) buffer(?: of size <int>)?)": (
        _allocation_failed
    ),
    r"(allocating [\d.]{1,20} MiB on device \d{1,3}: cudaMalloc failed.{0,99})": _survivable,
    r"(Device memory allocation of size.{0,99})": _survivable,
    r"(?<=^error: )((?:Insufficient Memory|Caused GPU|Discarded|Internal Error).{0,99})": _survivable,
    r"(?:error: )?(command buffer \d{1,4} failed with status \d{1,4})": _survivable,
    r"(Compute error|Context size has been exceeded|Invalid input batch)\. off = ": _survivable,
    # A refused prompt and a failed decode have lines of their own.
    r"task id = \d{1,12}, error: (?!request|input|the request|Compute|Context size|Invalid input|\w*decode)"
    + _TEXT: lambda _, text: ErrorLogged(causes.gist(text)),
    r"(?:[\w>.(){}, -]{1,200} )?error (Error\w{1,40}) at \S{0,300}ggml-vulkan": lambda _, error: _survivable(
        _, f"Vulkan error vk::{error}"
    ),
    r"(Native API failed\..{0,99})": _survivable,
    r"unparsed [\w -]{1,40} output:": lambda _: ErrorLogged(
        "the runner could not parse a model's output", quotes_output=True
    ),
    r'got exception: \{"error":\{"code":5': lambda _: ErrorLogged(
        "the runner failed a request on an exception"
    ),
    rf"(?:pre_|post_)?decode\(\) failed: {_TEXT}": lambda _, text: ErrorPrinted(
        causes.reason(text), f"decode failed: {causes.gist(text)}"
    ),
    r"(error loading model.{1,2000})": _survivable,
    r"((?:CUDA|ROCm|HIP|MUSA|SYCL|rocBLAS) error\b.{0,200})": lambda _, text: _fatal(text),
    r"((?:Memory access fault|HW Exception) by GPU.{0,200})": lambda _, text: _fatal(text),
    r":0:rocdevice\.cpp.{1,160}? aborting with error : (HSA_STATUS_\w{1,60})": lambda _, text: _fatal(text),
    r"(?:llama-server: )?((?:[A-Z]:)?[^\s:]{1,400}\.(?:c|cpp|cu|cuh|h|hpp|m):\d{1,6}: .{1,400})": (
        lambda _, text: _fatal(text, Reason.ASSERTION)
    ),
    # glibc aborts a process whose heap is damaged.
    r"(?:(?<=^free\(\): )|(?<=^malloc\(\): )|(?<=^munmap_chunk\(\): ))(?:invalid|corrupted|double|unaligned) "
    r"|double free or corruption \(|corrupted (?:size vs\. prev_size|double-linked list)": lambda _: _fatal(
        "heap corruption", Reason.ILLEGAL_ACCESS
    ),
    r"(?<=^GGML_ASSERT: )(.{1,400})": lambda _, text: _fatal(f"GGML_ASSERT: {text}"),
    r"((?:GGML_ASSERT\(|Assertion failed: ).{1,400})": lambda _, text: _fatal(text),
    r"terminate called (?:after throwing an instance of '([\w:]{1,99})'|without)": lambda _, kind: _thrown(
        kind
    ),
    rf"(?:what\(\):  |(?<=^what\(\):  )){_TEXT}": lambda _, text: _thrown(text),
    rf"libc\+\+abi: terminating [\w ]{{1,40}} of type {_TEXT}": lambda _, text: _thrown(text),
    r"(?<=^SIG[A-Z]{4}: )(segmentation violation|abort|trace trap)$": lambda _, text: _fatal(
        f"signal: {text}"
    ),
    r"(?<=^SIG[A-Z]{3}: )(bus error|illegal instruction|floating-point exception)$": lambda _, text: _fatal(
        f"signal: {text}"
    ),
    r"(Exception 0x[0-9a-f]{8}) 0x": lambda _, text: _fatal(text),
    rf"(?<=^panic: ){_TEXT}": lambda _, text: _panic(text),
    r"(?:created by )?github\.com/ollama/ollama/(?:runner/\w{1,20}|(?:x/)?mlxrunner)\.": lambda _: (
        RunnerStack()
    ),
    rf"fatal error: {_TEXT}": lambda _, text: _panic(text, "fatal error"),
    rf"[\d/]{{10}} [\d:]{{8}} {_SERVING}{_TEXT}": lambda _, text: _recovered(text),
    # Go's default format, which Ollama uses until it has set up its own.
    rf"[\d/]{{10}} [\d:]{{8}} ERROR {_TEXT}": lambda _, text: unknown_error(_FIELDS.sub("", text), {}),
    r"(?:[\d/]{10} [\d:]{8} )?\[Recovery\] .{21} panic recovered": lambda _: ErrorLogged("panic recovered"),
    rf"(?<=^Error: ){_TEXT}": lambda _, text: ErrorPrinted(Reason.OTHER, f"Error: {causes.gist(text)}"),
}
