"""Makes the plan, and prints it as a table or as JSON."""

import argparse
import json
import math
from typing import Any

from ollama_exporter.cli.plan import notes
from ollama_exporter.cli.plan.inputs import monitor_for, read_inputs
from ollama_exporter.cli.plan.table import Plan, Question, make_plan
from ollama_exporter.collect.target import Target
from ollama_exporter.records.price import Price
from ollama_exporter.sizing.settings import configured_context


def run(arguments: argparse.Namespace, target: Target) -> int:
    inputs = read_inputs(monitor_for(target), arguments.model, arguments.memory, target.reserve)
    question = Question(
        arguments.context,
        arguments.kv_cache_type,
        arguments.parallel,
        arguments.batch,
        arguments.flash_attention,
    )
    plan = make_plan(inputs, question)
    if arguments.json:
        print(json.dumps(document(plan), indent=2))
    else:
        from ollama_exporter.cli.plan.report import print_plan

        print_plan(plan, target.unit)
    return 0


def document(plan: Plan) -> dict[str, Any]:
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
        "reserve_bytes": inputs.reserve,
        # JSON has no infinity, and -1 is how LLAMA_ARG_CACHE_RAM spells it.
        "prompt_cache_limit_bytes": cache and (-1 if math.isinf(cache.limit) else int(cache.limit)),
        "assumed": notes.assumed(plan),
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
        "environment": notes.variables(plan, row.requested),
        "safe_prompt_cache_mib": cache.safe_mib if cache else None,
        "failure": row.failure,
    }
