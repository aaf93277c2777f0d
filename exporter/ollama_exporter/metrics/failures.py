"""Metrics of loads, failures and kills."""

from collections.abc import Iterable, Iterator

from ollama_exporter.metrics.family import Family, Series, counted, keyed, per_loaded, single
from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.runner import Failure
from ollama_exporter.records.snapshot import Count, Snapshot


def _kills(snapshot: Snapshot) -> Iterator[Series]:
    for victim, ours in (("ollama", True), ("other", False)) if snapshot.visible.kills else ():
        for killer in Killer:
            yield (victim, killer), snapshot.kills.get((ours, killer), 0)


def _last_kills(snapshot: Snapshot) -> list[Series]:
    return [((m, killer), when) for m, t in snapshot.tallies.items() for killer, when in t.last_kills.items()]


def _crashes(snapshot: Snapshot) -> Iterable[Series]:
    models = (UNKNOWN, *(runner.label for runner in snapshot.loaded)) if snapshot.visible.log else ()
    none_yet = {(model, reason): 0 for model in models for reason in Reason}
    return {**none_yet, **snapshot.failures.crash_counts}.items()


FAILURES = [
    Family(
        "counter",
        "runner_crashes_total",
        ("model", "reason"),
        "Runners that had loaded and then died, with no OOM kill logged: gpu_memory, host_memory, "
        "illegal_access, gpu_error, assertion, killed or other.",
        _crashes,
    ),
    Family(
        "gauge",
        "runner_crash_last_timestamp_seconds",
        ("model", "reason"),
        "When the log last showed a crash, even if before the exporter started.",
        lambda s: s.failures.last_crashes.items(),
    ),
    single(
        "counter",
        "log_errors_total",
        "ERROR lines and panics in Ollama's log that no crash, load or other rule explains.",
        lambda s: s.failures.error_count if s.visible.log else None,
    ),
    single(
        "gauge",
        "log_error_last_timestamp_seconds",
        "When such an error was last logged, even if before the exporter started.",
        lambda s: s.failures.last_error,
    ),
    Family(
        "counter",
        "oom_kills_total",
        ("victim", "killer"),
        "Processes killed for memory: ollama or other, by kernel, cgroup, oomd or earlyoom.",
        _kills,
    ),
    Family(
        "gauge",
        "oom_kill_last_timestamp_seconds",
        ("model", "killer"),
        "When one of Ollama's processes was last killed for memory, even if before the exporter started.",
        _last_kills,
    ),
    counted(
        "model_loads_total",
        Count.LOADS,
        "Loads that ended, well or not. A load refused before it allocated anything is only a failure.",
        lambda s: s.visible.log,
    ),
    counted(
        "model_context_changes_total",
        Count.CONTEXT_CHANGES,
        "Loads with another context than the last load of the same weights.",
        lambda s: s.visible.log,
    ),
    keyed(
        "counter",
        "model_load_failures_total",
        "reason",
        "Loads that failed: host_memory, gpu_memory, cache_type, timeout, killed or other.",
        lambda s: {reason: s.load_failures.get(reason, 0) for reason in Failure if s.visible.log},
    ),
    keyed(
        "gauge",
        "model_load_failure_last_timestamp_seconds",
        "reason",
        "When a load last failed, even if before the exporter started.",
        lambda s: {str(reason): when for reason, when in s.last_load_failures.items()},
    ),
    per_loaded(
        "gauge",
        "model_context_reduced_from_tokens",
        "The automatic context that did not fit, while the model runs at the lower one that Ollama chose.",
        lambda m: m.facts.reduced_from,
    ),
    single(
        "histogram",
        "model_load_duration_seconds",
        "Time that successful loads took, as Ollama logs it.",
        lambda s: s.load_durations if s.visible.log else None,
    ),
    single(
        "counter",
        "model_evictions_total",
        "Times that Ollama unloaded a model for lack of memory for another. Logged from 0.11.7.",
        lambda s: s.evictions if s.visible.log else None,
    ),
]
