"""`doctor`'s report as JSON."""

from typing import Any

from ollama_exporter.findings.finding import Finding
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Count, Snapshot


def document(snapshot: Snapshot, findings: list[Finding], unseen: list[str]) -> dict[str, Any]:
    history = snapshot.history

    def total(count: Count) -> int:
        return int(sum(tally.counts.get(count, 0) for tally in snapshot.tallies.values()))

    return {
        "version": snapshot.server.version,
        "models": [_model(model) for model in snapshot.loaded],
        "loads": [_load(load) for load in history.runners if not load.refused],
        "truncations": [{"prompt_tokens": cut.sent, "kept_tokens": cut.kept} for cut in history.cuts],
        "context_shifts": total(Count.SHIFTS) if snapshot.visible.log else None,
        "oom_kills": [
            {"victim": "ollama" if kill.ours else "other", "killer": kill.killer, "pid": kill.pid}
            for kill in history.kills
        ],
        "totals": {
            "loads": total(Count.LOADS),
            "load_failures": {reason: count for reason, count in snapshot.load_failures.items() if count},
            "truncations": total(Count.CUTS),
            "dropped_tokens": total(Count.DROPPED_TOKENS),
            "chat_truncations": total(Count.CHAT_CUTS) if snapshot.visible.chat_cuts else None,
            "prompts_rejected": total(Count.REJECTED) if snapshot.visible.prompts else None,
            "oom_kills": sum(snapshot.kills.values()),
            "lines_skipped": sum(count.too_long for count in snapshot.log_counts.values()),
            "lines_cut": sum(count.cut for count in snapshot.log_counts.values()),
        }
        if snapshot.visible.log
        else None,
        "findings": [
            {"name": f.name, "severity": f.severity, "model": f.model, "evidence": f.evidence, "fix": f.fix}
            for f in findings
        ],
        "unseen": unseen,
    }


def _load(load: Runner) -> dict[str, Any]:
    return {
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
