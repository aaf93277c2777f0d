"""Findings about the context: what Ollama applied in place of what was asked."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ollama_exporter.advice.variables import BUILT_IN_DEFAULTS, is_set
from ollama_exporter.findings.finding import (
    Finding,
    current_runners,
    is_recent,
    period,
    title,
)
from ollama_exporter.findings.losses import from_clients
from ollama_exporter.records import thresholds
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.prescription import Need, OneContext, ServerVariable, Step
from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import WINDOW
from ollama_exporter.records.units import format_bytes, format_duration
from ollama_exporter.sizing.price import price_as


def overrides(snapshot: Snapshot) -> Iterator[Finding]:
    for model in snapshot.loaded:
        if model.overridden and model.context and model.configured:
            evidence = f"{model.name}: {snapshot.requester(model)} set the context to {model.context:,};"
            evidence += f" {model.configured.origin} gives {model.configured.tokens:,}."
            evidence += from_clients(snapshot, Trouble.CONTEXT_CHANGE, model.name)
            need = OneContext(model.name, model.context)
            yield Finding("OllamaContextOverridden", "warning", model.name, evidence, need)


def _busiest(loads: list[Runner], window: float) -> list[Runner]:
    """The most loads that lie within one window."""
    best, first = (0, 0), 0
    for last, load in enumerate(loads):
        while (load.started or 0) - (loads[first].started or 0) > window:
            first += 1
        best = max(best, (first, last + 1), key=lambda span: span[1] - span[0])
    return loads[slice(*best)]


def reloads(snapshot: Snapshot) -> Iterator[Finding]:
    by_model: defaultdict[str | None, list[Runner]] = defaultdict(list)
    for load in snapshot.history.runners:
        # A load after a crash is the crash's finding.
        asked = load.load_seconds is not None and load.facts.weights and not load.after_crash
        if asked and is_recent(snapshot, load.started):
            by_model[load.identity].append(load)
    for model, loads in by_model.items():
        changes = _busiest([load for load in loads if load.context_changed], WINDOW)
        if (
            len(changes) < thresholds.CONTEXT_CHANGES
            and len(_busiest(loads, thresholds.LOADS_WINDOW)) < thresholds.LOADS
        ):
            continue
        lost = format_duration(sum(load.load_seconds or 0 for load in loads))
        evidence = f"{title(model)}: loaded {len(loads):,} times {period(snapshot)}, which took {lost}."
        contexts = sorted({load.facts.context for load in loads if load.facts.context})
        if len(changes) >= thresholds.CONTEXT_CHANGES:
            evidence += (
                f" Requests alternate between contexts {' and '.join(f'{c:,}' for c in contexts[-4:])}."
            )
            evidence += from_clients(snapshot, Trouble.CONTEXT_CHANGE, model)
            need: Need = OneContext(model, contexts[-1], contexts[0])
        elif is_set(snapshot, "OLLAMA_KEEP_ALIVE", "1h"):
            need = Step("Look for keep_alive 0 in a client, or models that evict each other.")
        else:
            advice = "Look for keep_alive 0 in a client, or models that evict each other; or keep it longer:"
            need = ServerVariable(advice, "OLLAMA_KEEP_ALIVE", "1h")
        yield Finding("OllamaModelReloading", "warning", model, evidence, need)


def cache_types(snapshot: Snapshot) -> Iterator[Finding]:
    for placed in current_runners(snapshot):
        model = placed.identity
        if not (wanted := placed.ignored_cache_type):
            continue
        evidence = f"{title(model)}: OLLAMA_KV_CACHE_TYPE is {wanted}, but its cache is f16."
        if placed.setup and (cost := placed.price):
            saving = cost.cache - price_as(placed.setup, replace(cost.applied, kv_cache_type=wanted)).cache
            evidence += f" {wanted} would save {format_bytes(saving)} of {format_bytes(cost.cache)}."
            if cost.recurrent:
                evidence += f" {format_bytes(cost.recurrent)} is recurrent state, which stays as it is."
        settings = snapshot.server.settings
        if settings and settings.flash_attention:
            need: Need = Step(
                "Flash attention is on, so this model or GPU does not support it. Plan for f16."
            )
        else:
            advice = "A quantised cache needs flash attention, which not every model and GPU supports:"
            need = ServerVariable(advice, "OLLAMA_FLASH_ATTENTION", 1)
        yield Finding("OllamaKVCacheQuantizationIgnored", "warning", model, evidence, need)


def cache_sizes(snapshot: Snapshot) -> Iterator[Finding]:
    for model in snapshot.loaded:
        allocated = sum(model.cache.values())
        expected = model.expected_cache
        if model.mispredicted and expected and allocated > thresholds.LARGER_CACHE * expected:
            evidence = (
                f"{model.name}: {format_bytes(allocated)} of cache is allocated, but its settings explain"
            )
            evidence += f" {format_bytes(expected)}."
            advice = "Go by the allocated size, and report the model and Ollama's version to this project."
            yield Finding("OllamaKVCacheLargerThanExpected", "warning", model.name, evidence, Step(advice))


def _is_automatic(snapshot: Snapshot, runner: Runner) -> bool:
    """Nobody asked for Ollama's own default."""
    default, requested = snapshot.server_at(runner.started).default_context, runner.facts.requested_context
    if not default:
        return requested in BUILT_IN_DEFAULTS
    return default.source == "default" and requested == default.tokens


def adjustments(snapshot: Snapshot) -> Iterator[Finding]:
    """What Ollama changed with no more than a line in its log."""
    for placed in current_runners(snapshot):
        model = placed.identity
        facts = placed.facts
        if facts.requested_context and facts.trained_context and not _is_automatic(snapshot, placed):
            evidence = (
                f"{title(model)}: a context of {facts.requested_context:,} was asked for, and clamped to the"
            )
            evidence += f" {facts.trained_context:,} it was trained for."
            advice = f"Ask for at most {facts.trained_context:,}, so that clients know what they have."
            yield Finding("OllamaContextClamped", "info", model, evidence, Step(advice))
        if facts.parallel_forced:
            evidence = f"{title(model)}: Ollama gave it one slot, as its architecture cannot share a runner."
            advice = (
                "Its requests queue whatever OLLAMA_NUM_PARALLEL says. Use another model, or more servers."
            )
            yield Finding("OllamaParallelForced", "info", model, evidence, Step(advice))


CHECKS = (overrides, reloads, cache_types, cache_sizes, adjustments)
