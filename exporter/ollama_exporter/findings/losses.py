"""Findings about text that was lost, or nearly."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ollama_exporter.findings.finding import Finding, at_context, is_recent, period, title, troubles, when
from ollama_exporter.records import versions
from ollama_exporter.records.history import Kind, Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.prescription import MoreBatch, MoreContext, Need
from ollama_exporter.records.request import Loss
from ollama_exporter.records.snapshot import Count, ModelTally, Snapshot
from ollama_exporter.records.thresholds import NEARLY_FULL
from ollama_exporter.records.units import plural

_WEEK = 7 * 86400


class _Row(NamedTuple):
    finding: str
    noun: str
    what: str  # happened to so many of them
    weighs_change: bool = False
    remark: str = ""


_TRUNCATED, _REJECTED = "OllamaPromptTruncated", "OllamaPromptRejected"
_BY_BATCH = (Loss.EMBEDDING_CUT_TO_BATCH, Loss.REJECTED_BY_BATCH)
_ROWS: dict[Kind, _Row] = {
    Loss.PROMPT_CUT: _Row(_TRUNCATED, "prompt", "{} cut", True),
    Loss.HISTORY_DROPPED: _Row(_TRUNCATED, "chat request", "the oldest messages of {} were dropped"),
    Loss.HISTORY_INFERRED: _Row(
        _TRUNCATED,
        "chat request",
        "the oldest messages of about {} were dropped",
        remark=" This is inferred from the prompt cache. A client that trims its history looks the same.",
    ),
    Loss.EMBEDDING_CUT_TO_BATCH: _Row(_TRUNCATED, "embedding input", "{} cut to the batch", True),
    Loss.EMBEDDING_CUT_TO_CONTEXT: _Row(_TRUNCATED, "embedding input", "{} cut to the context", True),
    Loss.REPLY_STOPPED: _Row("OllamaReplyTruncated", "reply", "{} stopped by the end of the context"),
    Loss.REJECTED: _Row(_REJECTED, "prompt", "{} refused as too long", True),
    Loss.REJECTED_BY_BATCH: _Row(_REJECTED, "embedding input", "{} refused as longer than the batch", True),
    Loss.CONTEXT_SHIFTED: _Row("OllamaContextShifted", "context shift", "{} dropped half of a full context"),
    Trouble.NEARLY_FULL: _Row(
        "OllamaContextNearlyFull", "prompt", f"{{}} filled over {NEARLY_FULL:.0%} of the context"
    ),
}


def losses(snapshot: Snapshot) -> Iterator[Finding]:
    for kind, row in _ROWS.items():
        for model, (times, peak, limit, _) in troubles(snapshot, kind):
            evidence = (
                f"{_subject(snapshot, model)}: {row.what.format(plural(times, row.noun))} {period(snapshot)}"
            )
            evidence += f", {'the longest ' * (times > 1)}{peak:,.0f} tokens" if peak else ""
            need: Need
            if kind in _BY_BATCH:
                evidence += f" at num_batch {limit:,}." if limit else "."
                need = MoreBatch(model, int(peak), limit or 0)
            else:
                evidence += f"{at_context(limit)}."
                need = MoreContext(
                    model, int(peak) if kind is Loss.PROMPT_CUT else max(int(peak), limit or 0), limit
                )
            evidence += row.remark + _shared_weights(snapshot, model) + from_clients(snapshot, kind, model)
            yield Finding(row.finding, "warning", model, evidence, need, row.weighs_change)


def earlier_cuts(snapshot: Snapshot) -> Iterator[Finding]:
    current = dict(troubles(snapshot, Loss.PROMPT_CUT))
    for name, tally in snapshot.tallies.items():
        model, cut = None if name == UNKNOWN else name, tally.last_cut and tally.last_cut.request
        if cut and cut.sent and model not in current and is_recent(snapshot, cut.time, _WEEK):
            evidence = f"{_subject(snapshot, model)}: a prompt of {cut.sent:,} tokens was cut"
            evidence += f"{when(snapshot, cut.time)}{at_context(cut.context)}."
            yield Finding(
                _TRUNCATED, "info", model, evidence, MoreContext(model, cut.sent, cut.context), True
            )


def _other_names(snapshot: Snapshot, model: str | None) -> list[str]:
    runner, tally = snapshot.runner(model), snapshot.tallies.get(model or UNKNOWN, ModelTally())
    if tally.total(Count.LOSSES_BY_NAME) >= tally.total(*Loss) > 0:
        return []
    return [name for name in runner.names if name != model] if runner else []


def _subject(snapshot: Snapshot, model: str | None) -> str:
    others = _other_names(snapshot, model)
    return f"{model} or {_some(others, 'or')}" if others else title(model)


def _shared_weights(snapshot: Snapshot, model: str | None) -> str:
    shared = (
        " These names share their weights and so their runner, and the log does not say which was asked for."
    )
    return shared if _other_names(snapshot, model) else ""


def _some(items: Sequence[str], conjunction: str) -> str:
    shown = [*items[:3], f"{len(items) - 3:,} more"] if len(items) > 4 else items
    return f" {conjunction} ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def from_clients(snapshot: Snapshot, kind: Kind, model: str | None) -> str:
    """A sentence with a leading space, or empty."""
    clients = snapshot.history.clients.get((kind, model or UNKNOWN), ())
    named = [f"{client} ({times:,})" if len(clients) > 1 else client for client, times in clients]
    return f" Sent by {_some(named, 'and')}." if named else ""


def unseen(snapshot: Snapshot) -> Iterator[str]:
    visible = snapshot.visible
    if visible.log and not visible.chat_cuts and (snapshot.up or snapshot.now is None):
        private = versions.parse_version(snapshot.server.version) >= versions.DEBUG_LOG_WITHOUT_PROMPTS
        how = "set OLLAMA_DEBUG=1 or " * private + "send requests through --proxy.listen-address"
        if visible.inferred_chat_cuts:
            yield f"Dropped chat history is only inferred, from chats with a system prompt; {how}."
        else:
            yield f"Dropped chat history is not in Ollama's default log; {how}."


CHECKS = (losses, earlier_cuts)
