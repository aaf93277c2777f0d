"""The requests dashboard. A figure comes from the log, else from the proxy, and never from both."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from . import panels
from .panels import DASHED, TOKENS, Column, Series, graph
from .promql import needed_context, rate

MODEL = "instance, model"
OF_MODEL = "{{model}} on {{instance}}"
NEEDS_TIMINGS = "Needs Ollama 0.30 or later, or the proxy."
NEEDS_RUNNER_LINES = "Needs the log of Ollama 0.30 or later."
TOKENS_A_SECOND = "suffix:tokens/s"


def _a_minute(counter: str, by: str = MODEL) -> str:
    return f"60 * {rate(counter, by)} > 0"


def _quantile(share: float, histogram: str, by: str) -> str:
    """A quiet period gives NaN, which the comparison drops so that `or` can fall back."""
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', f'le, {by}')}) >= 0"


def _spread(legend: str, by: str, *histograms: str) -> list[Series]:
    return [
        Series(f"{legend}, {name}", " or ".join(_quantile(share, h, by) for h in histograms), style)
        for name, share, style in (("median", 0.5, {}), ("95th percentile", 0.95, DASHED))
    ]


def _logged_speed(tokens: str, seconds: str) -> str:
    return f"{rate(f'ollama_{tokens}', MODEL)} / ({rate(f'ollama_{seconds}', MODEL)} > 0)"


def _proxied_speed(tokens: str, seconds: str) -> str:
    """Only the native API reports durations, so the tokens of other endpoints are left out."""
    timed = f"rate(ollama_proxy_{seconds}[$__rate_interval]) > 0"
    counted = f"rate(ollama_proxy_{tokens}[$__rate_interval]) and {timed}"
    return f"sum by ({MODEL}) ({counted}) / sum by ({MODEL}) ({timed})"


def _throughput(tokens: str) -> str:
    return f"{rate(f'ollama_{tokens}', MODEL)} > 0 or {rate(f'ollama_proxy_{tokens}', MODEL)} > 0"


def _requests(by: str, matcher: str = "") -> str:
    logged = rate(f"ollama_api_requests_total{{{matcher}}}", f"instance, {by}")
    proxied = rate(f"ollama_proxy_requests_total{{{matcher}}}", f"instance, {by}")
    log_is_read = rate("ollama_api_requests_total", "instance")
    return f"60 * ({logged} or ({proxied} unless on (instance) {log_is_read})) > 0"


def _needed_context() -> table.Panel:
    def latest(name: str) -> str:
        return f"max by ({MODEL}) (last_over_time(ollama_model_context_{name}[$__range]))"

    requests = f"floor(sum by ({MODEL}) (increase(ollama_request_context_tokens_count[$__range]))) > 0"
    return panels.listing(
        "Context needed, applied and fitting",
        "The power of two that held the prompt and reply of that share of this time range's requests. "
        "A chat that lost history counts as just over its context, and may need more. "
        f"The other two are from when the model was last loaded. {NEEDS_RUNNER_LINES}",
        [
            ("instance", "Server"),
            ("model", "Model"),
            Column("Requests", requests, "short"),
            Column("Holds 90%", needed_context(0.9, MODEL), TOKENS),
            Column("Holds 99%", needed_context(0.99, MODEL), TOKENS),
            Column("Applied", latest("tokens"), TOKENS),
            Column("Largest that fits", latest("fit_tokens"), TOKENS),
        ],
    ).height(6)


def _lost_input() -> list[timeseries.Panel]:
    return [
        graph(
            "Text that did not fit",
            "Whatever is cut gets a 200. An inferred cut may be a client trimming its own history. "
            "A shift drops context during a reply. A refusal is a 400.",
            "cpm",
            Series(f"Prompt cut: {OF_MODEL}", _a_minute("ollama_prompt_truncations_total")),
            Series(f"Chat cut: {OF_MODEL}", _a_minute("ollama_chat_truncations_total")),
            Series(
                f"Chat cut, inferred: {OF_MODEL}", _a_minute("ollama_chat_truncations_inferred_total"), DASHED
            ),
            Series(f"Embedding cut: {OF_MODEL}", _a_minute("ollama_embedding_truncations_total")),
            Series(f"Reply cut: {OF_MODEL}", _a_minute("ollama_reply_truncations_total")),
            Series(f"Context shift: {OF_MODEL}", _a_minute("ollama_context_shifts_total")),
            Series(f"Refused: {OF_MODEL}", _a_minute("ollama_prompts_rejected_total")),
        ),
        graph(
            "Tokens lost for each cut prompt",
            "The average number of tokens that a cut took out of a prompt.",
            TOKENS,
            Series(
                OF_MODEL,
                f"{rate('ollama_prompt_dropped_tokens_total', MODEL)}"
                f" / ({rate('ollama_prompt_truncations_total', MODEL)} > 0)",
            ),
        ),
        graph(
            "Context fill",
            f"The share of the context that prompts take, after any cut. {NEEDS_TIMINGS}",
            "percentunit",
            *_spread(OF_MODEL, MODEL, "ollama_context_fill_ratio", "ollama_proxy_context_fill_ratio"),
        ).max(1),
    ]


def _speed() -> list[timeseries.Panel]:
    prefill = ("prompt_tokens_total", "prefill_seconds_total")
    generation = ("generated_tokens_total", "generation_seconds_total")
    return [
        graph(
            "Prefill speed",
            f"Prompt tokens for each second spent on them. {NEEDS_TIMINGS} "
            "Abandoned streams add tokens and no time. The proxy's figure counts cached tokens too, "
            "so it can be far too high.",
            TOKENS_A_SECOND,
            Series(OF_MODEL, _logged_speed(*prefill)),
            Series(
                f"{OF_MODEL}, with cached tokens",
                f"{_proxied_speed(*prefill)} unless {_logged_speed(*prefill)}",
                DASHED,
            ),
        ),
        graph(
            "Generation speed",
            f"Tokens for each second spent generating them. {NEEDS_TIMINGS}",
            TOKENS_A_SECOND,
            Series(OF_MODEL, f"{_logged_speed(*generation)} or {_proxied_speed(*generation)}"),
        ),
        graph(
            "Tokens generated",
            f"Tokens for each second of the clock, idle time included. {NEEDS_TIMINGS}",
            TOKENS_A_SECOND,
            Series(OF_MODEL, _throughput("generated_tokens_total")),
        ),
    ]


def _by_model() -> list[timeseries.Panel]:
    cached, evaluated = (rate(f"ollama_prompt_{kind}_total", MODEL) for kind in ("cached_tokens", "tokens"))
    return [
        graph(
            "Requests by model",
            f"Requests that a runner took. {NEEDS_RUNNER_LINES}",
            "cpm",
            Series(OF_MODEL, _a_minute("ollama_model_requests_total")),
        ),
        graph(
            "Running requests",
            f"Requests in a slot at each scrape. Ollama's queue cannot be seen. {NEEDS_RUNNER_LINES}",
            "none",
            Series(OF_MODEL, f"sum by ({MODEL}) (ollama_model_requests_running)"),
        ),
        graph(
            "Prefix cache hit rate",
            f"The share of prompt tokens that did not have to be evaluated again. {NEEDS_RUNNER_LINES}",
            "percentunit",
            Series(OF_MODEL, f"{cached} / ({cached} + {evaluated} > 0)"),
        ).max(1),
    ]


def _failures() -> list[timeseries.Panel]:
    return [
        graph(
            "Failed loads",
            "Loads that Ollama refused or that died, by reason, for every model.",
            "cpm",
            Series(
                "{{reason}} on {{instance}}",
                _a_minute("ollama_model_load_failures_total", "instance, reason"),
            ),
        ),
        graph(
            "Crashes",
            "Runners that ended by themselves after loading, by reason.",
            "cpm",
            Series(
                f"{{{{reason}}}}: {OF_MODEL}", _a_minute("ollama_runner_crashes_total", f"{MODEL}, reason")
            ),
        ),
        graph(
            "Unknown errors",
            "Errors and panics in Ollama's log that nothing else here explains. `doctor` shows them.",
            "cpm",
            Series("{{instance}}", _a_minute("ollama_log_errors_total", "instance")),
        ),
    ]


def _traffic() -> list[timeseries.Panel]:
    return [
        graph(
            "Requests",
            "Finished requests for every model by status, without the exporter's own polls.",
            "cpm",
            Series("{{code}} on {{instance}}", _requests("code")),
            whole_server=True,
        ),
        graph(
            "Errors",
            "For every model. 503 is a full queue, 499 a client that gave up. "
            "Only the proxy sees a stream break.",
            "cpm",
            Series("{{code}} on {{instance}}", _requests("code", 'code=~"4..|5.."')),
            Series(f"Broken stream: {OF_MODEL}", _a_minute("ollama_proxy_stream_errors_total")),
            whole_server=True,
        ),
        graph(
            "Latency",
            "From request to the end of the reply, with any queueing and loading.",
            "s",
            *_spread("{{path}} on {{instance}}", "instance, path", "ollama_api_request_duration_seconds"),
        ),
    ]


def _loads() -> list[timeseries.Panel]:
    return [
        graph(
            "Loads",
            "A load after a quiet spell is normal. Context changes and evictions cost users time.",
            "cpm",
            Series(OF_MODEL, _a_minute("ollama_model_loads_total")),
            Series(f"{OF_MODEL}, context changed", _a_minute("ollama_model_context_changes_total"), DASHED),
            Series(
                "Evictions on {{instance}}", _a_minute("ollama_model_evictions_total", "instance"), DASHED
            ),
        ),
        graph(
            "Load time",
            "From starting a runner until it is ready.",
            "s",
            *_spread("{{instance}}", "instance", "ollama_model_load_duration_seconds"),
        ),
    ]


def _proxy() -> list[timeseries.Panel]:
    return [
        graph(
            "Time to first token",
            "How long a client waits before its reply begins.",
            "s",
            *_spread(OF_MODEL, MODEL, "ollama_proxy_time_to_first_token_seconds"),
        ),
        graph(
            "Requests in flight",
            "Running and queued together. Those beyond the model's slots are waiting.",
            "none",
            Series(OF_MODEL, f"sum by ({MODEL}) (ollama_proxy_requests_in_flight)"),
        ),
        graph(
            "Clients that set their own context",
            "Requests that carry a num_ctx, by the client that sent them.",
            "cpm",
            Series(
                f"{{{{client}}}}: {OF_MODEL}",
                _a_minute("ollama_proxy_context_overrides_total", f"{MODEL}, client"),
            ),
        ),
    ]


def build() -> Dashboard:
    board = panels.board("ollama-requests", "Requests", "Needed context, lost text, speed, errors and loads.")
    board.with_variable(panels.model_variable())
    board.with_panel(panels.firing_alerts()).with_panel(_needed_context())
    sections = {
        "Lost text": _lost_input(),
        "By model": _by_model(),
        "Speed": _speed(),
        "Traffic": _traffic(),
        "Loads": _loads(),
        "Failures": _failures(),
    }
    for title, graphs in sections.items():
        board.with_row(dashboard.Row(title))
        for panel in graphs:
            board.with_panel(panel.no_value("None seen").span(24 // len(graphs)))
    proxy = dashboard.Row("With the proxy")
    for panel in _proxy():
        proxy.with_panel(panel.no_value("None seen").span(8))
    return board.with_row(proxy).build()
