"""Findings about memory: kills, swap, and what is about to run out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ollama_exporter.advice.blame import CULPRIT_SHARE, KILL_WINDOW, Culprit, culprit
from ollama_exporter.findings.finding import Finding, is_recent, title, when
from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.history import Kill
from ollama_exporter.records.prescription import (
    Command,
    FewerCheckpoints,
    LessMemory,
    Need,
    SmallerPromptCache,
    Step,
)
from ollama_exporter.records.readings import MemoryReading
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import SWAPPING, THRASHING
from ollama_exporter.records.units import GIB, MIB, format_bytes, plural
from ollama_exporter.sizing.fit import prompt_caches_threaten, safe_prompt_cache_mib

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
        elif load.prompt_cache or load.checkpoints:
            held = {"prompt cache": load.prompt_cache, "context checkpoints": load.checkpoints}
            parts = (f"{what} held {format_bytes(size)}" for what, size in held.items() if size)
            story += f". Its {' and its '.join(parts)}{context}"
        elif context:
            story += f". The model was loaded{context}"
    if (holder := kill.holder) and holder.size > CULPRIT_SHARE * (kill.resident or 0):
        story += f". The largest other holder of memory was {holder.comm} (pid {holder.pid}),"
        story += f" with {format_bytes(holder.size)}"
    return story + (". The log cannot prove that this llama-server was Ollama's." if kill.presumed else ".")


def _need_after(model: str | None, kills: Sequence[Kill], largest: Kill) -> Need:
    under_limit, load = largest.killer is Killer.CGROUP, largest.runner
    match culprit(largest):
        case Culprit.PROMPT_CACHE if load and load.prompt_cache:
            return SmallerPromptCache(load.prompt_cache // 2 // MIB, under_limit)
        case Culprit.CHECKPOINTS:
            return FewerCheckpoints(model, under_limit)
        case Culprit.OTHER_PROGRAM if largest.holder:
            return Step(f"Limit or move {largest.holder.comm}, or run fewer models beside it.")
    contexts = (kill.runner.context for kill in kills if kill.runner and kill.runner.context)
    return LessMemory(model, min(contexts, default=None), under_limit)


def kills(snapshot: Snapshot) -> Iterator[Finding]:
    recent = [kill for kill in snapshot.history.kills if is_recent(snapshot, kill.time, KILL_WINDOW)]
    by_cause: defaultdict[tuple[str | None, Killer, Culprit], list[Kill]] = defaultdict(list)
    for kill in recent:
        if kill.ours:
            by_cause[(kill.runner.identity if kill.runner else None), kill.killer, culprit(kill)].append(kill)
    for (model, _, _), group in by_cause.items():
        largest = max(reversed(group), key=lambda kill: kill.resident or 0)
        evidence = f"{title(model) if model else 'Ollama'}: "
        evidence += (
            f"{len(group):,} processes were killed for memory. The largest: " if len(group) > 1 else ""
        )
        evidence += _kill_story(snapshot, largest)
        yield Finding("OllamaOOMKilled", "critical", model, evidence, _need_after(model, group, largest))
    if others := [kill for kill in recent if not kill.ours]:
        last = f", the last {others[-1].comm}{when(snapshot, others[-1].time)}" if others[-1].comm else ""
        evidence = f"{plural(len(others), 'process')} other than Ollama's killed for memory{last}."
        advice = "If it happened as a model loaded, that model may have taken the memory."
        yield Finding("OllamaNeighbourKilled", "info", None, evidence, Step(advice))


def swap(snapshot: Snapshot) -> Iterator[Finding]:
    under_limit = bool(snapshot.memory and snapshot.memory.limited_by_cgroup)
    for model in snapshot.loaded:
        if not model.process or model.process.swap <= SWAPPING:
            continue
        held = format_bytes(model.process.swap + model.process.anonymous)
        evidence = f"{model.name}: {format_bytes(model.process.swap)} of the {held} it holds is in swap"
        need: Need = LessMemory(model.name, model.context, under_limit)
        if (model.faults_per_second or 0) > THRASHING:
            evidence += f", and it is reading it back at {model.faults_per_second:,.0f} faults a second."
            yield Finding("OllamaRunnerThrashing", "critical", model.name, evidence, need)
        else:
            evidence += ". Prompts long enough to reach it will crawl."
            yield Finding("OllamaRunnerSwapping", "warning", model.name, evidence, need)


def low_memory(snapshot: Snapshot) -> Iterator[Finding]:
    memory, models = snapshot.memory, snapshot.loaded
    if memory and memory.available < snapshot.reserve:
        where = "under its cgroup's limit of" if memory.limited_by_cgroup else "of the host's"
        evidence = f"{format_bytes(memory.available)} is available {where} {format_bytes(memory.limit)}."
        largest = max(models, key=lambda model: model.process.anonymous if model.process else 0, default=None)
        need: Need = Step("Find what holds it:", Command.SHOW_PROCESSES)
        if largest and largest.process:
            held = largest.process.anonymous
            evidence += f" {largest.name} holds {format_bytes(held)}."
            if (largest.checkpoints or 0) > CULPRIT_SHARE * held:
                need = FewerCheckpoints(largest.name, memory.limited_by_cgroup)
            elif (largest.prompt_cache or 0) > CULPRIT_SHARE * held:
                need = _safe_prompt_cache(snapshot, memory)
            elif held > snapshot.reserve - memory.available:
                need = LessMemory(largest.name, largest.context, memory.limited_by_cgroup)
        yield Finding("OllamaMemoryLow", "warning", None, evidence, need)


def _safe_prompt_cache(snapshot: Snapshot, memory: MemoryReading) -> SmallerPromptCache:
    caching = [model for model in snapshot.loaded if model.prompt_cache_limit]
    held = sum(model.prompt_cache or 0 for model in caching)
    safe = safe_prompt_cache_mib(memory.available, held, len(caching), snapshot.reserve)
    return SmallerPromptCache(safe, memory.limited_by_cgroup)


def prompt_caches(snapshot: Snapshot) -> Iterator[Finding]:
    name = "OllamaPromptCacheCanExceedMemory"
    if (memory := snapshot.memory) and prompt_caches_threaten(snapshot):
        caching = [model for model in snapshot.loaded if model.prompt_cache_limit and model.prompt_cache]
        held = sum(model.prompt_cache or 0 for model in caching)
        ceiling = sum(model.prompt_cache_limit or 0 for model in caching)
        limit = "without limit" if math.isinf(ceiling) else f"to {format_bytes(ceiling)}"
        evidence = (
            f"The prompt cache of {', '.join(model.label for model in caching)} holds {format_bytes(held)}"
        )
        evidence += f" and may grow {limit}, but only {format_bytes(memory.available)} is available."
        yield Finding(name, "warning", None, evidence, _safe_prompt_cache(snapshot, memory))
    elif (peak := snapshot.history.largest_prompt_cache) >= GIB and snapshot.now is None:
        runners = [runner for runner in snapshot.history.runners if runner.logged.free_ram]
        free = min((runner.logged.free_ram or 0 for runner in runners), default=None)
        # As on a live server, it is a threat if doubling would take more than there is.
        if free is None or 2 * peak > free:
            evidence = f"A runner's prompt cache grew to {format_bytes(peak)} of host memory"
            evidence += "." if free is None else f", of {format_bytes(free)} that was free."
            cap = GIB if free is None else min(free // 4, peak)
            yield Finding(name, "info", None, evidence, SmallerPromptCache(cap // MIB))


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
