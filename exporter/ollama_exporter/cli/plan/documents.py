"""`plan`'s answers, as JSON."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ollama_exporter.cli.plan import notes, together_notes
from ollama_exporter.cli.plan.table import Plan
from ollama_exporter.cli.plan.together import Together
from ollama_exporter.cli.prescription import prescription_document
from ollama_exporter.records.price import Price
from ollama_exporter.sizing.scheduler import Eviction
from ollama_exporter.sizing.settings import configured_context

if TYPE_CHECKING:
    from ollama_exporter.cli.plan.traffic import Review


def one_model(plan: Plan) -> dict[str, Any]:
    inputs, main = plan.inputs, plan.main
    configured = configured_context(inputs.info, inputs.server)
    suggested = notes.suggestion(plan)
    cache = notes.prompt_cache(inputs, suggested) if suggested else None
    return {
        "model": inputs.name,
        "exact": plan.doubt is None,
        "largest_context": main.largest if main else None,
        "rows": [_row(plan, row) for row in plan.rows],
        "reason": plan.doubt,
        "largest_context_kv_cache_type": main.applied.kv_cache_type if main else None,
        "largest_contexts": {c.applied.kv_cache_type: c.largest for c in plan.columns},
        "version": inputs.server.version,
        "runner": main.applied.engine if main else None,
        "trained_context": inputs.info.model.trained_context,
        "configured_context": configured.tokens if configured else None,
        "configured_by": configured.source if configured else None,
        "weights_bytes": inputs.setup.weights or None,
        "budget_bytes": inputs.room.size if inputs.room else None,
        "on_gpu": inputs.room.on_gpu if inputs.room else None,
        "ram_budget_bytes": inputs.room.ram if inputs.room else None,
        "reserve_bytes": inputs.machine.reserve,
        # JSON has no infinity, and -1 is how LLAMA_ARG_CACHE_RAM spells it.
        "prompt_cache_limit_bytes": cache and (-1 if math.isinf(cache.limit) else int(cache.limit)),
        "least_vram_bytes": plan.least_vram,
        "least_vram_context": plan.vram_context,
        "origin": inputs.origin,
        "assumed": notes.assumed(inputs.machine, plan.question),
        "notes": notes.notes(plan),
    }


def _row(plan: Plan, row: Price) -> dict[str, Any]:
    cache = notes.prompt_cache(plan.inputs, row)
    return {
        "context": row.applied.context,
        "kv_cache_type": row.applied.kv_cache_type,
        "kv_cache_bytes": None if row.failure else row.cache,
        "total_bytes": None if row.failure else row.total,
        "fits": row.fits,
        "checkpoint_bytes": None if row.failure else row.checkpoints,
        "gpu_bytes": None if row.gpu_share is None else row.gpu,
        "gpu_share": None if row.gpu_share is None else round(row.gpu_share, 3),
        "requested_context": row.requested.context,
        "requested_kv_cache_type": row.requested.kv_cache_type,
        "parallel": row.applied.parallel,
        "batch": row.applied.batch,
        "flash_attention": row.applied.flash_attention,
        "environment": notes.variables(plan.inputs, plan.question, row.requested),
        "safe_prompt_cache_mib": cache.safe_mib if cache else None,
        "failure": row.failure,
    }


def alternatives(plans: Sequence[Plan]) -> dict[str, Any]:
    return {"models": [one_model(plan) for plan in plans]}


def together(answer: Together) -> dict[str, Any]:
    machine, limits, outcome = answer.machine, answer.limits, answer.outcome
    prices = [member.price for member in answer.members]
    loads = not any(price.failure for price in prices)
    on_gpu = limits.room.on_gpu if limits else None
    return {
        "fits": answer.fits,
        "total_bytes": sum(price.total for price in prices) if loads else None,
        "gpu_bytes": sum(price.gpu for price in prices) if loads and on_gpu else None,
        "models": [
            {"model": plan.inputs.name, "origin": plan.inputs.origin, "weights_bytes": load.setup.weights}
            | {key: value for key, value in _row(plan, price).items() if key != "safe_prompt_cache_mib"}
            | {"exact": price.doubt is None}
            for plan, load, price in answer.members
        ],
        "evictions": [_eviction(each) for each in outcome.evictions] if outcome else None,
        "eviction_in_other_order": _eviction(outcome.in_other_order)
        if outcome and outcome.in_other_order
        else None,
        "largest_context": next(iter(answer.largest.values()), None),
        "largest_contexts": answer.largest,
        "least_vram_bytes": answer.least_vram,
        "version": machine.server.version,
        "budget_bytes": limits.room.size if limits else None,
        "on_gpu": on_gpu,
        "ram_budget_bytes": limits.room.ram if limits else None,
        "reserve_bytes": machine.reserve,
        "assumed": notes.assumed(machine, answer.question),
        "notes": [*together_notes.reasons(answer), *together_notes.notes(answer)],
    }


def _eviction(eviction: Eviction) -> dict[str, Any]:
    return {"loading": eviction.loading, "evicted": eviction.evicted, "cause": eviction.cause}


def whole_server(review: "Review") -> dict[str, Any]:
    return {
        "version": review.snapshot.server.version,
        "models": [
            {
                "model": use.model,
                "context": use.context,
                "requests": traffic.requests if traffic else 0 if review.snapshot.visible.prompts else None,
                "needed_tokens": traffic and {"p50": traffic.p50, "p99": traffic.p99, "max": traffic.most},
                "needed_context": use.needed,
                "lower_bound": traffic and traffic.is_lower_bound,
                "cost_bytes": use.cost,
            }
            for use in review.uses
            for traffic in (use.traffic,)
        ],
        "prescription": prescription_document(review.prescription),
        "notes": review.notes,
    }
