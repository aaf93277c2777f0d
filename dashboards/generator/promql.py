"""Pieces of PromQL that the dashboards share."""

import re

from ollama_exporter.metrics.families import FAMILIES
from ollama_exporter.metrics.family import PREFIX
from ollama_exporter.metrics.proxy import PROXY
from ollama_exporter.records import thresholds

# A panel changes colour where the finding and the alert begin.
SWAP_BYTES = thresholds.SWAPPING
GPU_RATIO = thresholds.SPILL

SPARE_MEMORY = "clamp_min(ollama_memory_available_bytes - ollama_memory_reserve_bytes, 0)"

_SELECTOR = re.compile(r"\b(ollama_\w+|up|ALERTS\w*)\b(?:\{([^}]*)\})?")
_PER_MODEL = {PREFIX + family.name for family in (*FAMILIES, *PROXY) if "model" in family.labels}


def scoped(expression: str, *, whole_server: bool = False) -> str:
    """The expression on one line, with each selector held to the chosen jobs, instances and models."""

    def narrow(selector: re.Match[str]) -> str:
        per_model = re.sub("_(bucket|count)$", "", selector[1]) in _PER_MODEL
        chosen = per_model and not whole_server and "model" not in (selector[2] or "")
        # What could not be named may belong to a chosen model.
        model = 'model=~"$model|unknown"' if chosen else ""
        matchers = filter(None, ['job=~"$job"', 'instance=~"$instance"', model, selector[2]])
        return f"{selector[1]}{{{', '.join(matchers)}}}"

    return _SELECTOR.sub(narrow, " ".join(expression.split()).replace("( ", "("))


def _by(labels: str) -> str:
    return f" by ({labels}) " if labels else ""


def rate(counter: str, by: str = "") -> str:
    return f"sum{_by(by)}(rate({counter}[$__rate_interval]))"


def in_range(timestamp: str) -> str:
    return f"{timestamp} > time() - $__range_s"


def events(counter: str, last_timestamp: str, by: str = "") -> str:
    """A count over the time range. An event from while the exporter was down shows only in its timestamp."""
    counted = f"floor(sum{_by(by)}(increase({counter}[$__range])))"
    return f"{counted} > 0 or count{_by(by)}({in_range(last_timestamp)}) or {counted}"


def prompts_cut(by: str = "") -> str:
    return events("ollama_prompt_truncations_total", "ollama_prompt_truncation_last_timestamp_seconds", by)


def crashes(by: str = "") -> str:
    return events("ollama_runner_crashes_total", "ollama_runner_crash_last_timestamp_seconds", by)


def needed_context(share: float, by: str, window: str = "$__range") -> str:
    """The power of two that holds this share of requests.

    histogram_quantile() guesses a point inside a bucket, which may be too small. This is the bucket's top.
    """
    buckets = f"sum by (le, {by}) (increase(ollama_request_context_tokens_bucket[{window}]))"
    return f"2 ^ ceil(log2(histogram_quantile({share}, {buckets}) > 0))"


def kills(by: str = "") -> str:
    return events('ollama_oom_kills_total{victim="ollama"}', "ollama_oom_kill_last_timestamp_seconds", by)


def swapped(by: str = "") -> str:
    """Zero with no model loaded, and nothing when the processes cannot be seen."""
    seen = 'ollama_exporter_source_up{source="processes"} == 1'
    return f"sum{_by(by)}(ollama_runner_swap_bytes) or 0 * group{_by(by)}({seen})"


def gpu_share(by: str = "") -> str:
    """The share of the model that is least on a GPU, leaving out servers that have none."""
    has_gpu = "ollama_server_gpus > 0 or ollama_model_gpu_ratio > 0"
    return f"min{_by(by)}(ollama_model_gpu_ratio and on (job, instance) ({has_gpu}))"
