"""Lines that Ollama's Go code logs: `time=... level=... msg="..." key=value`."""

import re
from collections.abc import Callable

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.grammar.settings import from_config_line
from ollama_exporter.grammar.table import Table
from ollama_exporter.records import events as ev
from ollama_exporter.records import values
from ollama_exporter.records.names import canonical, weights_id
from ollama_exporter.records.runner import Failure, LoadTrouble, RunnerFacts
from ollama_exporter.records.values import integer

Fields = dict[str, str]

LINE = re.compile(r'time=(\S{1,40}) level=([A-Z]{1,5})\S{0,3} (?:source=\S{1,99} )?msg="?')
_OWN_LINE = re.compile(
    r"time=\S{1,40} level=\w{1,9} source="
    r"(?:routes|sched|server|llama_server|runner|images|gpu|types|ggml)\.go:"
)
_MESSAGE = re.compile(r'(?<=")[^"\\]*(?:\\.[^"\\]*)*"?|\S*')
_FIELD = re.compile(r' "?([\w. ]{1,40}?)"?=(?:"([^"\\]*(?:\\.[^"\\]*)*)("?)|(\S*))')
_REQUEST_FIELD = re.compile(r"[{ ](\w{1,20}):(\w{0,20})(?=[ \[}])")

# The first that fits wins: the text of one failure can quote the errors that led to it.
_FAILURES = [
    (re.compile(pattern), reason)
    for pattern, reason in (
        ("(?i)cache quantization requires|quantized V cache|unsupported cache type", Failure.CACHE_TYPE),
        ("more system memory|allocate CPU|allocate \\w{1,9}_Host|std::bad_alloc", Failure.HOST_MEMORY),
        (
            "cudaMalloc|(?:CUDA|ROCm) error: out of memory|OutOfDeviceMemory|Device memory allocation"
            "|allocate (?:CUDA|ROCm|Vulkan|Metal|SYCL)",
            Failure.GPU_MEMORY,
        ),
        ("signal: (?:killed|terminated)|exit code -1", Failure.KILLED),
        ("timed out|context canceled|deadline exceeded|connection closed", Failure.TIMEOUT),
    )
]


def _started(fields: Fields) -> ev.Event | None:
    facts = parse_command(fields.get("cmd", "").split())
    return ev.LoadStarted(facts) if facts else None


def _load_request(fields: Fields) -> ev.Event | None:
    request = dict(_REQUEST_FIELD.findall(fields.get("request", "")))
    total, slots = integer(request.get("KvSize")) or None, integer(request.get("Parallel")) or None
    if request.get("Operation") != "commit":
        return ev.LoadTried(RunnerFacts(total_context=total, parallel=slots)) if total else None
    kind, layers = request.get("KvCacheType"), request.get("GPULayers")
    return RunnerFacts(
        total_context=total,
        parallel=slots,
        batch=integer(request.get("BatchSize")) or None,
        flash_attention=values.switch(request.get("FlashAttention")),
        kv_cache_type=None if kind is None else values.cache_type(kind or "f16"),
        layers_offloaded=None if layers is None else integer(layers or "0"),
    )


def _buffer(fields: Fields, what: str) -> ev.Event | None:
    device, size = fields.get("device") or fields.get("buffer", ""), values.size(fields.get("size"))
    if size is None or not re.fullmatch(r"\w{1,24}", device):
        return None
    holds = ev.Holds.CACHE if what == "kv cache" else ev.Holds.WEIGHTS
    return ev.Buffer(holds, values.device(device), size, from_llama_cpp=False)


def _device(fields: Fields) -> ev.Event | None:
    if not re.fullmatch(r"[A-Za-z]{1,16}", fields.get("library", "")):
        return None
    return ev.DeviceFound(
        id=fields.get("id", "")[:64],
        library=fields["library"].lower(),
        integrated=fields.get("type") == "iGPU",
        total=values.size(fields.get("total")),
        available=values.size(fields.get("available")),
    )


def _clamped(fields: Fields) -> ev.Event:
    # Up to 0.11.4 num_ctx is the total over num_parallel slots.
    requested = (integer(fields.get("num_ctx")) or 0) // (integer(fields.get("num_parallel")) or 1)
    trained = integer(fields.get("n_ctx_train"))
    return ev.LoadForetold(RunnerFacts(requested_context=requested or None, trained_context=trained))


def _cache_type_refused(fields: Fields, flash_attention: str = "") -> ev.Event | None:
    refused = values.cache_type(fields.get("type"))
    facts = RunnerFacts(refused_cache_type=refused, flash_attention=values.switch(flash_attention))
    return None if refused in (None, "f16") else ev.LoadForetold(facts)


def _prompt_cut(fields: Fields) -> ev.Event:
    limit, prompt, keep, new = (integer(fields.get(key)) for key in ("limit", "prompt", "keep", "new"))
    # `new` always equals `limit`. A smaller number is one whose last digits were cut off.
    kept = max(new or 0, limit or 0) if "prompt" in fields else None
    return ev.PromptCut(kept and limit, prompt if prompt and kept and prompt > kept else None, keep, kept)


