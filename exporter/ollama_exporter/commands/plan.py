"""`plan`: which context to set, without loading anything."""

import argparse
import json
import math
from typing import Any

from ollama_exporter.commands import plan_advice as advice
from ollama_exporter.commands.plan_rows import Plan, Question, Row, make_plan
from ollama_exporter.commands.plan_subject import find_subject, survey_of
from ollama_exporter.options import Target
from ollama_exporter.tracker.describe import configured_context


def run(arguments: argparse.Namespace, target: Target) -> int:
    subject = find_subject(survey_of(target), arguments.model, arguments.memory)
    question = Question(
        arguments.context,
        arguments.kv_cache_type,
        arguments.parallel,
        arguments.batch,
        arguments.flash_attention,
    )
    plan = make_plan(subject, question)
    if arguments.json:
        print(json.dumps(document(plan), indent=2))
    else:
        from ollama_exporter.commands.plan_report import print_plan

        print_plan(plan, target.unit)
    return 0


def document(plan: Plan) -> dict[str, Any]:
    subject, main = plan.subject, plan.main
    configured = configured_context(subject.card, subject.server)
    suggested = advice.suggestion(plan)
    cache = advice.prompt_cache(subject, suggested) if suggested else None
    return {
        "model": subject.name,
        "exact": plan.doubt is None,
        "largest_context": main.largest if main else None,
        "rows": [_row(plan, row) for row in plan.rows],
        "reason": plan.doubt,
        "largest_context_kv_cache_type": main.applied.kv_cache_type if main else None,
        "largest_contexts": {c.applied.kv_cache_type: c.largest for c in plan.columns},
        "version": subject.server.version,
        "runner": main.applied.runner if main else None,
        "trained_context": subject.card.model.trained_context,
        "configured_context": configured.tokens if configured else None,
        "configured_by": configured.source if configured else None,
        "weights_bytes": subject.weights or None,
        "budget_bytes": subject.budget.size if subject.budget else None,
        "on_gpu": subject.budget.on_gpu if subject.budget else None,
        # JSON has no infinity, and -1 is how LLAMA_ARG_CACHE_RAM spells it.
        "prompt_cache_limit_bytes": cache and (-1 if math.isinf(cache.limit) else int(cache.limit)),
        "assumed": advice.assumed(plan),
        "notes": advice.notes(plan),
    }


def _row(plan: Plan, row: Row) -> dict[str, Any]:
    cache = advice.prompt_cache(plan.subject, row)
    return {
        "context": row.applied.context,
        "kv_cache_type": row.applied.kv_cache_type,
        "kv_cache_bytes": row.cache,
        "total_bytes": row.total,
        "fits": row.fits,
        "requested_context": row.wishes.context,
        "requested_kv_cache_type": row.wishes.kv_cache_type,
        "parallel": row.applied.parallel,
        "batch": row.applied.batch,
        "flash_attention": row.applied.flash_attention,
        "environment": advice.variables(plan, row.wishes),
        "safe_prompt_cache_mib": cache.safe_mib if cache else None,
        "failure": row.failure,
    }
