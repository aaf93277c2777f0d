"""Lines that llama.cpp prints. Function names and padding change between builds, so only bodies count."""

import math
import re
from collections.abc import Callable

from ollama_exporter.grammar.settings import from_config_line
from ollama_exporter.grammar.table import Table
from ollama_exporter.records import events as ev
from ollama_exporter.records import values
from ollama_exporter.records.runner import HOST, Failure, LoadTrouble, RunnerFacts
from ollama_exporter.records.units import MIB

_HEAD = re.compile(
    r"slot {1,12}\S{1,20}: id {1,3}(\d{1,4}) \| task (-?\d{1,12}) \| {0,12}"
    r"|(?:srv {1,14})?[\w()]{1,64}: {1,20}"
    r"| {0,12}"
)


def _mib(text: str) -> int:
    return round(float(text) * MIB)


def _buffer(_: ev.Task | None, device: str, kind: str, size: str) -> ev.Event:
    holds = ev.Holds.CACHE if kind in (" KV", " RS") else ev.Holds.WEIGHTS
    return ev.Buffer(holds, values.device(device), _mib(size), from_llama_cpp=True)


def _allocation_failed(_: ev.Task | None, device: str) -> ev.Event:
    on_host = values.device(device) == HOST
    return LoadTrouble(Failure.HOST_MEMORY if on_host else Failure.GPU_MEMORY, fatal=False)


def _cut_before_0_4(_: ev.Task | None, n_ctx: str, erased: str, keep: str, shift: str) -> ev.Event:
    kept = int(keep) + int(shift)
    return ev.PromptCut(int(n_ctx), kept + int(erased), int(keep), kept)


_SHAPES = Table[Callable[..., ev.Event | None]](
    {
        r"new prompt, n_ctx_slot = <int>, n_keep = -?\d{1,9}, (?:task\.n_tokens|n_prompt_tokens) = <int>$": (
            lambda task, cells, tokens: ev.PromptBegan(int(tokens), int(cells), task)
        ),
        r"(prompt )?eval time = {1,12}<float> ms / {1,9}<int> tokens": lambda task, prefill, ms, tokens: (
            ev.Timing(bool(prefill), int(tokens), float(ms) / 1000, task)
        ),
        r"$": lambda task: task and ev.TimingsFollow(task),
        r"stop processing: ": ev.PromptEnded,
        r"- cache state: \d{1,9} prompts, <float> MiB \(limits: <float> MiB(?:, <int> tokens)?": (
            lambda _, size, limit, n_ctx: ev.PromptCacheState(
                _mib(size), _mib(limit) or math.inf, values.integer(n_ctx)
            )
        ),
        r"slot context shift(?:, n_keep = <int>, n_left = <int>,)?": lambda task, keep, left: (
            ev.ContextShifted(int(keep) + int(left) + 1 if left else None, task)
        ),
        r"task id = <int>, error: (?:request|input) \(<int> tokens\) "
        r"(?:(?:exceeds the available|is larger than the max) context size \(<int> |is too large to)": (
            lambda _, task, tokens, cells: ev.PromptRejected(int(tokens), values.integer(cells), int(task))
        ),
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
        r"([A-Z]\w{1,23})( model| KV| RS|) buffer size = {1,9}<float> MiB": _buffer,
        r"fitting params to free memory took": lambda _: ev.LoadStep.TRIALS_ENDED,
        r"creating MTP draft context|loading draft model": lambda _: RunnerFacts(has_draft=True),
        r"prompt cache is enabled, size limit: (?:<int> MiB|no limit)": lambda _, limit: RunnerFacts(
            prompt_cache_limit=_mib(limit) if limit else math.inf
        ),
        r"prompt cache is disabled": lambda _: RunnerFacts(prompt_cache_limit=0),
        r"failed to initialize (?:CUDA|ROCm)": lambda _: RunnerFacts(gpu_failed=True),
        r"V cache quantization requires flash_attn|quantized V cache was requested": lambda _: LoadTrouble(
            Failure.CACHE_TYPE, fatal=True
        ),
        r"(?:error loading model: )?(?:failed|unable) to allocate (\w{1,24}) buffer": _allocation_failed,
        r"allocating [\d.]{1,20} MiB on device \d{1,3}: cudaMalloc failed|Device memory allocation of size"
        r"|(?:CUDA|ROCm) error: out of memory": lambda _: LoadTrouble(Failure.GPU_MEMORY, fatal=False),
        r"\d{4}/\d\d/\d\d [\d:]{8} \w{1,20}\.go:\d{1,6}: INFO server config env=\"(.*)": lambda _, env: (
            from_config_line(env)
        ),
        r"INFO \[update_slots\] input truncated \| n_ctx=<int> n_erase=<int> n_keep=<int> n_left=\d{1,9} "
        r"n_shift=<int>": _cut_before_0_4,
    }
)


def parse(text: str) -> ev.Event | None:
    head = _HEAD.match(text)
    found = head and _SHAPES.find(text, head.end())
    if not head or not found:
        return None
    build, captured = found
    return build((int(head[1]), int(head[2])) if head[1] else None, *captured)
