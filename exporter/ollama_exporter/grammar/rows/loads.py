"""Lines about a load, from its settings to its end."""

import math
import re

from ollama_exporter.grammar import causes
from ollama_exporter.grammar.command import parse_command
from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.events.loads import (
    CacheBuilt,
    LoadFailed,
    LoadFinished,
    LoadForetold,
    LoadNamed,
    LoadRegistered,
    LoadRetried,
    LoadStarted,
    LoadTried,
)
from ollama_exporter.records.events.requests import Task
from ollama_exporter.records.names import canonical, is_name, weights_id
from ollama_exporter.records.runner import Failure, LoadTrouble, RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.values import integer

_REQUEST_FIELD = re.compile(r"[{ ](\w{1,20}):(\w{0,20})(?=[ \[}])")

_CACHE_TYPE = re.compile("(?i)cache quantization requires|quantized V cache|unsupported cache type")
_TOO_LARGE_FOR_MLX = re.compile("model requires .{1,20} but only .{1,20} are available")
_KILLED = re.compile("signal: (?:killed|terminated)|exit code -1")
_TIMEOUT = re.compile("timed out|timeout waiting|context canceled|deadline exceeded|connection closed")
_PREAMBLE = re.compile(r"(?:llama runner|llama-server) process has terminated: (?:exit status \w+: )?")


def _started(fields: Fields) -> Event | None:
    facts = parse_command(fields.get("cmd", "").split())
    return LoadStarted(facts) if facts else None


def _weights_named(fields: Fields) -> Event | None:
    weights = weights_id(fields.get("model", ""))
    return None if is_name(weights) else RunnerFacts(weights=weights)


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


def _failure(error: str) -> Failure:
    """The first that fits wins: the text of one failure can quote the errors that led to it."""
    reason = causes.reason(error)
    if _CACHE_TYPE.search(error):
        return Failure.CACHE_TYPE
    if reason is Reason.HOST_MEMORY:
        return Failure.HOST_MEMORY
    if reason is Reason.GPU_MEMORY or _TOO_LARGE_FOR_MLX.search(error):
        return Failure.GPU_MEMORY
    if _KILLED.search(error):
        return Failure.KILLED
    return Failure.TIMEOUT if _TIMEOUT.search(error) else Failure.OTHER


def _failed(fields: Fields) -> Event:
    error, model = causes.unquoted(fields.get("error", "")), fields.get("model")
    weights = weights_id(model) if model else None
    # Before a runner starts, the scheduler gives the model's name in place of its weights.
    name = weights if weights and is_name(weights) else None
    return LoadFailed(_failure(error), weights, causes.cleaned(_PREAMBLE.sub("", error)) or None, name)


def _mlx_started(fields: Fields) -> Event:
    name = weights_id(model) if (model := fields.get("model")) else None
    facts = RunnerFacts(weights=name, port=integer(fields.get("port")), engine=Engine.MLX, parallel=1)
    return LoadStarted(facts, name)


def _reduced(fields: Fields) -> Event:
    failed = integer(fields.get("effective_num_ctx") or fields.get("old_num_ctx"))
    return LoadForetold(RunnerFacts(context_reduced=True, reduced_from=failed))


def _cache_built(_: Task | None, cells: str, slots: str, kind: str) -> Event:
    facts = RunnerFacts(parallel=integer(slots) or None, kv_cache_type=values.cache_type(kind))
    return CacheBuilt(facts, integer(cells) or None)


def _named(model: str | None, weights: str | None = None) -> Event | None:
    return LoadNamed(canonical(model), weights and weights_id(weights)) if model else None


SERVER: Rows = {
    r'requested context size too large for model"': _clamped,
    r"quantized kv cache requested but flash attention (disabled)": _cache_type_refused,
    r"kv cache type not supported by model": _cache_type_refused,
    r"OLLAMA_FLASH_ATTENTION must be enabled to use a quantized": _cache_type_refused,
    r"model architecture does not currently support parallel": lambda f: LoadForetold(
        RunnerFacts(parallel_forced=True)
    ),
    r"llama-server load failed; reducing automatic context": _reduced,
    r"llama-server startup failed with projector GPU offload; retrying": lambda f: LoadRetried(),
    r'offload(?: to \w{1,9}")? (?:library|layers\.requested)=': lambda f: LoadForetold(
        RunnerFacts(
            layers_offloaded=integer(f.get("layers.offload")), layers_total=integer(f.get("layers.model"))
        )
    ),
    r'starting (?:llama server|runner|llama-server)"': _started,
    r'starting mlx runner subprocess"': _mlx_started,
    # The command line of a split model names no blob.
    r'loading model via llama-server"': _weights_named,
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
    r'failed to load model metadata"': _failed,
}

RUNNER: Rows = {
    r"n_ctx {1,24}= <int>$": lambda _, n: RunnerFacts(n_ctx=int(n) or None),
    r"n_ctx_(?:per_)?seq {1,24}= <int>$": lambda _, n: RunnerFacts(slot_cells=int(n) or None),
    r"n_seq_max {1,24}= <int>$": lambda _, n: RunnerFacts(parallel=int(n) or None),
    r"n_ctx_train {1,24}= <int>$": lambda _, n: RunnerFacts(trained_context=int(n) or None),
    r"(?:flash_attn {1,24}=|Flash Attention(?:(?: was auto| not supported), set to)?)"
    r" (0|1|enabled|disabled)": (lambda _, state: RunnerFacts(flash_attention=values.switch(state))),
    r"(?:KV self )?size {1,2}= {1,9}[\d.]{1,20} MiB"
    r"(?: \( {0,6}<int> cells, {1,4}\d{1,4} layers, {1,3}<int>/ ?\d{1,4} seqs\))?"
    r", K \((\w{1,8})\)": _cache_built,
    r"offloaded <int>/<int> layers to GPU": lambda _, offloaded, total: RunnerFacts(
        layers_offloaded=int(offloaded), layers_total=int(total)
    ),
    r"creating MTP draft context|loading draft model": lambda _: RunnerFacts(has_draft=True),
    r"prompt cache is enabled, size limit: (?:<int> MiB|no limit)": lambda _, limit: RunnerFacts(
        prompt_cache_limit=values.mib(limit) if limit else math.inf
    ),
    r"prompt cache is disabled": lambda _: RunnerFacts(prompt_cache_limit=0),
    r"failed to initialize (?:CUDA|ROCm)": lambda _: RunnerFacts(gpu_failed=True),
    r"V cache quantization requires|quantized V cache (?:was requested|requires)": lambda _: LoadTrouble(
        Failure.CACHE_TYPE, fatal=True
    ),
}
