"""Findings about the server: loads that fail, GPUs, runners and the queue."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from ollama_exporter.advice import remedies
from ollama_exporter.findings.case import Case, Finding, identity, plural, sentence, title
from ollama_exporter.records.events import HOST, Failure
from ollama_exporter.records.history import PastLoad, Trouble
from ollama_exporter.records.thresholds import SPILL
from ollama_exporter.records.units import format_bytes, format_duration

_FAILURES = {
    Failure.HOST_MEMORY: "for lack of host memory",
    Failure.GPU_MEMORY: "for lack of GPU memory",
    Failure.CACHE_TYPE: "because a quantised cache needs flash attention",
    Failure.TIMEOUT: "because Ollama or the client stopped waiting",
    Failure.KILLED: "because the runner was killed",
    Failure.OTHER: "with an error",
}


def down(case: Case) -> Iterator[Finding]:
    if case.snapshot.up is False:
        cause = next(state.problem for state in case.snapshot.sources if state.source == "api") or ""
        evidence, _, remedy = cause.partition("; ")
        advice = sentence(remedy)
        commands = f"systemctl status {shlex.quote(case.unit)}"
        yield Finding("OllamaDown", "critical", None, sentence(evidence), advice, commands)


def failed_loads(case: Case) -> Iterator[Finding]:
    groups: defaultdict[tuple[str | None, Failure], list[PastLoad]] = defaultdict(list)
    killed = [kill.load for kill in case.history.kills[-100:]]
    for load in case.history.loads:
        # The kill's own finding explains a load that it ended.
        if load.failure and case.is_recent(load.time) and load not in killed:
            groups[identity(load), load.failure].append(load)
    for (model, reason), loads in groups.items():
        last, context = loads[-1], loads[-1].facts.context
        evidence = f"{title(model)}: {plural(len(loads), 'load')} failed {case.period} {_FAILURES[reason]}"
        evidence += f", at context {context:,}." if context else "."
        if last.trouble and last.trouble.needed and last.trouble.available is not None:
            evidence += f" It needed {format_bytes(last.trouble.needed)}, and Ollama saw"
            evidence += f" {format_bytes(last.trouble.available)} available."
            if memory := case.snapshot.memory:
                evidence += f" With page cache, {format_bytes(memory.available)} is available now."
        if reason in (Failure.HOST_MEMORY, Failure.GPU_MEMORY):
            fix = case.shrink(model, context)
        elif reason is Failure.CACHE_TYPE:
            advice = "Turn flash attention on where the model allows it, or go back to an f16 cache:"
            fix = advice, remedies.set_environment(case.unit, OLLAMA_KV_CACHE_TYPE="f16")
        elif reason is Failure.TIMEOUT:
            advice = "Raise the client's timeout. If loads take over 5 minutes, raise Ollama's too:"
            fix = advice, remedies.set_environment(case.unit, OLLAMA_LOAD_TIMEOUT="15m")
        else:
            logs = "-k" if reason is Failure.KILLED else f"-u {shlex.quote(case.unit)}"
            fix = "The lines just before the failure say why:", f"journalctl {logs} --since -1h --no-pager"
        yield Finding("OllamaLoadFailing", "warning", model, evidence, *fix)


def gpus(case: Case) -> Iterator[Finding]:
    server = case.snapshot.server
    if server.gpu_lost:
        advice = "Check the driver, and that Ollama's user or container can open the device. Then restart it:"
        evidence = sentence(server.gpu_lost)
        commands = f"nvidia-smi || rocm-smi\n{remedies.restart(case.unit)}"
        yield Finding("OllamaGPULost", "warning", None, evidence, advice, commands)
        return
    for model, placed in case.placements():
        facts, ratio = placed.facts, placed.gpu_ratio
        if ratio is None and facts.layers_offloaded and facts.layers_total:
            ratio = facts.layers_offloaded / facts.layers_total
        if ratio is None or ratio >= SPILL or not (ratio or server.gpus):
            continue
        evidence = f"{title(model)}: only {ratio:.0%} of it is on the GPU"
        evidence += f" at context {facts.context:,}." if facts.context else "."
        if facts.layers_offloaded is not None and facts.layers_total:
            evidence += f" The log says {facts.layers_offloaded}/{facts.layers_total} layers are offloaded."
        if placed.weights:
            evidence += f" Host memory has {format_bytes(placed.weights.get(HOST, 0))} of weights"
            evidence += f" and {format_bytes(placed.cache.get(HOST, 0))} of cache."
        yield Finding("OllamaGPUSpill", "warning", model, evidence, *case.shrink(model, facts.context))


def runners(case: Case) -> Iterator[Finding]:
    for model in case.snapshot.models:
        if model.runner_up is False:
            evidence = f"{model.name}: `ollama ps` lists it, but its runner process is gone."
            advice = "The next request loads it again. To clear the entry now:"
            commands = f"ollama stop {shlex.quote(model.name)}"
            yield Finding("OllamaRunnerDead", "warning", model.name, evidence, advice, commands)
        elif model.stuck:
            evidence = f"{model.name}: it was due to unload{case.when(model.listed.expires)},"
            evidence += " and no request is finishing."
            advice = (
                "Unless one very long request is running, restart Ollama. Set num_predict to bound replies."
            )
            yield Finding(
                "OllamaRunnerStuck", "warning", model.name, evidence, advice, remedies.restart(case.unit)
            )
    for orphan in case.snapshot.orphans or ():
        on_gpus = sum(gpu.processes.get(orphan.pid, 0) for gpu in case.snapshot.gpus)
        evidence = f"Runner {orphan.pid} serves no model in `ollama ps`, but holds"
        evidence += f" {format_bytes(orphan.anonymous + orphan.swap)}"
        evidence += f" and {format_bytes(on_gpus)} of GPU memory." if on_gpus else "."
        yield Finding("OllamaRunnerOrphaned", "warning", None, evidence, "End it:", f"sudo kill {orphan.pid}")


def queue(case: Case) -> Iterator[Finding]:
    for _, events in case.troubles(Trouble.QUEUE_FULL):
        total = sum(count for (_, code), count in case.snapshot.requests.items())
        evidence = f"{plural(events.times, 'request')} turned away with 503 {case.period}"
        evidence += f", of {total:,}." if case.now is None else f", the last{case.when(events.last)}."
        advice = "Send fewer at once, or add slots. Each slot takes a whole context's cache:"
        slots = 2 * (((settings := case.snapshot.server.settings) and settings.parallel) or 1)
        commands = remedies.set_environment(case.unit, OLLAMA_NUM_PARALLEL=slots)
        yield Finding("OllamaQueueFull", "warning", None, evidence, advice, commands)
    for _, events in case.troubles(Trouble.CLIENT_GAVE_UP):
        evidence = f"{plural(events.times, 'request')} failed {case.period} after a round time, such as"
        evidence += (
            f" {format_duration(events.peak)}. That is a client giving up, most often during a long prefill."
        )
        advice = "It is no fault of the server's. Raise the client's timeout, or send shorter prompts."
        yield Finding("OllamaClientTimeout", "info", None, evidence, advice)


CHECKS = (down, failed_loads, gpus, runners, queue)
