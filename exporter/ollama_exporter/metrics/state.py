"""Metrics of how things stand: the server, its models, their runners and memory."""

from ollama_exporter.metrics.family import Family, by_model, keyed, per_loaded, per_loaded_and, single
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.sizing.fit import context_steps, prompt_cache_growth
from ollama_exporter.sizing.price import price


def _info(model: Runner) -> dict[tuple[str, ...], int]:
    applied = model.applied
    settings = (
        (applied.engine, applied.kv_cache_type, str(applied.flash_attention).lower())
        if applied
        else (model.facts.engine or "", "", "")
    )
    assert model.ps
    return {(model.ps.family, model.ps.quantization, *settings): 1}


def _projections(model: Runner) -> dict[str, int]:
    if not (setup := model.setup) or not setup.model.trained_context:
        return {}
    return {str(step): price(setup, step).total for step in context_steps(setup.model.trained_context)}


def _gpu_lost(snapshot: Snapshot) -> bool | None:
    server = snapshot.server
    return bool(server.gpu_lost) if snapshot.up and (server.gpus is not None or server.gpu_lost) else None


SERVER = [
    single("gauge", "up", "Whether Ollama answered /api/ps in the last poll.", lambda s: s.up),
    keyed(
        "gauge",
        "version_info",
        "version",
        "Ollama's version, from /api/version.",
        lambda s: {s.server.version: 1} if s.up and s.server.version else {},
    ),
    single(
        "gauge",
        "server_default_context_tokens",
        "Context of a model whose Modelfile and request set none, from the server's settings.",
        lambda s: s.server.default_context.tokens if s.up and s.server.default_context else None,
    ),
    single(
        "gauge",
        "server_parallel_slots",
        "OLLAMA_NUM_PARALLEL, from the server's settings.",
        lambda s: s.server.settings.parallel if s.up and s.server.settings else None,
    ),
    single(
        "gauge",
        "server_start_time_seconds",
        "When the server started, from /proc or else its log.",
        lambda s: s.server.started if s.up or s.server.resident else None,
    ),
    single(
        "gauge",
        "server_resident_memory_bytes",
        "Resident memory of the server process, without its runners.",
        lambda s: s.server.resident,
    ),
    single(
        "gauge",
        "server_gpus",
        "GPUs that Ollama found when it started, from its log.",
        lambda s: s.server.gpus if s.up else None,
    ),
    single(
        "gauge",
        "server_gpu_lost",
        "Whether Ollama runs without a GPU that it had, or that the host has.",
        _gpu_lost,
    ),
]

MODEL = [
    per_loaded("gauge", "model_loaded", "1 for each model that /api/ps lists.", lambda m: 1),
    Family(
        "gauge",
        "model_info",
        ("model", "family", "quantization", "runner", "kv_cache_type", "flash_attention"),
        "A loaded model and the settings really applied to it.",
        by_model(_info),
    ),
    keyed(
        "gauge",
        "model_disk_bytes",
        "model",
        "Size on disk of each installed model, from /api/tags.",
        lambda s: {model.name: model.size for model in s.installed},
    ),
    per_loaded(
        "gauge",
        "model_reported_bytes",
        "The size in /api/ps, which can be far from what is allocated.",
        lambda m: m.ps and m.ps.size,
        sum,
    ),
    per_loaded("gauge", "model_vram_bytes", "The size_vram in /api/ps.", lambda m: m.ps and m.ps.vram, sum),
    per_loaded_and(
        "model_weights_bytes", "device", "Weights on each device, from the log.", lambda m: m.weights, sum
    ),
    per_loaded(
        "gauge",
        "model_gpu_ratio",
        "Share of weights and cache on a GPU, from the logged buffers or else /api/ps.",
        lambda m: m.gpu_ratio,
        min,
    ),
    per_loaded(
        "gauge",
        "model_expiry_timestamp_seconds",
        "When the model is due to be unloaded. It is in the past while a runner stays busy.",
        lambda m: m.ps and m.ps.expires,
        max,
    ),
]

CONTEXT = [
    per_loaded("gauge", "model_context_tokens", "Context really applied, per slot.", lambda m: m.context),
    per_loaded(
        "gauge",
        "model_context_trained_tokens",
        "Context the model was trained for.",
        lambda m: m.facts.trained_context,
    ),
    per_loaded_and(
        "model_context_configured_tokens",
        "source",
        "Context of a request without num_ctx, and whether the modelfile, the server or a default sets it.",
        lambda m: {m.configured.source: m.configured.tokens} if m.configured else {},
    ),
    per_loaded(
        "gauge",
        "model_context_requested_tokens",
        "Context that was asked for, only while it is clamped to the trained length.",
        lambda m: m.facts.requested_context,
    ),
    per_loaded(
        "gauge",
        "model_context_allocated_tokens",
        "Context of all slots together: the logged n_ctx or KvSize.",
        lambda m: m.facts.allocated_context,
        sum,
    ),
    per_loaded(
        "gauge",
        "model_parallel_slots",
        "Requests the runner serves at once, each with a context of its own.",
        lambda m: m.applied.parallel if m.applied else m.facts.parallel,
    ),
    per_loaded(
        "gauge",
        "model_parallel_forced",
        "Whether Ollama gave the model one slot although more are configured.",
        lambda m: m.parallel_forced,
    ),
]

