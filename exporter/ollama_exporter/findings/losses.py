"""Findings about text that was lost, or nearly."""

from collections.abc import Iterator

from ollama_exporter.findings.finding import Finding, at_context, is_recent, period, title, troubles, when
from ollama_exporter.records import versions
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.prescription import MoreContext
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import plural

_DAY = 86400


def cut_prompts(snapshot: Snapshot) -> Iterator[Finding]:
    current = dict(troubles(snapshot, Trouble.CUT))
    for model, events in current.items():
        longest = f", {'the longest ' * (events.times > 1)}{events.peak:,.0f} tokens" if events.peak else ""
        need = MoreContext(model, int(events.peak), events.context)
        evidence = f"{title(model)}: {plural(events.times, 'prompt')} cut {period(snapshot)}{longest}"
        evidence += f"{at_context(events.context)}."
        yield Finding("OllamaPromptTruncated", "warning", model, evidence, need, True)
    for name, tally in snapshot.tallies.items():
        model, cut = None if name == UNKNOWN else name, tally.last_cut
        if cut and cut.sent and model not in current and is_recent(snapshot, cut.time, 7 * _DAY):
            need = MoreContext(model, cut.sent, cut.context)
            evidence = f"{title(model)}: a prompt of {cut.sent:,} tokens was cut"
            evidence += f"{when(snapshot, cut.time)}{at_context(cut.context)}."
            yield Finding("OllamaPromptTruncated", "info", model, evidence, need, True)
    for model, events in troubles(snapshot, Trouble.CHAT_CUT):
        need = MoreContext(model, events.context or 0, events.context)
        evidence = (
            f"{title(model)}: the oldest messages of {plural(events.times, 'chat request')} were dropped"
        )
        evidence += f" {period(snapshot)}{at_context(events.context)}."
        yield Finding("OllamaPromptTruncated", "warning", model, evidence, need)


def full_contexts(snapshot: Snapshot) -> Iterator[Finding]:
    for trouble, name, noun, what in (
        (Trouble.REJECTED, "OllamaPromptRejected", "prompt", "refused as too long"),
        (
            Trouble.SHIFT,
            "OllamaContextShifted",
            "context shift",
            "dropped half of a full context",
        ),
        (Trouble.NEARLY_FULL, "OllamaContextNearlyFull", "prompt", "filled over 90% of the context"),
    ):
        for model, events in troubles(snapshot, trouble):
            tokens = max(int(events.peak), events.context or 0)
            need = MoreContext(model, tokens, events.context)
            evidence = f"{title(model)}: {plural(events.times, noun)} {what} {period(snapshot)}"
            evidence += f", the longest {events.peak:,.0f} tokens" if events.peak else ""
            evidence += f"{at_context(events.context)}."
            yield Finding(name, "warning", model, evidence, need, trouble is Trouble.REJECTED)


def unseen(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.visible.log and not snapshot.visible.chat_cuts and (snapshot.up or snapshot.now is None):
        private = versions.parse_version(snapshot.server.version) >= versions.DEBUG_LOG_WITHOUT_PROMPTS
        how = "set OLLAMA_DEBUG=1 or " * private + "send requests through --proxy.listen-address"
        yield f"Dropped chat history is not in Ollama's default log; {how}."


CHECKS = (cut_prompts, full_contexts)
