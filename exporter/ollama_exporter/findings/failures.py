"""Findings about crashes, requests that fail, and errors that have no rule."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ollama_exporter.findings.finding import Finding, at_context, is_recent, period, title, when
from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.failures import Crash
from ollama_exporter.records.prescription import Command, GpuHeadroom, LessMemory, Need, Step
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.thresholds import FAILING_WINDOW
from ollama_exporter.records.units import format_duration, plural

_SHOWN = 3  # kinds of error, or of failed request
_HOW = {
    Reason.GPU_MEMORY: "ran out of GPU memory",
    Reason.HOST_MEMORY: "ran out of host memory",
    Reason.ILLEGAL_ACCESS: "crashed on an illegal access",
    Reason.GPU_ERROR: "crashed on a GPU error",
    Reason.ASSERTION: "crashed on an assertion",
    Reason.OTHER: "died",
    Reason.KILLED: "was killed",
}
_BY_STATUS = {
    "404": Step(
        "A client asks for a model that is not installed. Correct the name there, or pull the model."
    ),
    "4": Step(
        "Ollama refused these requests, and gave its reason only to the client. Read the client's log."
    ),
    "5": Step("Each client was told why. The lines just before each failure may say more:", Command.SHOW_LOG),
}


def crashes(snapshot: Snapshot) -> Iterator[Finding]:
    groups: defaultdict[tuple[str | None, Reason], list[Crash]] = defaultdict(list)
    for crash in snapshot.failures.crashes:
        if is_recent(snapshot, crash.time):
            groups[crash.runner.identity if crash.runner else None, crash.reason].append(crash)
    for (model, reason), group in groups.items():
        last = group[-1]
        context = last.runner.context if last.runner else None
        evidence = f"{title(model)}: its runner {_HOW[reason]}"
        evidence += f" {len(group):,} times {period(snapshot)}, the last" if len(group) > 1 else ""
        evidence += f"{when(snapshot, last.time)}, after loading{at_context(context)}."
        if prompts := sorted({crash.prompt_tokens for crash in group if crash.prompt_tokens}):
            sizes = f"{prompts[0]:,} to " * (len(prompts) > 1) + f"{prompts[-1]:,}"
            evidence += f" It was working on a prompt of {sizes} tokens."
        evidence += f' The log says: "{last.cause}".' if last.cause else ""
        yield Finding("OllamaRunnerCrashed", "warning", model, evidence, _crash_need(model, context, last))


def _crash_need(model: str | None, context: int | None, crash: Crash) -> Need:
    if crash.reason is Reason.GPU_MEMORY:
        return GpuHeadroom(model, context)
    if crash.reason is Reason.HOST_MEMORY:
        return LessMemory(model, context)
    if crash.reason is Reason.KILLED or crash.silent:
        advice = "A runner that ends without a word was most often killed for memory. The kernel's log tells:"
        return Step(advice, Command.SHOW_KERNEL_LOG)
    advice = (
        "This is most often a fault in Ollama or the GPU's driver. Try another version of either, and report "
        "it to Ollama with the lines before the crash:"
    )
    return Step(advice, Command.SHOW_LOG)


def failing_requests(snapshot: Snapshot) -> Iterator[Finding]:
    if not (requests := snapshot.failures.requests):
        return
    span = period(snapshot)
    if snapshot.now is not None:
        span = f"in the last {format_duration(FAILING_WINDOW)}"
    elif requests.until:
        span = f"in the {format_duration(FAILING_WINDOW)} that ended{when(snapshot, requests.until)}"
    failed = Counter(requests.failed)
    commonest = failed.most_common(_SHOWN)
    kinds = ", ".join(f"{count:,} with {code} on {route}" for (route, code), count in commonest)
    evidence = f"{failed.total():,} of {requests.total:,} inference requests failed {span}: {kinds}."
    (_, code), _ = commonest[0]
    yield Finding(
        "OllamaRequestsFailing", "warning", None, evidence, _BY_STATUS.get(code) or _BY_STATUS[code[0]]
    )


def unexplained_errors(snapshot: Snapshot) -> Iterator[Finding]:
    errors = [error for error in snapshot.failures.errors if is_recent(snapshot, error.last)]
    if not errors:
        return
    evidence = "Ollama logged errors that no other finding explains."
    for error in reversed(errors[-_SHOWN:]):
        times = f" {error.times:,} times, the last" if error.times > 1 else ""
        evidence += f' "{error.text}"{times}{when(snapshot, error.last)}.'
    if len(errors) > _SHOWN:
        evidence += f" The log has {plural(len(errors) - _SHOWN, 'other kind')}."
    advice = "Their details are left out here, because they can quote a prompt. Read them in the log:"
    yield Finding("OllamaLogErrors", "warning", None, evidence, Step(advice, Command.SHOW_LOG))


CHECKS = (crashes, failing_requests, unexplained_errors)
