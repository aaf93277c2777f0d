"""`doctor`'s report as JSON."""

from datetime import datetime
from typing import Any

from ollama_exporter.cli.prescription import prescription_document
from ollama_exporter.findings.finding import Finding
from ollama_exporter.records import routes
from ollama_exporter.records.names import UNKNOWN, is_name
from ollama_exporter.records.prescription import Prescription
from ollama_exporter.records.request import Loss
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, Snapshot


def document(
    snapshot: Snapshot, findings: list[Finding], prescription: Prescription, unseen: list[str]
) -> dict[str, Any]:
    history = snapshot.history

    def total(*counts: Count | Loss) -> int:
        return int(sum(tally.total(*counts) for tally in snapshot.tallies.values()))

    return {
        "version": snapshot.server.version,
        "log": log_in_use(snapshot),
        "models": [_model(model) for model in snapshot.loaded],
        "loads": [_load(load) for load in history.runners if not load.refused],
        "truncations": [
            {
                "prompt_tokens": cut.sent,
                "kept_tokens": cut.kept,
                "time": _time(cut.time),
                "model": cut.model,
                "client": cut.client,
            }
            for cut in history.cuts
        ],
        "context_shifts": total(Loss.CONTEXT_SHIFTED) if snapshot.visible.log else None,
        "oom_kills": [
            {
                "victim": "ollama" if kill.ours else "other",
                "killer": kill.killer,
                "pid": kill.pid,
                "time": _time(kill.time),
                "model": kill.runner and kill.runner.name,
            }
            for kill in history.kills
        ],
        "crashes": [
            {
                "time": _time(crash.time),
                "model": crash.runner and crash.runner.name,
                "reason": crash.reason,
                "cause": crash.cause,
                "prompt_tokens": crash.prompt_tokens,
            }
            for crash in snapshot.failures.crashes
        ],
        "starts_and_stops": [
            {"time": _time(change.time), "event": change.state, "version": change.version}
            for change in history.server_changes
        ],
        "totals": {
            "loads": total(Count.LOADS),
            "load_failures": {reason: count for reason, count in snapshot.load_failures.items() if count},
            "truncations": total(Loss.PROMPT_CUT),
            "dropped_tokens": total(Count.DROPPED_TOKENS),
            "chat_truncations": total(Loss.HISTORY_DROPPED) if snapshot.visible.chat_cuts else None,
            "prompts_rejected": total(Loss.REJECTED, Loss.REJECTED_BY_BATCH)
            if snapshot.visible.refusals
            else None,
            "failed_requests": sum(failed_requests(snapshot).values()),
            "oom_kills": sum(snapshot.kills.values()),
            "lines_skipped": sum(count.too_long for count in snapshot.log_counts.values()),
            "lines_cut": sum(count.cut for count in snapshot.log_counts.values()),
        }
        if snapshot.visible.log
        else None,
        "usage": [_usage(snapshot, model) for model in models_in_use(snapshot)],
        "findings": [
            {"name": f.name, "severity": f.severity, "model": f.model, "evidence": f.evidence, "fix": f.fix}
            for f in findings
        ],
        "prescription": prescription_document(prescription),
        "unseen": unseen,
    }


def _load(load: Runner) -> dict[str, Any]:
    return {
        "time": _time(load.started),
        "model": load.name,
        "context": load.facts.context,
        "n_ctx": load.facts.allocated_context,
        "parallel": load.facts.parallel,
        "kv_cache_type": load.facts.kv_cache_type,
        "kv_cache_bytes": sum(load.cache.values()) if load.cache else None,
        "layers_offloaded": load.facts.layers_offloaded,
        "layers_total": load.facts.layers_total,
        "gpu_ratio": load.gpu_ratio,
        "failure": load.failure,
        "cause": load.cause,
    }


def _model(model: Runner) -> dict[str, Any]:
    return {
        "model": model.name,
        "context": model.context,
        "chosen_by": model.chosen_by,
        "trained_context": model.facts.trained_context,
        "largest_context": model.fit,
        "kv_cache_bytes": model.cache_bytes,
        "resident_bytes": model.process.resident if model.process else None,
        "swap_bytes": model.process.swap if model.process else None,
        "gpu_ratio": model.gpu_ratio,
    }


def _time(time: float | None) -> str | None:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds") if time else None


def log_in_use(snapshot: Snapshot) -> str | None:
    return next((state.detail for state in snapshot.sources if state.detail and not state.problem), None)


def failed_requests(snapshot: Snapshot) -> dict[tuple[str, str], int]:
    """Inference requests, by route and status."""
    requests = snapshot.requests.items()
    return {
        (route, code): n for (route, code), n in requests if n and route in routes.INFERENCE and code >= "400"
    }


def models_in_use(snapshot: Snapshot) -> list[str]:
    return [model for model, tally in snapshot.tallies.items() if tally.total(Count.REQUESTS, *Loss)]


def _usage(snapshot: Snapshot, model: str) -> dict[str, Any]:
    tally, traffic, visible = snapshot.tallies[model], snapshot.history.traffic.get(model), snapshot.visible

    def total(seen: bool, *counts: Count | Loss) -> int | None:
        return int(tally.total(*counts)) if seen else None

    return {
        "model": model if model != UNKNOWN and is_name(model) else None,
        "weights": None if is_name(model) else model,
        "requests": total(visible.prompts, Count.REQUESTS),
        "prompt_tokens": total(visible.prompts, Count.PROMPT_TOKENS, Count.CACHED_TOKENS),
        "cached_tokens": total(visible.prompts, Count.CACHED_TOKENS),
        "generated_tokens": total(visible.prompts, Count.GENERATED_TOKENS),
        "prompts_cut": total(visible.log, Loss.PROMPT_CUT),
        "embeddings_cut": total(
            visible.embedding_cuts, Loss.EMBEDDING_CUT_TO_BATCH, Loss.EMBEDDING_CUT_TO_CONTEXT
        ),
        "replies_cut": total(visible.prompts, Loss.REPLY_STOPPED),
        "history_drops": total(visible.chat_cuts, Loss.HISTORY_DROPPED),
        "history_drops_inferred": total(visible.inferred_chat_cuts, Loss.HISTORY_INFERRED),
        "needed_tokens": {"p50": traffic.p50, "p99": traffic.p99, "max": traffic.most}
        if traffic and visible.prompts
        else None,
        "needed_more": traffic.unmeasured if traffic and visible.prompts else None,
    }
