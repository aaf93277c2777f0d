"""The main dashboard: what each model's context is, and what it costs."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries, trend
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import Dashboard

from . import panels, promql
from .panels import DASHED, TOKENS, UNSTACKED, Column, Series, color, figure, graph, transformation

UID = "ollama-memory"
MODEL = "job, instance, model"


def _at_a_glance(board: dashboard.Dashboard) -> None:
    chats = promql.events("ollama_chat_truncations_total", "ollama_chat_truncation_last_timestamp_seconds")
    inferred, embeddings, replies = (
        promql.events(f"ollama_{counter}_total", f"ollama_{event}_last_timestamp_seconds")
        for counter, event in (
            ("chat_truncations_inferred", "chat_truncation_inferred"),
            ("embedding_truncations", "embedding_truncation"),
            ("reply_truncations", "reply_truncation"),
        )
    )
    losses = (
        figure(
            "Prompts cut",
            "Prompts that lost their beginning in this time range. The client was not told.",
            promql.prompts_cut(),
            "none",
            panels.ANY_IS_ORANGE,
        ),
        figure(
            "Chats cut",
            "Chats that lost old messages in this time range. Needs the proxy or OLLAMA_DEBUG=1.",
            chats,
            "none",
            panels.ANY_IS_ORANGE,
        ),
        figure(
            "Chats cut, inferred",
            "Further chats that seem to have lost old messages, going by the prompt cache. "
            "A client that trims its own history looks the same.",
            inferred,
            "none",
            {0: "green", 1: "yellow"},
        ),
        figure(
            "Embeddings cut",
            "Texts of which only the start was embedded in this time range. The client was not told.",
            embeddings,
            "none",
            panels.ANY_IS_ORANGE,
        ),
        figure(
            "Replies cut",
            "Replies that the end of the context stopped in this time range.",
            replies,
            "none",
            panels.ANY_IS_ORANGE,
        ),
        figure(
            "Prompts refused",
            "Prompts that got an error for being too long in this time range.",
            promql.events("ollama_prompts_rejected_total", "ollama_prompt_rejection_last_timestamp_seconds"),
            "none",
            panels.ANY_IS_ORANGE,
        ),
    )
    health = (
        figure(
            "OOM kills",
            "Ollama's processes killed for lack of memory in this time range, whatever their model.",
            promql.kills(),
            "none",
            panels.ANY_IS_RED,
            whole_server=True,
        ),
        figure(
            "Crashes",
            "Runners that ended by themselves after loading, in this time range.",
            promql.crashes(),
            "none",
            panels.ANY_IS_ORANGE,
        ),
        figure(
            "Unknown errors",
            "Errors and panics in Ollama's log that nothing else here explains. `doctor` shows them.",
            promql.events("ollama_log_errors_total", "ollama_log_error_last_timestamp_seconds"),
            "none",
            {0: "green", 1: "yellow"},
        ),
        figure(
            "In swap",
            "Memory of the runners that is in swap now.",
            promql.swapped(),
            "bytes",
            {0: "green", promql.SWAP_BYTES: "red"},
        ),
        figure(
            "Memory to spare",
            "What is available beyond the reserve, under the tighter of the host's and the cgroup's limit, "
            "on the tightest server.",
            f"min({promql.SPARE_MEMORY})",
            "bytes",
            panels.NONE_IS_RED,
        ),
        figure(
            "Blind sources",
            "Sources that the exporter cannot read, Ollama's API included. Figures here are then missing.",
            "sum(1 - ollama_exporter_source_up)",
            "none",
            panels.ANY_IS_ORANGE,
        ),
    )
    for panel in (*losses, *health):
        board.with_panel(panel.height(3))


def _models() -> table.Panel:
    def each(metric: str, label: str = "") -> str:
        return f"sum by ({MODEL}{label and ', '}{label}) (ollama_model_{metric})"

    return panels.listing(
        "Loaded models",
        "Contexts are in tokens for each slot. Applied differs from configured when a request chose it.",
        [
            ("instance", "Server"),
            ("model", "Model"),
            Column("Applied", each("context_tokens"), TOKENS),
            Column("Configured", each("context_configured_tokens", "source"), TOKENS),
            ("source", "Configured by"),
            Column("Trained", each("context_trained_tokens"), TOKENS),
            Column("Largest that fits", each("context_fit_tokens"), TOKENS),
            Column("Slots", each("parallel_slots")),
            Column("Weights", each("weights_bytes"), "bytes"),
            Column("KV cache", each("kv_cache_allocated_bytes"), "bytes"),
            Column("Each 1k of context", f"1024 * {each('kv_cache_token_bytes')}", "bytes"),
            Column(
                "On GPU", promql.gpu_share(MODEL), "percentunit", {0: "orange", promql.GPU_RATIO: "green"}
            ),
        ],
    ).height(6)


def _rest(total: str, *parts: str) -> str:
    return f"clamp_min({total}{''.join(f' - ({part} or vector(0))' for part in parts)}, 0)"


def _host_memory() -> timeseries.Panel:
    weights = 'sum(ollama_model_weights_bytes{device="CPU"})'
    cache = 'sum(ollama_model_kv_cache_allocated_bytes{device="CPU"})'
    prompts = "sum(ollama_runner_prompt_cache_bytes)"
    checkpoints = "sum(ollama_runner_checkpoint_bytes)"
    runners = "sum(ollama_runner_resident_memory_bytes + ollama_runner_swap_bytes)"
    used = "sum(ollama_memory_limit_bytes - ollama_memory_available_bytes)"
    panel = graph(
        "Host memory",
        "What all the models hold in RAM or swap, and what else counts against the same limit. "
        "A stack above the limit is partly in swap, or read from disk as it is needed.",
        "bytes",
        Series("Weights", weights, color("blue")),
        Series("KV cache", cache, color("orange")),
        Series("Prompt cache", prompts, color("yellow")),
        Series("Checkpoints", checkpoints, color("light-blue")),
        Series("Rest of the runners", _rest(runners, weights, cache, prompts, checkpoints), color("green")),
        Series("Other processes", _rest(used, "sum(ollama_runner_anonymous_memory_bytes)"), color("gray")),
        Series("Of which in swap", "sum(ollama_runner_swap_bytes)", {**UNSTACKED, **color("purple")}),
        Series("Limit", "sum(ollama_memory_limit_bytes)", {**DASHED, **color("red")}),
        whole_server=True,
    )
    return panels.stacked(panel).span(24)


def _gpu_memory() -> timeseries.Panel:
    weights = 'sum(ollama_model_weights_bytes{device!="CPU"})'
    cache = 'sum(ollama_model_kv_cache_allocated_bytes{device!="CPU"})'
    panel = graph(
        "GPU memory",
        "All of the server's GPUs and models together. The rest is compute buffers and other programs.",
        "bytes",
        Series("Weights", weights, color("blue")),
        Series("KV cache", cache, color("orange")),
        Series("The rest", _rest("sum(ollama_gpu_memory_used_bytes)", weights, cache), color("gray")),
        Series("Total", "sum(ollama_gpu_memory_total_bytes)", {**DASHED, **color("red")}),
        whole_server=True,
    )
    return panels.stacked(panel).no_value("No GPU seen").span(24).height(6)


def _context() -> timeseries.Panel:
    panel = graph(
        "Applied context",
        "Tokens for each slot. A step is a reload, and the memory above moves with it.",
        TOKENS,
        Series("{{model}}", "ollama_model_context_tokens"),
        Series(
            "{{model}}, configured",
            "ollama_model_context_configured_tokens != ignoring (source) ollama_model_context_tokens",
            DASHED,
        ),
    )
    return panel.line_interpolation(common.LineInterpolation.STEP_AFTER).span(24).height(6)


def _cache() -> timeseries.Panel:
    return graph(
        "KV cache, allocated and expected",
        "What Ollama logged, rounded by up to 5%, against what the geometry and settings give.",
        "bytes",
        Series("{{model}}", "sum by (model) (ollama_model_kv_cache_allocated_bytes)"),
        Series("{{model}}, expected", "sum by (model) (ollama_model_kv_cache_expected_bytes)", DASHED),
    ).line_interpolation(common.LineInterpolation.STEP_AFTER)


def _growth() -> timeseries.Panel:
    return (
        graph(
            "Memory that grows after the load",
            "Host memory for earlier prompts, and for the checkpoints of sliding-window and hybrid models. "
            "Needs Ollama 0.30 or later.",
            "bytes",
            Series("{{model}}, prompt cache", "ollama_runner_prompt_cache_bytes"),
            Series("{{model}}, checkpoints", "ollama_runner_checkpoint_bytes", DASHED),
        )
        .span(24)
        .height(6)
    )


def _projection() -> trend.Panel:
    total, used = (f"sum by (job, instance) (ollama_gpu_memory_{part}_bytes)" for part in ("total", "used"))
    listed = 'sum by (job, instance) (ollama_model_vram_bytes{model!=""})'  # chosen or not
    room = f"""
        (ollama_model_vram_bytes > 0) + on (job, instance) group_left () ({total} - ({used} or {listed}))
        or (ollama_runner_anonymous_memory_bytes unless ollama_model_vram_bytes > 0)
        + on (job, instance) group_left ollama_memory_available_bytes
    """
    limit = f"0 * ollama_model_projected_bytes + on ({MODEL}) group_left () ({room})"
    curves = f"""
        max by (context, model) (
        ollama_model_projected_bytes or label_replace({limit}, "model", "$1, available", "model", "(.*)"))
    """
    return (
        trend.Panel()
        .title("Projected memory by context")
        .description(
            "What each model would need at each context, against what it holds now plus what is free "
            "(on the GPUs, if it runs there). The table's largest fitting context leaves the reserve free."
        )
        .datasource(panels.DATASOURCE)
        .with_target(panels.rows(curves))
        .transformations(
            [
                transformation(
                    "groupingToMatrix",
                    rowField="context",
                    columnField="model",
                    valueField="Value",
                    emptyValue="null",
                ),
                transformation("organize", renameByName={"context\\model": "Context"}),
                transformation(
                    "convertFieldType", conversions=[{"targetField": "Context", "destinationType": "number"}]
                ),
                transformation("sortBy", sort=[{"field": "Context"}]),
            ]
        )
        .x_field("Context")
        .unit("bytes")
        .min(0)
        .legend(panels.legend())
        .tooltip(panels.tooltip())
        .span_nulls(True)
        .show_points(common.VisibilityMode.ALWAYS)
        .override_by_name("Context", panels.properties({"unit": TOKENS}))
        .override_by_regexp(".*, available", panels.properties({**DASHED, "custom.showPoints": "never"}))
        .span(12)
        .height(8)
    )


def _annotation(name: str, shade: str, expression: str, text: str) -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(panels.DATASOURCE)
        .enable(True)
        .icon_color(shade)
        .expr(promql.scoped(expression))
        .title_format(name)
        .text_format(text + " on {{instance}}")
    )


def _moments(name: str, shade: str, timestamp: str, text: str) -> dashboard.AnnotationQuery:
    """Marks at the times that a gauge holds, which are exact even if nothing was scraped then."""
    return _annotation(name, shade, f"1000 * {timestamp}", text).use_value_for_time(True)


def build() -> Dashboard:
    board = panels.board(
        UID, "Memory vs context", "The context that each model got, what it costs, and what was lost."
    )
    board.with_variable(panels.model_variable())
    _at_a_glance(board)
    board.with_panel(panels.firing_alerts())
    board.with_panel(_models())
    board.with_row(dashboard.Row("$instance").repeat("instance"))
    for panel in (_host_memory(), _context(), _gpu_memory(), _cache(), _projection(), _growth()):
        board.with_panel(panel)
    reloads = "increase(ollama_model_context_changes_total[$__rate_interval]) > 0"
    return board.annotations(
        [
            _moments("OOM kill", "red", "ollama_oom_kill_last_timestamp_seconds", "{{model}} ({{killer}})"),
            _moments(
                "Crash", "purple", "ollama_runner_crash_last_timestamp_seconds", "{{model}} ({{reason}})"
            ),
            _moments("Prompt cut", "orange", "ollama_prompt_truncation_last_timestamp_seconds", "{{model}}"),
            _moments("Chat cut", "yellow", "ollama_chat_truncation_last_timestamp_seconds", "{{model}}"),
            _annotation("Reload", "blue", reloads, "{{model}} changed its context"),
        ]
    ).build()
