"""Findings about memory: kills, swap, and what is about to run out."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ollama_exporter.findings.finding import Finding, is_recent, title, when
from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.history import Kill
from ollama_exporter.records.prescription import Command, LessMemory, Need, ServerVariable, Step
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import SWAPPING, THRASHING
from ollama_exporter.records.units import GIB, MIB, format_bytes, plural
from ollama_exporter.sizing.fit import SYSTEM_RESERVE, safe_prompt_cache_mib

_KILL_WINDOW = 86400  # A kill at night is still the news in the morning.
_CULPRIT_SHARE = 0.25  # of a victim's memory, above which its prompt cache gets the blame
_MISLEADING = 1.5
_KILLERS = {
    Killer.KERNEL: "the kernel",
    Killer.CGROUP: "its cgroup's memory limit",
    Killer.OOMD: "systemd-oomd",
    Killer.EARLYOOM: "earlyoom",
}


def _kill_story(snapshot: Snapshot, kill: Kill) -> str:
    story = f"{kill.comm} (pid {kill.pid})" if kill.pid else "a process of Ollama's unit"
    story += f", holding {format_bytes(kill.resident)}," if kill.resident else ""
    story += f" was killed by {_KILLERS[kill.killer]}{when(snapshot, kill.time)}"
    if kill.killer is Killer.KERNEL and kill.pid:
        story += ", when the host ran out of memory"
    if load := kill.runner:
        context = f" at context {load.facts.context:,}" if load.facts.context else ""
        if load.failure:
            cache = f", which takes {format_bytes(sum(load.cache.values()))} of cache" if load.cache else ""
            story += f". The model was loading{context}{cache}"
        elif load.prompt_cache:
            story += f". Its prompt cache held {format_bytes(load.prompt_cache)}{context}"
        elif context:
            story += f". The model was loaded{context}"
    return story + (". The log cannot prove that this llama-server was Ollama's." if kill.presumed else ".")


def kills(snapshot: Snapshot) -> Iterator[Finding]:
    recent = [kill for kill in snapshot.history.kills if is_recent(snapshot, kill.time, _KILL_WINDOW)]
    by_cause: defaultdict[tuple[str | None, Killer], list[Kill]] = defaultdict(list)
    for kill in recent:
        if kill.ours:
            by_cause[(kill.runner.identity if kill.runner else None), kill.killer].append(kill)
    for (model, killer), group in by_cause.items():
        largest = max(reversed(group), key=lambda kill: kill.resident or 0)
        evidence = f"{title(model) if model else 'Ollama'}: "
        evidence += (
            f"{len(group):,} processes were killed for memory. The largest: " if len(group) > 1 else ""
        )
        load = largest.runner
        if load and load.prompt_cache and load.prompt_cache > _CULPRIT_SHARE * (largest.resident or 4 * GIB):
            advice = (
                "The prompt cache grows with each new prompt, by default to 8 GiB a runner. Cap it, in MiB:"
            )
            lead = "Raise the unit's MemoryMax= or the container's limit, or use less. " * (
                killer is Killer.CGROUP
            )
            need: Need = ServerVariable(lead + advice, "LLAMA_ARG_CACHE_RAM", load.prompt_cache // 2 // MIB)
        else:
            need = LessMemory(model, load.context if load else None, killer is Killer.CGROUP)
        yield Finding("OllamaOOMKilled", "critical", model, evidence + _kill_story(snapshot, largest), need)
    if others := [kill for kill in recent if not kill.ours]:
        last = f", the last {others[-1].comm}{when(snapshot, others[-1].time)}" if others[-1].comm else ""
        evidence = f"{plural(len(others), 'process')} other than Ollama's killed for memory{last}."
        advice = "If it happened as a model loaded, that model may have taken the memory."
        yield Finding("OllamaNeighbourKilled", "info", None, evidence, Step(advice))


def swap(snapshot: Snapshot) -> Iterator[Finding]:
    for model in snapshot.loaded:
        if not model.process or model.process.swap <= SWAPPING:
            continue
        held = format_bytes(model.process.swap + model.process.anonymous)
        evidence = f"{model.name}: {format_bytes(model.process.swap)} of the {held} it holds is in swap"
        need: Need = LessMemory(model.name, model.context)
        if (model.faults_per_second or 0) > THRASHING:
            evidence += f", and it is reading it back at {model.faults_per_second:,.0f} faults a second."
            yield Finding("OllamaRunnerThrashing", "critical", model.name, evidence, need)
        else:
            evidence += ". Prompts long enough to reach it will crawl."
            yield Finding("OllamaRunnerSwapping", "warning", model.name, evidence, need)


def low_memory(snapshot: Snapshot) -> Iterator[Finding]:
    memory, models = snapshot.memory, snapshot.loaded
    if memory and memory.available < SYSTEM_RESERVE:
        where = "under its cgroup's limit of" if memory.limited_by_cgroup else "of the host's"
        evidence = f"{format_bytes(memory.available)} is available {where} {format_bytes(memory.limit)}."
        largest = max(models, key=lambda model: model.process.anonymous if model.process else 0, default=None)
        if largest and largest.process:
            evidence += f" {largest.name} holds {format_bytes(largest.process.anonymous)}."
            need: Need = LessMemory(largest.name, largest.context)
        else:
            need = Step("Find what holds it:", Command.SHOW_PROCESSES)
        yield Finding("OllamaMemoryLow", "warning", None, evidence, need)


def prompt_caches(snapshot: Snapshot) -> Iterator[Finding]:
    advice = "/api/ps does not count this cache. Cap it, in MiB for each runner; 0 turns it off:"
    caching = [model for model in snapshot.loaded if model.prompt_cache_limit]
    held = sum(model.prompt_cache or 0 for model in caching)
    ceiling = sum(model.prompt_cache_limit or 0 for model in caching)
    if (memory := snapshot.memory) and ceiling - held > memory.available:
        limit = "without limit" if math.isinf(ceiling) else f"to {format_bytes(ceiling)}"
        evidence = (
            f"The prompt cache of {', '.join(model.label for model in caching)} holds {format_bytes(held)}"
        )
        evidence += f" and may grow {limit}, but only {format_bytes(memory.available)} is available."
        safe = safe_prompt_cache_mib(memory.available, held, len(caching))
        need = ServerVariable(advice, "LLAMA_ARG_CACHE_RAM", safe)
        yield Finding("OllamaPromptCacheCanExceedMemory", "warning", None, evidence, need)
    elif (peak := snapshot.history.largest_prompt_cache) >= GIB and snapshot.now is None:
        evidence = f"A runner's prompt cache grew to {format_bytes(peak)} of host memory."
        need = ServerVariable(advice, "LLAMA_ARG_CACHE_RAM", GIB // MIB)
        yield Finding("OllamaPromptCacheCanExceedMemory", "info", None, evidence, need)


def reported_sizes(snapshot: Snapshot) -> Iterator[Finding]:
    for model in snapshot.loaded:
        logged, reported = (
            sum(model.weights.values()) + sum(model.cache.values()),
            (model.ps and model.ps.size) or 0,
        )
        small, large = sorted((logged, reported))
        if model.weights and model.cache and large > _MISLEADING * small and large - small > GIB:
            evidence = f"{model.name}: `ollama ps` says {format_bytes(reported)}, but the log shows"
            evidence += f" {format_bytes(logged)} of weights and cache."
            need = Step("Go by the log.", Command.PLAN, model.name)
            yield Finding("OllamaReportedSizeMisleading", "info", model.name, evidence, need)


CHECKS = (kills, swap, low_memory, prompt_caches, reported_sizes)
