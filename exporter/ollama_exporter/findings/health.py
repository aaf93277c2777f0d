"""Findings about the server: loads that fail, GPUs, runners and the queue."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from ollama_exporter.findings import failures
from ollama_exporter.findings.finding import (
    Finding,
    Severity,
    at_context,
    is_recent,
    period,
    sentence,
    title,
    troubles,
    when,
)
from ollama_exporter.findings.rejections import explain_rejection
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.prescription import Command, LessMemory, MoreSlots, Need, ServerVariable, Step
from ollama_exporter.records.runner import Failure, Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, format_duration, plural

_FAILURES = {
    Failure.HOST_MEMORY: "for lack of host memory",
    Failure.GPU_MEMORY: "for lack of GPU memory",
    Failure.CACHE_TYPE: "because a quantised cache needs flash attention",
    Failure.TIMEOUT: "because Ollama or the client stopped waiting",
    Failure.KILLED: "because the runner was killed",
}
_REMEDIES = (
    (
        "unknown (?:model architecture|pre-tokenizer)|not supported by your version|unsupported architecture",
        "This version of Ollama cannot run this model. Use another model, or a version that supports it.",
    ),
    (
        "binary not found|executable file not found|error while loading shared libraries",
        "Ollama's installation is incomplete. Install it again.",
    ),
    (
        "not within the file bounds|invalid (?:file )?magic|model is corrupted",
        "The model's file is damaged. Remove the model, and pull or create it again.",
    ),
)


def down(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.up is False:
        api = next(state for state in snapshot.sources if state.source == "api")
        need = Step(sentence(api.remedy), Command.STATUS)
        yield Finding("OllamaDown", "critical", None, sentence(api.cause), need)


def failed_loads(snapshot: Snapshot) -> Iterator[Finding]:
    groups: defaultdict[tuple[str | None, Failure], list[Runner]] = defaultdict(list)
    killed = [(k.runner.started, k.runner.facts) for k in snapshot.history.kills[-100:] if k.runner]
    runners = snapshot.history.runners
    for load, following in zip_longest(runners, runners[1:]):
        if following and following.facts.context_reduced and not following.failure:
            continue  # Ollama's retry worked, and has a finding of its own.
        # The kill's own finding explains a load that it ended.
        if load.failure and is_recent(snapshot, load.started) and (load.started, load.facts) not in killed:
            groups[load.identity, load.failure].append(load)
    for (model, reason), loads in groups.items():
        last, context = loads[-1], loads[-1].facts.context
        evidence = f"{title(model)}: {plural(len(loads), 'load')} failed {period(snapshot)}"
        evidence += f" {_FAILURES[reason]}" if reason in _FAILURES else ""
        evidence += f", at context {context:,}." if context else "."
        if last.trouble and last.trouble.needed and last.trouble.available is not None:
            evidence += f" It needed {format_bytes(last.trouble.needed)}, and Ollama saw"
            evidence += f" {format_bytes(last.trouble.available)} available."
            if memory := snapshot.memory:
                evidence += f" With page cache, {format_bytes(memory.available)} is available now."
        elif last.cause:
            evidence += f' Ollama said: "{last.cause}".'
        if reason in (Failure.HOST_MEMORY, Failure.GPU_MEMORY):
            need: Need = LessMemory(model, context, on_gpu=reason is Failure.GPU_MEMORY)
        elif reason is Failure.CACHE_TYPE:
            advice = "Turn flash attention on where the model allows it, or go back to an f16 cache:"
            need = ServerVariable(advice, "OLLAMA_KV_CACHE_TYPE", "f16")
        elif reason is Failure.TIMEOUT:
            advice = "Raise the client's timeout. If loads take over 5 minutes, raise Ollama's too:"
            need = ServerVariable(advice, "OLLAMA_LOAD_TIMEOUT", "15m")
        elif remedy := next((text for cause, text in _REMEDIES if re.search(cause, last.cause or "")), None):
            need = Step(remedy)
        else:
            show = Command.SHOW_KERNEL_LOG if reason is Failure.KILLED else Command.SHOW_LOG
            need = Step("The lines just before the failure say why:", show)
        yield Finding("OllamaLoadFailing", "warning", model, evidence, need)


def reduced_contexts(snapshot: Snapshot) -> Iterator[Finding]:
    history = snapshot.history
    loads = (*history.runners, history.unstarted) if snapshot.now is None else snapshot.loaded
    reduced = {load.identity: load for load in loads if load.facts.context_reduced and not load.failure}
    for model, load in reduced.items():
        failed = load.facts.reduced_from
        evidence = (
            f"{title(model)}: it ran out of memory while loading{at_context(failed)}, so Ollama lowered"
        )
        evidence += f" its automatic context{f' to {load.context:,}' if load.context else ''}."
        evidence += " Clients are not told, and each load tries the larger one first."
        need = LessMemory(model, failed, on_gpu=snapshot.server.gpus != 0)
        yield Finding("OllamaContextReduced", "warning", model, evidence, need)


def gpus(snapshot: Snapshot) -> Iterator[Finding]:
    server = snapshot.server
    if server.rejected_gpu:
        severity: Severity = "warning" if server.gpu_lost else "info"
        yield Finding("OllamaGPULost", severity, None, *explain_rejection(server.rejected_gpu))
    elif server.gpu_lost:
        advice = "Check the driver, and that Ollama's user or container can open the device. Then restart it:"
        evidence = sentence(server.gpu_lost)
        need = Step(advice, Command.CHECK_DRIVER)
        yield Finding("OllamaGPULost", "warning", None, evidence, need)


def runners(snapshot: Snapshot) -> Iterator[Finding]:
    for model in snapshot.loaded:
        if model.up is False:
            evidence = f"{model.name}: `ollama ps` lists it, but its runner process is gone."
            advice = "The next request loads it again. To clear the entry now:"
            need = Step(advice, Command.STOP_MODEL, model.name)
            yield Finding("OllamaRunnerDead", "warning", model.name, evidence, need)
        elif model.stuck:
            evidence = f"{model.name}: it was due to unload{when(snapshot, model.ps and model.ps.expires)},"
            evidence += " and no request is finishing."
            advice = (
                "Unless one very long request is running, restart Ollama. Set num_predict to bound replies."
            )
            yield Finding("OllamaRunnerStuck", "warning", model.name, evidence, Step(advice, Command.RESTART))
    for orphan in snapshot.orphans or ():
        on_gpus = sum(gpu.processes.get(orphan.pid, 0) for gpu in snapshot.gpus)
        evidence = f"Runner {orphan.pid} serves no model in `ollama ps`, but holds"
        evidence += f" {format_bytes(orphan.anonymous + orphan.swap)}"
        evidence += f" and {format_bytes(on_gpus)} of GPU memory." if on_gpus else "."
        yield Finding(
            "OllamaRunnerOrphaned",
            "warning",
            None,
            evidence,
            Step("End it:", Command.END_PROCESS, str(orphan.pid)),
        )


def queue(snapshot: Snapshot) -> Iterator[Finding]:
    for _, events in troubles(snapshot, Trouble.QUEUE_FULL):
        total = sum(count for (_, code), count in snapshot.requests.items())
        evidence = f"{plural(events.times, 'request')} turned away with 503 {period(snapshot)}"
        evidence += (
            f", of {total:,}." if snapshot.now is None else f", the last{when(snapshot, events.last)}."
        )
        yield Finding("OllamaQueueFull", "warning", None, evidence, MoreSlots())
    for _, events in troubles(snapshot, Trouble.CLIENT_GAVE_UP):
        evidence = f"{plural(events.times, 'request')} failed {period(snapshot)} after a round time, such as"
        evidence += (
            f" {format_duration(events.peak)}. That is a client giving up, most often during a long prefill."
        )
        advice = "It is no fault of the server's. Raise the client's timeout, or send shorter prompts."
        yield Finding("OllamaClientTimeout", "info", None, evidence, Step(advice))


CHECKS = (down, *failures.CHECKS, failed_loads, reduced_contexts, gpus, runners, queue)
