"""Lines about a request."""

import math

from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.requests import (
    ChatCut,
    ContextShifted,
    PromptBegan,
    PromptCacheState,
    PromptCut,
    PromptEnded,
    PromptRejected,
    Task,
    Timing,
    TimingsFollow,
)
from ollama_exporter.records.values import integer


def _prompt_cut(fields: Fields) -> Event:
    limit, prompt, keep, new = (integer(fields.get(key)) for key in ("limit", "prompt", "keep", "new"))
    # `new` always equals `limit`. A smaller number is one whose last digits were cut off.
    kept = max(new or 0, limit or 0) if "prompt" in fields else None
    return PromptCut(kept and limit, prompt if prompt and kept and prompt > kept else None, keep, kept)


def _cut_before_0_4(_: Task | None, n_ctx: str, erased: str, keep: str, shift: str) -> Event:
    kept = int(keep) + int(shift)
    return PromptCut(int(n_ctx), kept + int(erased), int(keep), kept)


SERVER: Rows = {
    r'truncating input prompt"': _prompt_cut,
    r"truncating (?:input|native chat) messages which exceed": lambda f: ChatCut(),
    r'context limit hit - shifting"': lambda f: ContextShifted(integer(f.get("limit")), None),
}

RUNNER: Rows = {
    r"new prompt, n_ctx_slot = <int>, n_keep = -?\d{1,9}, (?:task\.n_tokens|n_prompt_tokens) = <int>$": (
        lambda task, cells, tokens: PromptBegan(int(tokens), int(cells), task)
    ),
    r"(prompt )?eval time = {1,12}<float> ms / {1,9}<int> tokens": lambda task, prefill, ms, tokens: Timing(
        bool(prefill), int(tokens), float(ms) / 1000, task
    ),
    r"$": lambda task: task and TimingsFollow(task),
    r"stop processing: ": PromptEnded,
    r"- cache state: \d{1,9} prompts, <float> MiB \(limits: <float> MiB(?:, <int> tokens)?": (
        lambda _, size, limit, n_ctx: PromptCacheState(
            values.mib(size), values.mib(limit) or math.inf, values.integer(n_ctx)
        )
    ),
    r"slot context shift(?:, n_keep = <int>, n_left = <int>,)?": lambda task, keep, left: ContextShifted(
        int(keep) + int(left) + 1 if left else None, task
    ),
    r"task id = <int>, error: (?:request|input) \(<int> tokens\) "
    r"(?:(?:exceeds the available|is larger than the max) context size \(<int> |is too large to)": (
        lambda _, task, tokens, cells: PromptRejected(int(tokens), values.integer(cells), int(task))
    ),
    r"INFO \[update_slots\] input truncated \| n_ctx=<int> n_erase=<int> n_keep=<int> n_left=\d{1,9} "
    r"n_shift=<int>": _cut_before_0_4,
}
