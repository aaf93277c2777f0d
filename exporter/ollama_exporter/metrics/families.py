"""Every metric, by area."""

import sys

from ollama_exporter import __version__
from ollama_exporter.metrics import failures, proxy, requests, state
from ollama_exporter.metrics.family import Family, keyed, single

_EXPORTER = [
    Family(
        "gauge",
        "exporter_build_info",
        ("version", "python_version"),
        "The exporter's version.",
        lambda s: [((__version__, sys.version.split()[0]), 1)],
    ),
    keyed(
        "gauge",
        "exporter_source_up",
        "source",
        "Whether a source can be read. One that does not apply on this host has no series.",
        lambda s: {source.source: not source.problem for source in s.sources},
    ),
    keyed(
        "gauge",
        "exporter_source_duration_seconds",
        "source",
        "Time that a polled source took in the last poll.",
        lambda s: {source.source: source.seconds for source in s.sources},
    ),
    single(
        "gauge",
        "exporter_last_poll_timestamp_seconds",
        "When the last poll ended. A scrape serves its results and never waits for Ollama.",
        lambda s: s.polled,
    ),
    keyed(
        "counter",
        "exporter_log_lines_total",
        "source",
        "Log lines read, without the backlog.",
        lambda s: {source: count.lines for source, count in s.log_counts.items()},
    ),
    keyed(
        "counter",
        "exporter_log_lines_skipped_total",
        "source",
        "Log lines not read in full: over 64 KiB, cut by a pager, or met with an error.",
        lambda s: {
            source: count.too_long + count.cut + count.failed for source, count in s.log_counts.items()
        },
    ),
]

AREAS: dict[str, list[Family]] = {
    "Server": state.SERVER,
    "Models": state.MODEL,
    "Context": state.CONTEXT,
    "KV cache": state.CACHE,
    "Runners": state.RUNNER,
    "Memory": state.MEMORY,
    "Lost text": requests.LOST_TEXT,
    "Failures": failures.FAILURES,
    "Traffic": requests.TRAFFIC,
    "Proxy": proxy.PROXY,
    "Exporter": _EXPORTER,
}
FAMILIES = [family for families in AREAS.values() for family in families]
