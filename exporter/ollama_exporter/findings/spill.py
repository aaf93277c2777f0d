"""A model that does not fit on its GPUs, and so runs partly on the CPU."""

from collections.abc import Iterator

from ollama_exporter.findings.finding import Finding, at_context, current_runners, title
from ollama_exporter.records.prescription import LessMemory
from ollama_exporter.records.runner import HOST, Runner
from ollama_exporter.records.snapshot import Server, Snapshot
from ollama_exporter.records.thresholds import SPILL
from ollama_exporter.records.units import format_bytes
from ollama_exporter.sizing.devices import gpus_used

_MOSTLY_FREE = 0.85  # of a GPU. The driver and a desktop take the rest.


def spills(snapshot: Snapshot) -> Iterator[Finding]:
    server = snapshot.server
    if server.gpu_lost:  # That explains every model on the CPU.
        return
    for runner in current_runners(snapshot):
        facts, ratio = runner.facts, runner.gpu_ratio
        if ratio is None and facts.layers_offloaded and facts.layers_total:
            ratio = facts.layers_offloaded / facts.layers_total
        if ratio is None or ratio >= SPILL or not (ratio or server.gpus):
            continue
        model = runner.identity
        evidence = f"{title(model)}: only {ratio:.0%} of it is on the GPU{at_context(facts.context)}."
        if facts.layers_offloaded is not None and facts.layers_total:
            evidence += f" The log says {facts.layers_offloaded}/{facts.layers_total} layers are offloaded."
        if runner.weights:
            evidence += f" Host memory has {format_bytes(runner.weights.get(HOST, 0))} of weights"
            evidence += f" and {format_bytes(runner.cache.get(HOST, 0))} of cache."
        evidence += _against_free_memory(server, runner)
        yield Finding(
            "OllamaGPUSpill", "warning", model, evidence, LessMemory(model, facts.context, on_gpu=True)
        )


def _against_free_memory(server: Server, runner: Runner) -> str:
    gpus, weights = gpus_used(server.devices or ()), runner.weights_bytes
    free = sum(gpu.free for gpu in runner.logged.gpus if not gpus or gpu.library == gpus[0].library)
    when = "at the load"
    if not runner.logged.gpus:
        free, when = sum(gpu.available or 0 for gpu in gpus), "when Ollama started"
    if not weights or not (free or runner.logged.gpus):
        return ""
    story = (
        f" Its weights are {format_bytes(weights)}, and {format_bytes(free)} of GPU memory was free {when}"
    )
    total = sum(gpu.total or 0 for gpu in gpus) if len(runner.logged.gpus) in (0, len(gpus)) else 0
    if free < _MOSTLY_FREE * total:
        story += f", of {format_bytes(total)}: other models or programs held the rest"
    return story + (". The weights alone do not fit, at any context." if weights > free else ".")


CHECKS = (spills,)
