"""Chooses the question by the arguments, and prints its answer for a terminal or as JSON."""

import argparse
import json
from typing import Any

from ollama_exporter.cli.plan import documents
from ollama_exporter.cli.plan.gather import read_all, read_traffic
from ollama_exporter.cli.plan.table import Question, make_plan, plan_at
from ollama_exporter.cli.plan.together import plan_together
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import UserError

MAX_MODELS = 16


def run(arguments: argparse.Namespace, target: Target) -> int:
    if not (words := arguments.models):
        return _whole_server(arguments, target)
    if len(words) > MAX_MODELS:
        raise UserError(f"{len(words)} models were named; plan at most {MAX_MODELS} at a time")
    if arguments.since is not None:
        raise UserError("--since is for the traffic of a whole server; leave it out, or name no MODEL")
    models = read_all(words, arguments, target)
    question = Question(
        arguments.context,
        arguments.kv_cache_type,
        arguments.parallel,
        arguments.batch,
        arguments.flash_attention,
    )
    if len(models) == 1:
        plan = make_plan(models[0], question)
        if arguments.json:
            return _print_json(documents.one_model(plan))
        from ollama_exporter.cli.plan.report import print_plan

        print_plan(plan)
    elif arguments.compare:
        plans = [plan_at(inputs, question) for inputs in models]
        if arguments.json:
            return _print_json(documents.alternatives(plans))
        from ollama_exporter.cli.plan.several_report import print_alternatives

        print_alternatives(plans)
    else:
        answer = plan_together(models, question)
        if arguments.json:
            return _print_json(documents.together(answer))
        from ollama_exporter.cli.plan.several_report import print_together

        print_together(answer)
    return 0


def _whole_server(arguments: argparse.Namespace, target: Target) -> int:
    from ollama_exporter.cli.plan.traffic import review

    what_ifs = {
        "--context": arguments.context,
        "--kv-cache-type": arguments.kv_cache_type,
        "--parallel": arguments.parallel,
        "--batch": arguments.batch,
        "--flash-attention": arguments.flash_attention is not None,
        "--memory": arguments.memory,
        "--gpu": arguments.gpu,
        "--compare": arguments.compare,
        "--registry": arguments.registry,
        "--ollama.version": arguments.ollama_version,
    }
    if flag := next((flag for flag, given in what_ifs.items() if given), None):
        raise UserError(
            f"{flag} needs a MODEL; without one, `plan` sizes the server as it is, from its traffic"
        )
    answer = review(*read_traffic(target, arguments.since))
    if arguments.json:
        return _print_json(documents.whole_server(answer))
    from ollama_exporter.cli.plan.traffic_report import print_review

    print_review(answer)
    return 0


def _print_json(document: dict[str, Any]) -> int:
    print(json.dumps(document, indent=2))
    return 0
