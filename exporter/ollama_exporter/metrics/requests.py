"""Metrics of requests, and of the text that they lost."""

from collections.abc import Callable, Iterator

from ollama_exporter.metrics.family import Family, Kind, Series, Value, counted, keyed, per_tally
from ollama_exporter.records.snapshot import FILL_RATIOS, Count, Histogram, ModelTally, Snapshot

_NO_PROMPTS = Histogram(FILL_RATIOS, (0,) * (len(FILL_RATIOS) + 1), 0)


def _per_used_model(kind: Kind, name: str, text: str, read: Callable[[ModelTally], Value]) -> Family:
    """For frequent events. Hundreds of installed models would each have a histogram of zeros."""

    def series(snapshot: Snapshot) -> Iterator[Series]:
        loaded = {model.label for model in snapshot.loaded}
        for model, tally in snapshot.tallies.items() if snapshot.visible.prompts else ():
            if model in loaded or tally.fill or Count.PROMPT_TOKENS in tally.counts:
                yield (model,), read(tally)

    return Family(kind, name, ("model",), text, series)


def _token_counter(name: str, count: Count, text: str) -> Family:
    return per_tally(
        "counter",
        name,
        f"{text}, from the log of 0.30+.",
        lambda t: t.counts.get(count, 0),
        lambda s: s.visible.prompts,
    )


LOST_INPUT = [
    counted(
        "prompt_truncations_total", Count.CUTS, "Prompts cut to fit the context.", lambda s: s.visible.log
    ),
    counted(
        "prompt_dropped_tokens_total",
        Count.DROPPED_TOKENS,
        "Tokens cut from prompts.",
        lambda s: s.visible.log,
    ),
    per_tally(
        "gauge",
        "prompt_truncation_last_timestamp_seconds",
        "When a prompt was last cut, even if that was before the exporter started.",
        lambda t: t.last_cut and t.last_cut.time,
    ),
    per_tally(
        "gauge",
        "prompt_truncation_last_prompt_tokens",
        "Length of the last prompt that was cut.",
        lambda t: t.last_cut and t.last_cut.sent,
    ),
    per_tally(
        "gauge",
        "prompt_truncation_last_needed_context_tokens",
        "Context that would have held the last prompt that was cut.",
        lambda t: t.last_cut and t.last_cut.needed,
    ),
    counted(
        "context_shifts_total",
        Count.SHIFTS,
        "Times that generation filled the context and half was dropped. Before 0.30, needs OLLAMA_DEBUG.",
        lambda s: s.visible.shifts,
    ),
    counted(
        "prompts_rejected_total",
        Count.REJECTED,
        "Prompts that llama-server refused as too long, from the log of 0.30+.",
        lambda s: s.visible.prompts,
    ),
    counted(
        "chat_truncations_total",
        Count.CHAT_CUTS,
        "Chat requests whose oldest messages were dropped. Only with OLLAMA_DEBUG or the proxy.",
        lambda s: s.visible.chat_cuts,
    ),
    per_tally(
        "gauge",
        "chat_truncation_last_timestamp_seconds",
        "When chat history was last dropped.",
        lambda t: t.last_chat_cut,
    ),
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
    _token_counter(
        "prompt_tokens_total", Count.PROMPT_TOKENS, "Prompt tokens evaluated, without cached ones"
    ),
    _token_counter("prefill_seconds_total", Count.PREFILL_SECONDS, "Time spent evaluating prompts"),
    _token_counter("generated_tokens_total", Count.GENERATED_TOKENS, "Tokens generated"),
    _token_counter("generation_seconds_total", Count.GENERATION_SECONDS, "Time spent generating"),
    _per_used_model(
        "histogram",
        "context_fill_ratio",
        "Prompt length over context, after any cut, from the log of 0.30+.",
        lambda t: t.fill or _NO_PROMPTS,
    ),
]
