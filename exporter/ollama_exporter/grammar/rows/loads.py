"""Lines about a load, from its settings to its end."""

import math
import re

from ollama_exporter.grammar.command import parse_command
from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.loads import (
    LoadFailed,
    LoadFinished,
    LoadForetold,
    LoadNamed,
    LoadRegistered,
    LoadStarted,
    LoadTried,
)
from ollama_exporter.records.events.requests import Task
from ollama_exporter.records.names import canonical, weights_id
from ollama_exporter.records.runner import HOST, Failure, LoadTrouble, RunnerFacts
from ollama_exporter.records.values import integer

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


def _started(fields: Fields) -> Event | None:
    facts = parse_command(fields.get("cmd", "").split())
    return LoadStarted(facts) if facts else None


def _load_request(fields: Fields) -> Event | None:
    request = dict(_REQUEST_FIELD.findall(fields.get("request", "")))
    total, slots = integer(request.get("KvSize")) or None, integer(request.get("Parallel")) or None
    if request.get("Operation") != "commit":
        return LoadTried(RunnerFacts(total_context=total, parallel=slots)) if total else None
    kind, layers = request.get("KvCacheType"), request.get("GPULayers")
    return RunnerFacts(
        total_context=total,
        parallel=slots,
        batch=integer(request.get("BatchSize")) or None,
        flash_attention=values.switch(request.get("FlashAttention")),
        kv_cache_type=None if kind is None else values.cache_type(kind or "f16"),
        layers_offloaded=None if layers is None else integer(layers or "0"),
    )


def _clamped(fields: Fields) -> Event:
    # Up to 0.11.4 num_ctx is the total over num_parallel slots.
    requested = (integer(fields.get("num_ctx")) or 0) // (integer(fields.get("num_parallel")) or 1)
    trained = integer(fields.get("n_ctx_train"))
    return LoadForetold(RunnerFacts(requested_context=requested or None, trained_context=trained))


def _cache_type_refused(fields: Fields, flash_attention: str = "") -> Event | None:
    refused = values.cache_type(fields.get("type"))
    facts = RunnerFacts(refused_cache_type=refused, flash_attention=values.switch(flash_attention))
    return None if refused in (None, "f16") else LoadForetold(facts)


def _failed(fields: Fields) -> Event:
    error, model = fields.get("error", ""), fields.get("model")
    reason = next((reason for pattern, reason in _FAILURES if pattern.search(error)), Failure.OTHER)
    return LoadFailed(reason, weights_id(model) if model else None)


def _named(model: str | None, weights: str | None = None) -> Event | None:
    return LoadNamed(canonical(model), weights and weights_id(weights)) if model else None


def _allocation_failed(_: Task | None, device: str) -> Event:
    on_host = values.device(device) == HOST
    return LoadTrouble(Failure.HOST_MEMORY if on_host else Failure.GPU_MEMORY, fatal=False)


SERVER: Rows = {
    r'requested context size too large for model"': _clamped,
    r"quantized kv cache requested but flash attention (disabled)": _cache_type_refused,
    r"kv cache type not supported by model": _cache_type_refused,
    r"OLLAMA_FLASH_ATTENTION must be enabled to use a quantized": _cache_type_refused,
    r"model architecture does not currently support parallel": lambda f: LoadForetold(
        RunnerFacts(parallel_forced=True)
    ),
    r"llama-server load failed; reducing automatic context": lambda f: LoadForetold(
        RunnerFacts(context_reduced=True)
    ),
    r'offload(?: to \w{1,9}")? (?:library|layers\.requested)=': lambda f: LoadForetold(
        RunnerFacts(
            layers_offloaded=integer(f.get("layers.offload")), layers_total=integer(f.get("layers.model"))
        )
    ),
    r'starting (?:llama server|runner|llama-server)"': _started,
    r'starting mlx runner subprocess"': lambda f: LoadStarted(
        RunnerFacts(weights=weights_id(f.get("model", "")), port=integer(f.get("port")))
    ),
    r'loading model" "model layers"=<int>': lambda f, layers: RunnerFacts(layers_total=int(layers)),
    r"load request=": _load_request,
    r"offloaded <int>/<int> layers to GPU": lambda f, offloaded, total: RunnerFacts(
        layers_offloaded=int(offloaded), layers_total=int(total)
    ),
    r"(?:llama runner|llama-server) started in <float> s": lambda f, took: LoadFinished(float(took)),
    r'mlx runner is ready"': lambda f: LoadFinished(None),
    r'template selection"': lambda f: _named(f.get("model")),
    r'finished setting up"': lambda f: _named(f.get("runner.name"), f.get("runner.model")),
    r'loaded runners"': lambda f: LoadRegistered(integer(f.get("count"))),
    r'model request too large for system"': lambda f: LoadTrouble(
        Failure.HOST_MEMORY, True, values.size(f.get("requested")), values.size(f.get("available"))
    ),
    r'model is too large for system memory"': lambda f: LoadFailed(Failure.HOST_MEMORY, None),
    r'(?:Load failed|NewLlamaServer failed|failed to create server|error loading llama server)"': _failed,
}

RUNNER: Rows = {
    r"n_ctx {1,24}= <int>$": lambda _, n: RunnerFacts(n_ctx=int(n) or None),
    r"n_ctx_(?:per_)?seq {1,24}= <int>$": lambda _, n: RunnerFacts(slot_cells=int(n) or None),
    r"n_seq_max {1,24}= <int>$": lambda _, n: RunnerFacts(parallel=int(n) or None),
    r"n_ctx_train {1,24}= <int>$": lambda _, n: RunnerFacts(trained_context=int(n) or None),
    r"(?:flash_attn {1,24}=|Flash Attention(?: was auto, set to)?) (0|1|enabled|disabled)": (
        lambda _, state: RunnerFacts(flash_attention=values.switch(state))
    ),
    r"(?:KV self )?size {1,2}= {1,9}[\d.]{1,20} MiB"
    r"(?: \([\w ,]{1,40}?<int>/ ?\d{1,4} seqs\))?, K \((\w{1,8})\)": (
        lambda _, slots, kind: RunnerFacts(
            parallel=values.integer(slots) or None, kv_cache_type=values.cache_type(kind)
        )
    ),
    r"offloaded <int>/<int> layers to GPU": lambda _, offloaded, total: RunnerFacts(
        layers_offloaded=int(offloaded), layers_total=int(total)
    ),
    r"creating MTP draft context|loading draft model": lambda _: RunnerFacts(has_draft=True),
    r"prompt cache is enabled, size limit: (?:<int> MiB|no limit)": lambda _, limit: RunnerFacts(
        prompt_cache_limit=values.mib(limit) if limit else math.inf
    ),
    r"prompt cache is disabled": lambda _: RunnerFacts(prompt_cache_limit=0),
    r"failed to initialize (?:CUDA|ROCm)": lambda _: RunnerFacts(gpu_failed=True),
    r"V cache quantization requires flash_attn|quantized V cache was requested": lambda _: LoadTrouble(
        Failure.CACHE_TYPE, fatal=True
    ),
    r"(?:error loading model: )?(?:failed|unable) to allocate (\w{1,24}) buffer": _allocation_failed,
    r"allocating [\d.]{1,20} MiB on device \d{1,3}: cudaMalloc failed|Device memory allocation of size"
    r"|(?:CUDA|ROCm) error: out of memory": lambda _: LoadTrouble(Failure.GPU_MEMORY, fatal=False),
}
