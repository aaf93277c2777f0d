"""The fleet dashboard: a row for each server, worst first."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from . import memory, panels, promql
from .panels import Column, figure

SERVER = "job, instance"

# Worst first. A server's state is the first that applies.
STATES = [
    ("Exporter down", "red", "up == 0 and on (job, instance) last_over_time(ollama_up[1d])"),
    ("Ollama down", "red", "ollama_up == 0"),
    ("OOM killed", "red", promql.in_range("ollama_oom_kill_last_timestamp_seconds")),
    ("Runner crashed", "orange", promql.in_range("ollama_runner_crash_last_timestamp_seconds")),
    ("Swapping", "orange", f"ollama_runner_swap_bytes > {promql.SWAP_BYTES}"),
    (
        "Runner fault",
        "orange",
        "ollama_runner_up == 0 or ollama_runner_stuck == 1 or ollama_runners_orphaned > 0",
    ),
    ("Load failed", "orange", promql.in_range("ollama_model_load_failure_last_timestamp_seconds")),
    ("GPU lost", "orange", "ollama_server_gpu_lost == 1"),
    ("GPU spill", "orange", f"{promql.gpu_share(SERVER)} < {promql.GPU_RATIO}"),
    ("Prompt cut", "orange", promql.in_range("ollama_prompt_truncation_last_timestamp_seconds")),
    ("Chat cut", "orange", promql.in_range("ollama_chat_truncation_last_timestamp_seconds")),
    ("Embedding cut", "orange", promql.in_range("ollama_embedding_truncation_last_timestamp_seconds")),
    ("Reply cut", "orange", promql.in_range("ollama_reply_truncation_last_timestamp_seconds")),
    ("Prompt refused", "orange", promql.in_range("ollama_prompt_rejection_last_timestamp_seconds")),
    ("Memory low", "orange", "ollama_memory_available_bytes < ollama_memory_reserve_bytes"),
    (
        "Chat probably cut",
        "yellow",
        promql.in_range("ollama_chat_truncation_inferred_last_timestamp_seconds"),
    ),
    ("Unknown error", "yellow", promql.in_range("ollama_log_error_last_timestamp_seconds")),
    ("Partly blind", "yellow", "ollama_exporter_source_up == 0"),
    ("Other alert", "yellow", 'ALERTS{alertname=~"Ollama.+", alertstate="firing"}'),
    ("OK", "green", "ollama_up"),
]
RANKED = list(zip(range(len(STATES) - 1, -1, -1), STATES, strict=True))
STATE = " or ".join(f"{rank} * group by ({SERVER}) ({condition})" for rank, (_, _, condition) in RANKED)


def _state() -> Column:
    names = {str(rank): {"text": name, "color": color} for rank, (name, color, _) in RANKED}
    style = {
        "mappings": [{"type": "value", "options": names}],
        "custom.cellOptions": {"type": "color-background"},
    }
    return Column("State", STATE, style=style)


def build() -> Dashboard:
    loaded = f"sum by ({SERVER}) (ollama_model_loaded) or 0 * group by ({SERVER}) (ollama_up == 1)"
    gpu = " / ".join(f"sum by ({SERVER}) (ollama_gpu_memory_{part}_bytes)" for part in ("used", "total"))
    requests = f"floor(sum by ({SERVER}) (increase(ollama_api_requests_total[$__range])))"
    link = {
        "title": "Memory vs context",
        "url": f"/d/{memory.UID}?var-job=${{__data.fields.Job:percentencode}}"
        "&var-instance=${__value.raw:percentencode}&${datasource:queryparam}&${__url_time_range}",
    }
    servers = panels.listing(
        "Servers",
        "Events are of this time range. A server is listed for a day after its exporter last answered.",
        [
            ("instance", "Server"),
            ("job", "Job"),
            _state(),
            Column("OOM kills", promql.kills(SERVER), steps=panels.ANY_IS_RED),
            Column("Crashes", promql.crashes(SERVER), steps=panels.ANY_IS_ORANGE),
            Column("Prompts cut", promql.prompts_cut(SERVER), steps=panels.ANY_IS_ORANGE),
            Column("In swap", promql.swapped(SERVER), "bytes", {0: "green", promql.SWAP_BYTES: "red"}),
            Column("To spare", f"min by ({SERVER}) ({promql.SPARE_MEMORY})", "bytes", panels.NONE_IS_RED),
            Column("GPU memory used", gpu, "percentunit"),
            Column("Models loaded", loaded),
            Column("Requests", requests, "short"),
            Column(
                "Running since",
                f"1000 * max by ({SERVER}, version) (ollama_server_start_time_seconds"
                f" * on ({SERVER}) group_left (version) ollama_version_info)",
                "dateTimeFromNow",
            ),
            ("version", "Version"),
        ],
        whole_server=True,
    )
    servers.with_transformation(panels.transformation("sortBy", sort=[{"field": "State", "desc": True}]))
    servers.override_by_name("Server", panels.properties({"links": [link], "custom.minWidth": 200}))
    board = panels.board("ollama-fleet", "Fleet", "Every Ollama server, worst first.")
    for title, description, expression, steps in (
        ("Servers seen", "Servers in the table below.", f"count({STATE})", {}),
        ("Need attention", "Servers that are not OK.", f"sum(({STATE}) > bool 0)", panels.ANY_IS_ORANGE),
        ("Models loaded", "On all of these servers.", f"sum({loaded})", {}),
    ):
        board.with_panel(figure(title, description, expression, "none", steps, whole_server=True).span(8))
    return board.with_panel(panels.firing_alerts()).with_panel(servers.height(20)).build()
