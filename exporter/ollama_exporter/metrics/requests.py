"""Metrics of requests, and of the text that they lost."""

from collections.abc import Callable, Iterator

from ollama_exporter.metrics.family import Family, Series, Value, counted, keyed, per_loaded, per_tally
from ollama_exporter.records.request import Loss
from ollama_exporter.records.snapshot import (
    CONTEXT_TOKENS,
    FILL_RATIOS,
    Count,
    Cut,
    Histogram,
    ModelTally,
    Snapshot,
)
from ollama_exporter.records.thresholds import WINDOW

_EMBEDDING_LIMITS = {"batch": Loss.EMBEDDING_CUT_TO_BATCH, "context": Loss.EMBEDDING_CUT_TO_CONTEXT}
_REJECTED = (Loss.REJECTED, Loss.REJECTED_BY_BATCH)


def _histogram(
    name: str, text: str, bounds: tuple[float, ...], read: Callable[[ModelTally], Value]
) -> Family:
    """Only for models in use. Hundreds of installed ones would each have a histogram of zeros."""
    empty = Histogram(bounds, (0,) * (len(bounds) + 1), 0)

    def series(snapshot: Snapshot) -> Iterator[Series]:
        loaded = {runner.label for runner in snapshot.loaded}
        for model, tally in snapshot.tallies.items() if snapshot.visible.prompts else ():
            if model in loaded or Count.REQUESTS in tally.counts:
                yield (model,), read(tally) or empty

    return Family("histogram", name, ("model",), text, series)


def _from_tasks(name: str, count: Count | Loss, text: str) -> Family:
    return counted(name, count, f"{text}, from the log of 0.30+.", lambda s: s.visible.prompts)


def _last(name: str, text: str, *losses: Loss) -> Family:
    def read(tally: ModelTally) -> float | None:
        return max(filter(None, map(tally.last_losses.get, losses)), default=None)

    return per_tally("gauge", f"{name}_last_timestamp_seconds", text, read)


def _longest_cut(name: str, text: str, read: Callable[[Cut], Value]) -> Family:
    def series(snapshot: Snapshot) -> Iterator[Series]:
        since = snapshot.now - WINDOW if snapshot.now else -1
        for model, tally in snapshot.tallies.items():
            if cut := next((cut for cut in tally.longest_cuts if (cut.request.time or 0) > since), None):
                yield (model,), read(cut)

    return Family("gauge", f"prompt_truncation_longest_{name}_tokens", ("model",), text, series)


def _last_embedding_cuts(snapshot: Snapshot) -> Iterator[Series]:
    for model, tally in snapshot.tallies.items():
        for limit, loss in _EMBEDDING_LIMITS.items() if tally.last_losses else ():
            yield (model, limit), tally.last_losses.get(loss)


