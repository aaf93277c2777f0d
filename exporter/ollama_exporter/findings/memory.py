"""Findings about memory: kills, swap, and what is about to run out."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ollama_exporter import sizing
from ollama_exporter.advice import remedies
from ollama_exporter.findings.case import Case, Finding, identity, plural, title
from ollama_exporter.records.events import Killer
from ollama_exporter.records.history import PastKill
from ollama_exporter.records.thresholds import SWAPPING, THRASHING
from ollama_exporter.records.units import GIB, MIB, format_bytes

_KILL_WINDOW = 86400  # A kill at night is still the news in the morning.
_CULPRIT_SHARE = 0.25  # of a victim's memory, above which its prompt cache gets the blame
_MISLEADING = 1.5
_KILLERS = {
    Killer.KERNEL: "the kernel",
    Killer.CGROUP: "its cgroup's memory limit",
    Killer.OOMD: "systemd-oomd",
    Killer.EARLYOOM: "earlyoom",
}


def _kill_story(case: Case, kill: PastKill) -> str:
    story = f"{kill.comm} (pid {kill.pid})" if kill.pid else "a process of Ollama's unit"
    story += f", holding {format_bytes(kill.resident)}," if kill.resident else ""
    story += f" was killed by {_KILLERS[kill.killer]}{case.when(kill.time)}"
    if kill.killer is Killer.KERNEL and kill.pid:
        story += ", when the host ran out of memory"
    if load := kill.load:
        context = f" at context {load.facts.context:,}" if load.facts.context else ""
        if load.failure:
            cache = f", which takes {format_bytes(sum(load.cache.values()))} of cache" if load.cache else ""
            story += f". The model was loading{context}{cache}"
        elif load.prompt_cache:
            story += f". Its prompt cache held {format_bytes(load.prompt_cache)}{context}"
        elif context:
            story += f". The model was loaded{context}"
    return story + (". The log cannot prove that this llama-server was Ollama's." if kill.presumed else ".")


def kills(case: Case) -> Iterator[Finding]:
    recent = [kill for kill in case.history.kills if case.is_recent(kill.time, _KILL_WINDOW)]
    by_cause: defaultdict[tuple[str | None, Killer], list[PastKill]] = defaultdict(list)
    for kill in recent:
        if kill.ours:
            by_cause[identity(kill.load), kill.killer].append(kill)
    for (model, killer), group in by_cause.items():
        largest = max(reversed(group), key=lambda kill: kill.resident or 0)
        evidence = f"{title(model) if model else 'Ollama'}: "
        evidence += (
            f"{len(group):,} processes were killed for memory. The largest: " if len(group) > 1 else ""
        )
        load = largest.load
        if load and load.prompt_cache and load.prompt_cache > _CULPRIT_SHARE * (largest.resident or 4 * GIB):
            advice = (
                "The prompt cache grows with each new prompt, by default to 8 GiB a runner. Cap it, in MiB:"
            )
            commands = remedies.set_environment(case.unit, LLAMA_ARG_CACHE_RAM=load.prompt_cache // 2 // MIB)
        else:
            advice, commands = case.shrink(model, load.facts.context if load else None)
        if killer is Killer.CGROUP:
            advice = f"Raise the unit's MemoryMax= or the container's limit, or use less. {advice}"
        yield Finding(
            "OllamaOOMKilled", "critical", model, evidence + _kill_story(case, largest), advice, commands
        )
    if others := [kill for kill in recent if not kill.ours]:
        last = f", the last {others[-1].comm}{case.when(others[-1].time)}" if others[-1].comm else ""
        evidence = f"{plural(len(others), 'process')} other than Ollama's killed for memory{last}."
        advice = "If it happened as a model loaded, that model may have taken the memory."
        yield Finding("OllamaNeighbourKilled", "info", None, evidence, advice)


def swap(case: Case) -> Iterator[Finding]:
    for model in case.snapshot.models:
        if not model.process or model.process.swap <= SWAPPING:
            continue
        held = format_bytes(model.process.swap + model.process.anonymous)
        evidence = f"{model.name}: {format_bytes(model.process.swap)} of the {held} it holds is in swap"
        fix = case.shrink(model.name, model.context)
        if (model.faults_per_second or 0) > THRASHING:
            evidence += f", and it is reading it back at {model.faults_per_second:,.0f} faults a second."
            yield Finding("OllamaRunnerThrashing", "critical", model.name, evidence, *fix)
        else:
            evidence += ". Prompts long enough to reach it will crawl."
            yield Finding("OllamaRunnerSwapping", "warning", model.name, evidence, *fix)


def low_memory(case: Case) -> Iterator[Finding]:
    memory, models = case.snapshot.memory, case.snapshot.models
    if memory and memory.available < sizing.SYSTEM_RESERVE:
        where = "under its cgroup's limit of" if memory.limited_by_cgroup else "of the host's"
        evidence = f"{format_bytes(memory.available)} is available {where} {format_bytes(memory.limit)}."
        largest = max(models, key=lambda model: model.process.anonymous if model.process else 0, default=None)
        if largest and largest.process:
            evidence += f" {largest.name} holds {format_bytes(largest.process.anonymous)}."
            fix = case.shrink(largest.name, largest.context)
        else:
            fix = ("Find what holds it:", "ps -eo rss,user,comm --sort=-rss | head")
        yield Finding("OllamaMemoryLow", "warning", None, evidence, *fix)


def prompt_caches(case: Case) -> Iterator[Finding]:
    advice = "/api/ps does not count this cache. Cap it, in MiB for each runner; 0 turns it off:"
    caching = [model for model in case.snapshot.models if model.prompt_cache_limit]
    held = sum(model.prompt_cache or 0 for model in caching)
    ceiling = sum(model.prompt_cache_limit or 0 for model in caching)
    if (memory := case.snapshot.memory) and ceiling - held > memory.available:
        limit = "without limit" if math.isinf(ceiling) else f"to {format_bytes(ceiling)}"
        evidence = (
            f"The prompt cache of {', '.join(model.name for model in caching)} holds {format_bytes(held)}"
        )
        evidence += f" and may grow {limit}, but only {format_bytes(memory.available)} is available."
        safe = sizing.safe_prompt_cache_mib(memory.available, held, len(caching))
        commands = remedies.set_environment(case.unit, LLAMA_ARG_CACHE_RAM=safe)
        yield Finding("OllamaPromptCacheCanExceedMemory", "warning", None, evidence, advice, commands)
    elif (peak := case.history.largest_prompt_cache) >= GIB and case.now is None:
        evidence = f"A runner's prompt cache grew to {format_bytes(peak)} of host memory."
        commands = remedies.set_environment(case.unit, LLAMA_ARG_CACHE_RAM=GIB // MIB)
        yield Finding("OllamaPromptCacheCanExceedMemory", "info", None, evidence, advice, commands)


def reported_sizes(case: Case) -> Iterator[Finding]:
    for model in case.snapshot.models:
        logged, reported = sum(model.weights.values()) + sum(model.cache.values()), model.listed.size or 0
        small, large = sorted((logged, reported))
        if model.weights and model.cache and large > _MISLEADING * small and large - small > GIB:
            evidence = f"{model.name}: `ollama ps` says {format_bytes(reported)}, but the log shows"
            evidence += f" {format_bytes(logged)} of weights and cache."
            commands = remedies.plan(model.name)
            yield Finding(
                "OllamaReportedSizeMisleading", "info", model.name, evidence, "Go by the log.", commands
            )


CHECKS = (kills, swap, low_memory, prompt_caches, reported_sizes)