CACHE = [
    per_loaded(
        "gauge",
        "model_kv_cache_expected_bytes",
        "KV cache and recurrent state, computed from the metadata and the applied settings.",
        lambda m: m.expected_cache,
        sum,
    ),
    per_loaded(
        "gauge",
        "model_kv_cache_exact",
        "Whether the expected size is exact, by known rules and settings and with no log against it.",
        lambda m: m.price and not m.price.doubt,
        min,
    ),
    per_loaded(
        "gauge",
        "model_kv_cache_mispredicted",
        "Whether the logged cache differs from an expected size that should have been exact.",
        lambda m: m.mispredicted,
        max,
    ),
    per_loaded_and(
        "model_kv_cache_allocated_bytes",
        "device",
        "KV cache and recurrent state on each device, from the log.",
        lambda m: m.cache,
        sum,
    ),
    per_loaded_and(
        "model_kv_cache_quantization_ignored",
        "requested",
        "1 while the cache is f16 although a quantised type was asked for.",
        lambda m: {m.ignored_cache_type: 1} if m.ignored_cache_type else {},
        max,
    ),
    per_loaded(
        "gauge",
        "model_kv_cache_token_bytes",
        "Cache that one more token of context costs, over all slots.",
        lambda m: m.price and m.price.per_token,
    ),
    per_loaded(
        "gauge",
        "model_context_fit_tokens",
        "Largest context that fits now and leaves the reserve. With a GPU, without spilling to the CPU.",
        lambda m: m.fit,
    ),
    per_loaded_and(
        "model_projected_bytes",
        "context",
        "Weights, cache, checkpoints, buffers and overhead that the model would take at this context.",
        _projections,
    ),
]

RUNNER = [
    per_loaded("gauge", "runner_up", "Whether the process of a listed model exists.", lambda m: m.up, min),
    per_loaded(
        "gauge",
        "runner_stuck",
        "Whether the runner is 10 minutes past its expiry with no request finishing.",
        lambda m: m.stuck,
        max,
    ),
    per_loaded(
        "gauge",
        "runner_resident_memory_bytes",
        "The runner's VmRSS.",
        lambda m: m.process and m.process.resident,
        sum,
    ),
    per_loaded(
        "gauge",
        "runner_anonymous_memory_bytes",
        "The runner's RssAnon: memory that only swap can free.",
        lambda m: m.process and m.process.anonymous,
        sum,
    ),
    per_loaded(
        "gauge", "runner_swap_bytes", "The runner's VmSwap.", lambda m: m.process and m.process.swap, sum
    ),
    per_loaded(
        "counter",
        "runner_major_faults_total",
        "Page faults of the runner that had to wait for a disk.",
        lambda m: m.process and m.process.major_faults,
        sum,
    ),
    per_loaded(
        "counter",
        "runner_cpu_seconds_total",
        "User and system CPU time of the runner.",
        lambda m: m.process and m.process.cpu_seconds,
        sum,
    ),
    per_loaded(
        "gauge",
        "runner_prompt_cache_bytes",
        "Earlier prompts that llama-server keeps in host memory, from the log. /api/ps leaves them out.",
        lambda m: m.prompt_cache,
        sum,
    ),
    per_loaded(
        "gauge",
        "runner_prompt_cache_limit_bytes",
        "Ceiling of the prompt cache, which LLAMA_ARG_CACHE_RAM sets.",
        lambda m: m.prompt_cache_limit,
        sum,
    ),
    per_loaded(
        "gauge",
        "runner_prompt_cache_growth_bytes",
        "What the prompt cache would add by doubling, up to its ceiling.",
        prompt_cache_growth,
        sum,
    ),
    per_loaded_and(
        "runner_gpu_memory_bytes",
        "gpu",
        "The runner's memory on each GPU, from NVML.",
        lambda m: m.gpu_memory,
        sum,
    ),
    single(
        "gauge",
        "runners_orphaned",
        "Runner processes that serve no model in /api/ps, or whose server has gone.",
        lambda s: None if s.orphans is None else len(s.orphans),
    ),
]

MEMORY = [
    single(
        "gauge",
        "memory_limit_bytes",
        "The host's memory, or the limit of Ollama's cgroup if that is lower.",
        lambda s: s.memory and s.memory.limit,
    ),
    single(
        "gauge",
        "memory_available_bytes",
        "Memory left under the tighter of host and cgroup. Page cache counts as available.",
        lambda s: s.memory and s.memory.available,
    ),
    single(
        "gauge",
        "memory_reserve_bytes",
        "Memory that a fit leaves available: --memory.reserve, or else a share of the limit up to 1 GiB.",
        lambda s: s.memory and s.reserve,
    ),
    single(
        "counter",
        "memory_stalled_seconds_total",
        "Time in which all tasks of Ollama's cgroup, or else the host, waited for memory.",
        lambda s: s.memory and s.memory.stalled_seconds,
    ),
    single(
        "gauge", "host_swap_used_bytes", "Swap in use on the host.", lambda s: s.memory and s.memory.swap_used
    ),
    single("gauge", "host_swap_total_bytes", "Swap on the host.", lambda s: s.memory and s.memory.swap_total),
    keyed(
        "gauge",
        "gpu_memory_used_bytes",
        "gpu",
        "Memory in use on each GPU, from NVML or sysfs.",
        lambda s: {gpu.id: gpu.used for gpu in s.gpus},
    ),
    keyed(
        "gauge",
        "gpu_memory_total_bytes",
        "gpu",
        "Memory of each GPU, from NVML or sysfs, or else from Ollama's log.",
        lambda s: {gpu.id: gpu.total for gpu in s.gpus} or (s.server.gpu_sizes if s.up else {}),
    ),
]