LOST_TEXT = [
    counted(
        "prompt_truncations_total",
        Loss.PROMPT_CUT,
        "Prompts cut to fit the context.",
        lambda s: s.visible.log,
    ),
    counted(
        "prompt_dropped_tokens_total",
        Count.DROPPED_TOKENS,
        "Tokens cut from prompts.",
        lambda s: s.visible.log,
    ),
    _last(
        "prompt_truncation",
        "When a prompt was last cut, even if that was before the exporter started.",
        Loss.PROMPT_CUT,
    ),
    per_tally(
        "gauge",
        "prompt_truncation_last_prompt_tokens",
        "Length of the last prompt that was cut.",
        lambda t: t.last_cut and t.last_cut.request.sent,
    ),
    per_tally(
        "gauge",
        "prompt_truncation_last_needed_context_tokens",
        "Context that would have held the last prompt that was cut.",
        lambda t: t.last_cut and t.last_cut.holding_context,
    ),
    _longest_cut(
        "prompt", "Length of the longest prompt cut in the last hour.", lambda cut: cut.request.sent
    ),
    _longest_cut("context", "Context in force when that prompt was cut.", lambda cut: cut.request.context),
    _longest_cut(
        "needed_context", "Context that would have held that prompt.", lambda cut: cut.holding_context
    ),
    counted(
        "context_shifts_total",
        Loss.CONTEXT_SHIFTED,
        "Times that generation filled the context and half was dropped. Before 0.30, needs OLLAMA_DEBUG.",
        lambda s: s.visible.shifts,
    ),
    counted(
        "prompts_rejected_total",
        _REJECTED,
        "Prompts and embedding inputs refused as too long. Ollama's own refusals need the proxy.",
        lambda s: s.visible.refusals,
    ),
    _last(
        "prompt_rejection", "When a prompt or an embedding input was last refused as too long.", *_REJECTED
    ),
    counted(
        "chat_truncations_total",
        Loss.HISTORY_DROPPED,
        "Chat requests whose oldest messages were dropped. Only with OLLAMA_DEBUG or the proxy.",
        lambda s: s.visible.chat_cuts,
    ),
    _last("chat_truncation", "When chat history was last dropped.", Loss.HISTORY_DROPPED),
    counted(
        "chat_truncations_inferred_total",
        Loss.HISTORY_INFERRED,
        "The same where it is not seen exactly, inferred from the prompt cache's lines of 0.30+.",
        lambda s: s.visible.inferred_chat_cuts,
    ),
    _last(
        "chat_truncation_inferred",
        "When chat history was last dropped, by that inference.",
        Loss.HISTORY_INFERRED,
    ),
    counted(
        "embedding_truncations_total",
        tuple(_EMBEDDING_LIMITS.values()),
        "Embedding inputs cut to the batch or the context. Logged from 0.13.3.",
        lambda s: s.visible.embedding_cuts,
    ),
    Family(
        "gauge",
        "embedding_truncation_last_timestamp_seconds",
        ("model", "limit"),
        "When an embedding input was last cut to the batch, which num_batch sets, or to the context.",
        _last_embedding_cuts,
    ),
    _from_tasks("reply_truncations_total", Loss.REPLY_STOPPED, "Replies stopped by the end of the context"),
    _last("reply_truncation", "When a reply was last stopped by the end of the context.", Loss.REPLY_STOPPED),
]


TRAFFIC = [
    Family(
        "counter",
        "api_requests_total",
        ("path", "code"),
        "Requests in the access log, without the exporter's own.",
        lambda s: s.requests.items() if s.visible.access else (),
    ),
    keyed(
        "histogram",
        "api_request_duration_seconds",
        "path",
        "Duration of the requests in the access log, queueing and loading included.",
        lambda s: s.request_durations if s.visible.access else {},
    ),
    _from_tasks(
        "model_requests_total", Count.REQUESTS, "Requests that a runner ended, one for each embedding input"
    ),
    per_loaded(
        "gauge",
        "model_requests_running",
        "Requests that the runner is at work on, from the log of 0.30+. Ollama's queue is not in it.",
        lambda m: m.running,
        sum,
    ),
    per_loaded(
        "gauge",
        "model_weights_names",
        "Installed names that share the runner. Above 1, its requests may be for any of them.",
        lambda m: len(m.names),
    ),
    _from_tasks("prompt_tokens_total", Count.PROMPT_TOKENS, "Prompt tokens evaluated, without cached ones"),
    _from_tasks("prompt_cached_tokens_total", Count.CACHED_TOKENS, "Prompt tokens that came from the cache"),
    _from_tasks("prefill_seconds_total", Count.PREFILL_SECONDS, "Time spent evaluating prompts"),
    _from_tasks("generated_tokens_total", Count.GENERATED_TOKENS, "Tokens generated"),
    _from_tasks("generation_seconds_total", Count.GENERATION_SECONDS, "Time spent generating"),
    _histogram(
        "context_fill_ratio",
        "Prompt length over context, after any cut, from the log of 0.30+.",
        FILL_RATIOS,
        lambda t: t.fill,
    ),
    _histogram(
        "request_context_tokens",
        "The prompt before any cut, plus the reply. A loss of unknown size counts as over the context.",
        CONTEXT_TOKENS,
        lambda t: t.needed,
    ),
    per_loaded(
        "gauge",
        "runner_checkpoint_bytes",
        "Context checkpoints that the runner's slots hold in host memory, from the log.",
        lambda m: m.checkpoints,
        sum,
    ),
]