def _failed(fields: Fields) -> ev.Event:
    error, model = fields.get("error", ""), fields.get("model")
    reason = next((reason for pattern, reason in _FAILURES if pattern.search(error)), Failure.OTHER)
    return ev.LoadFailed(reason, weights_id(model) if model else None)


def _named(model: str | None, weights: str | None = None) -> ev.Event | None:
    return ev.LoadNamed(canonical(model), weights and weights_id(weights)) if model else None


_SHAPES = Table[Callable[..., ev.Event | None]](
    {
        r'server config"': lambda f: from_config_line(f.get("env", "")),
        r"Listening on \S{1,99} \(version ([\w.+-]{1,40})\)": lambda f, version: ev.ServerStarted(version),
        r'inference compute"': _device,
        r'vram-based default context"': lambda f: (
            ev.DefaultContext(tokens) if (tokens := integer(f.get("default_num_ctx"))) else None
        ),
        r"(?:llama-server )?GPU discovery watchdog timed out": lambda f: ev.Notice.GPU_DISCOVERY_TIMED_OUT,
        r"failure during (?:llama-server )?GPU discovery": lambda f: (
            ev.Notice.GPU_DISCOVERY_TIMED_OUT if re.search("timeout|deadline", f.get("error", "")) else None
        ),
        r"(?:llama-server )?model (?:requires more|predicted to exceed)[\w ]{1,60}, evicting": lambda f: (
            ev.Notice.EVICTION
        ),
        r'requested context size too large for model"': _clamped,
        r"quantized kv cache requested but flash attention (disabled)": _cache_type_refused,
        r"kv cache type not supported by model": _cache_type_refused,
        r"OLLAMA_FLASH_ATTENTION must be enabled to use a quantized": _cache_type_refused,
        r"model architecture does not currently support parallel": lambda f: ev.LoadForetold(
            RunnerFacts(parallel_forced=True)
        ),
        r"llama-server load failed; reducing automatic context": lambda f: ev.LoadForetold(
            RunnerFacts(context_reduced=True)
        ),
        r'offload(?: to \w{1,9}")? (?:library|layers\.requested)=': lambda f: ev.LoadForetold(
            RunnerFacts(
                layers_offloaded=integer(f.get("layers.offload")), layers_total=integer(f.get("layers.model"))
            )
        ),
        r'starting (?:llama server|runner|llama-server)"': _started,
        r'starting mlx runner subprocess"': lambda f: ev.LoadStarted(
            RunnerFacts(weights=weights_id(f.get("model", "")), port=integer(f.get("port")))
        ),
        r'loading model" "model layers"=<int>': lambda f, layers: RunnerFacts(layers_total=int(layers)),
        r"load request=": _load_request,
        r'(model weights|kv cache)"': _buffer,
        r'total memory"': lambda f: ev.LoadStep.SUMMARY_ENDED,
        r"offloaded <int>/<int> layers to GPU": lambda f, offloaded, total: RunnerFacts(
            layers_offloaded=int(offloaded), layers_total=int(total)
        ),
        r"(?:llama runner|llama-server) started in <float> s": lambda f, took: ev.LoadFinished(float(took)),
        r'mlx runner is ready"': lambda f: ev.LoadFinished(None),
        r'template selection"': lambda f: _named(f.get("model")),
        r'finished setting up"': lambda f: _named(f.get("runner.name"), f.get("runner.model")),
        r'loaded runners"': lambda f: ev.LoadRegistered(integer(f.get("count"))),
        r'model request too large for system"': lambda f: LoadTrouble(
            Failure.HOST_MEMORY, True, values.size(f.get("requested")), values.size(f.get("available"))
        ),
        r'model is too large for system memory"': lambda f: ev.LoadFailed(Failure.HOST_MEMORY, None),
        r'(?:Load failed|NewLlamaServer failed|failed to create server|error loading llama server)"': _failed,
        r'truncating input prompt"': _prompt_cut,
        r"truncating (?:input|native chat) messages which exceed": lambda f: ev.ChatCut(),
        r'context limit hit - shifting"': lambda f: ev.ContextShifted(integer(f.get("limit")), None),
    }
)


def is_ollamas(text: str) -> bool:
    """Any Go program can log in this format, but few from files with these names."""
    return bool(_OWN_LINE.match(text))


def parse(line: re.Match[str]) -> ev.Event | None:
    """The event in a line that LINE has matched."""
    text, start = line.string, line.end()
    found = _SHAPES.find(text, start)
    if not found:
        return None
    build, captured = found
    message = _MESSAGE.match(text, start)
    fields = {
        # A quote that never closes was cut off, perhaps within its last word.
        key: bare or (quoted if closed else quoted.rpartition(" ")[0] + " ")
        for key, quoted, closed, bare in _FIELD.findall(text, message.end() if message else start)
        if bare or quoted or closed
    }
    event = build(fields, *captured)
    # With OLLAMA_DEBUG each trial allocation prints a summary of its own.
    return None if line[2] == "DEBUG" and isinstance(event, ev.Buffer) else event
