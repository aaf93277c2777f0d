"""Lines about a request."""

import math

from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.requests import (
    BatchBegan,
    CacheCompared,
    ChatCut,
    Checkpoint,
    ContextShifted,
    InputTooLong,
    MlxPrompt,
    PromptBegan,
    PromptCacheState,
    PromptCut,
    PromptEnded,
    PromptRejected,
    PromptSaved,
    RunnerAsked,
    SlotBusy,
    SlotCompared,
    SlotReused,
    Task,
    Timing,
    TimingsFollow,
)
from ollama_exporter.records.names import weights_id
from ollama_exporter.records.values import integer


def _prompt_cut(fields: Fields) -> Event:
    limit, prompt, keep, new = (integer(fields.get(key)) for key in ("limit", "prompt", "keep", "new"))
    # `new` always equals `limit`. A smaller number is one whose last digits were cut off.
    kept = max(new or 0, limit or 0) if "prompt" in fields else None
    return PromptCut(kept and limit, prompt if prompt and kept and prompt > kept else None, keep, kept)


def _cut_before_0_4(_: Task | None, n_ctx: str, erased: str, keep: str, shift: str) -> Event:
    kept = int(keep) + int(shift)
    return PromptCut(int(n_ctx), kept + int(erased), int(keep), kept)


def _asked(path: str | None, done: bool) -> Event | None:
    return RunnerAsked(weights_id(path), done) if path else None


def _mlx_prompt(fields: Fields) -> Event | None:
    total, cached = integer(fields.get("total")), integer(fields.get("cached"))
    return MlxPrompt(total, cached) if total and cached is not None and "left" in fields else None


SERVER: Rows = {
    r'truncating input prompt"': _prompt_cut,
    r"truncating (?:input|native chat) messages which exceed": lambda f: ChatCut(),
    r'context limit hit - shifting"': lambda f: ContextShifted(integer(f.get("limit")), None),
    r"llm (embedding|predict) error: the input length exceeds the context length": lambda f, kind: (
        InputTooLong(kind == "embedding")
    ),
    r'evaluating already loaded"': lambda f: _asked(f.get("model"), done=False),
    r'after processing request finished event"': lambda f: _asked(f.get("runner.model"), done=True),
    r'cache (?:hit|miss)" total=': _mlx_prompt,
}

_CHECKPOINT = (
    r"\(pos_min = -?\d{1,9}, pos_max = -?\d{1,9}, n_tokens = <int>,[\w =,-]{0,60}? size = <float> MiB"
)

RUNNER: Rows = {
    r"cached n_tokens = <int>, memory_seq_rm": lambda task, done: BatchBegan(task, int(done)),
    # A prefix of a few tokens is only the template's, and most of the cache shares no more.
    r"- prompt with length {1,9}+<int>, lcp = {1,9}+(\d{2,9}), "
    r"f_keep = [\d.]{5}, (?:f_)?sim = (\d\.\d{3})": lambda _, length, shared, share: CacheCompared(
        int(length), int(shared), float(share)
    ),
    r"- checking sim = [\d.]{5} \(<int>/<int>\)": lambda task, shared, tokens: SlotCompared(
        task, int(shared), int(tokens)
    ),
    r"- skipping, is_processing": SlotBusy,
    r"selected slot by LRU, t_last = <int>": lambda _, last_used: SlotReused(int(last_used)),
    r"- saving prompt with length <int>, total state size = <float> MiB": lambda _, tokens, size: PromptSaved(
        int(tokens), values.mib(size)
    ),
    # Only an embedding keeps no tokens for a context shift.
    r"new prompt, n_ctx_slot = <int>, n_keep = (-?\d{1,9}), (?:task\.n_tokens|n_prompt_tokens) = <int>$": (
        lambda task, cells, keep, tokens: PromptBegan(int(tokens), int(cells), task, keep == "0")
    ),
    r"(prompt )?eval time = {1,12}<float> ms / {1,9}<int> tokens": lambda task, prefill, ms, tokens: Timing(
        bool(prefill), int(tokens), float(ms) / 1000, task
    ),
    r"$": lambda task: task and TimingsFollow(task),
    r"stop processing: (?:n_(?:tokens|past) = <int>, truncated = ([01]))?": lambda task, tokens, truncated: (
        PromptEnded(task, integer(tokens), truncated == "1")
    ),
    r"(?:created|eras(?:ed invalidated|ing old|ing)) context checkpoint (?:<int> of \d{1,4} |[a-z ]{0,40})"
    + _CHECKPOINT: lambda task, held, tokens, size: Checkpoint(
        task, int(tokens), values.mib(size), integer(held)
    ),
    r"- cache state: \d{1,9} prompts, <float> MiB \(limits: <float> MiB(?:, <int> tokens)?": (
        lambda _, size, limit, n_ctx: PromptCacheState(
            values.mib(size), values.mib(limit) or math.inf, integer(n_ctx)
        )
    ),
    r"slot context shift(?:, n_keep = <int>, n_left = <int>,(?: n_discard = <int>)?)?": (
        lambda task, keep, left, discarded: ContextShifted(
            int(keep) + int(left) + 1 if left else None, task, int(discarded or 0)
        )
    ),
    r"task id = <int>, error: (?:request|input) \(<int> tokens\) "
    r"(?:(?:exceeds the available|is larger than the max) context size \(<int> "
    r"|is too large to(?:[\w .]{1,60}\(current batch size: <int>\))?)": (
        lambda _, task, tokens, cells, batch: PromptRejected(
            int(tokens), integer(cells), integer(batch), int(task)
        )
    ),
    r"INFO \[update_slots\] input truncated \| n_ctx=<int> n_erase=<int> n_keep=<int> n_left=\d{1,9} "
    r"n_shift=<int>": _cut_before_0_4,
}
