"""Findings about the context: what was lost, and what Ollama applied in place of what was asked."""

from collections import defaultdict
from collections.abc import Iterator

from ollama_exporter.advice import remedies
from ollama_exporter.findings.case import Case, Finding, identity, is_name, plural, title
from ollama_exporter.records import thresholds, versions
from ollama_exporter.records.history import PastLoad, Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.thresholds import WINDOW
from ollama_exporter.records.units import format_bytes, format_duration
from ollama_exporter.tracker.prompts import needed_context

_DAY = 86400


def _at(context: int | None) -> str:
    return f" at context {context:,}" if context else ""


def _growth(case: Case, model: str | None, tokens: int, context: int | None) -> tuple[str, str, str]:
    """What holding so many tokens would take: a sentence of evidence, advice and commands."""
    forecast, room = case.forecast(model)
    logged = (load.facts.trained_context for load in reversed(case.history.loads) if identity(load) == model)
    trained = forecast.trained_context if forecast else next(logged, None) if model else None
    if not tokens:
        return "", "Raise the context:", remedies.plan(model if model and is_name(model) else None)
    if trained and tokens >= trained:
        return (
            f" The model was trained for only {trained:,}.",
            "Send less, or use a model with a longer context.",
            "",
        )
    needed = needed_context(tokens, trained)
    if (loaded := case.loaded(model)) and (loaded.context or 0) >= needed:
        advice = f"Check that every client sends a num_ctx of {needed:,} or more."
        return f" Its context is now {loaded.context:,}, which holds it.", advice, ""
    sentence = f" {needed:,} would hold it"
    if not forecast or not context:
        return f"{sentence}.", *case.set_context(model, needed, context)
    cost = f"costs {format_bytes(forecast.total(needed) - forecast.total(context))} more"
    if not room:
        return f"{sentence} and {cost}.", *case.set_context(model, needed, context)
    if forecast.total(needed) <= room.size:
        return f"{sentence}, {cost} and fits.", *case.set_context(model, needed, context)
    fit = forecast.largest_context(room.size) or 0
    sentence += f" and {cost}, but does not fit{' on the GPU' * room.on_gpu}"
    if fit > tokens:
        return f"{sentence}; {fit:,} holds it and fits.", *case.set_context(model, fit, context)
    sentence += f"; the largest context that does is {fit:,}." if fit else "."
    return sentence, "Send less, free memory, or see what a quantised cache allows:", remedies.plan(model)


def cut_prompts(case: Case) -> Iterator[Finding]:
    current = dict(case.troubles(Trouble.CUT))
    for model, events in current.items():
        longest = f", {'the longest ' * (events.times > 1)}{events.peak:,.0f} tokens" if events.peak else ""
        growth, advice, commands = _growth(case, model, int(events.peak), events.context)
        evidence = f"{title(model)}: {plural(events.times, 'prompt')} cut {case.period}{longest}"
        evidence += f"{_at(events.context)}."
        yield Finding("OllamaPromptTruncated", "warning", model, evidence + growth, advice, commands)
    for name, tally in case.snapshot.tallies.items():
        model, cut = None if name == UNKNOWN else name, tally.last_cut
        if cut and cut.prompt and model not in current and case.is_recent(cut.time, 7 * _DAY):
            growth, advice, commands = _growth(case, model, cut.prompt, cut.context)
            evidence = f"{title(model)}: a prompt of {cut.prompt:,} tokens was cut"
            evidence += f"{case.when(cut.time)}{_at(cut.context)}."
            yield Finding("OllamaPromptTruncated", "info", model, evidence + growth, advice, commands)
    for model, events in case.troubles(Trouble.CHAT_CUT):
        _, advice, commands = _growth(case, model, events.context or 0, events.context)
        evidence = (
            f"{title(model)}: the oldest messages of {plural(events.times, 'chat request')} were dropped"
        )
        evidence += f" {case.period}{_at(events.context)}."
        yield Finding("OllamaPromptTruncated", "warning", model, evidence, advice, commands)


def full_contexts(case: Case) -> Iterator[Finding]:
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
        for model, events in case.troubles(trouble):
            tokens = max(int(events.peak), events.context or 0)
            growth, advice, commands = _growth(case, model, tokens, events.context)
            evidence = f"{title(model)}: {plural(events.times, noun)} {what} {case.period}"
            evidence += f", the longest {events.peak:,.0f} tokens" if events.peak else ""
            evidence += f"{_at(events.context)}.{growth if trouble is Trouble.REJECTED else ''}"
            yield Finding(name, "warning", model, evidence, advice, commands)


def overrides(case: Case) -> Iterator[Finding]:
    for model in case.snapshot.models:
        if model.overridden and model.context and model.configured:
            evidence = f"{model.name}: {case.requester(model)} set the context to {model.context:,};"
            evidence += f" {model.configured.origin} gives {model.configured.tokens:,}."
            advice = "Remove num_ctx from the client, or make it the model's own, so that clients agree:"
            commands = remedies.set_modelfile_context(model.name, model.context)
            yield Finding("OllamaContextOverridden", "warning", model.name, evidence, advice, commands)


def _busiest(loads: list[PastLoad], window: float) -> list[PastLoad]:
    """The most loads that lie within one window."""
    best, first = (0, 0), 0
    for last, load in enumerate(loads):
        while (load.time or 0) - (loads[first].time or 0) > window:
            first += 1
        best = max(best, (first, last + 1), key=lambda span: span[1] - span[0])
    return loads[slice(*best)]


def reloads(case: Case) -> Iterator[Finding]:
    by_model: defaultdict[str | None, list[PastLoad]] = defaultdict(list)
    for load in case.history.loads:
        if load.seconds is not None and load.facts.weights and case.is_recent(load.time):
            by_model[identity(load)].append(load)
    for model, loads in by_model.items():
        changes = _busiest([load for load in loads if load.context_changed], WINDOW)
        if (
            len(changes) < thresholds.CONTEXT_CHANGES
            and len(_busiest(loads, thresholds.LOADS_WINDOW)) < thresholds.LOADS
        ):
            continue
        lost = format_duration(sum(load.seconds or 0 for load in loads))
        evidence = f"{title(model)}: loaded {len(loads):,} times {case.period}, which took {lost}."
        contexts = sorted({load.facts.context for load in loads if load.facts.context})
        if len(changes) >= thresholds.CONTEXT_CHANGES:
            evidence += (
                f" Requests alternate between contexts {' and '.join(f'{c:,}' for c in contexts[-4:])}."
            )
            advice, commands = case.set_context(model, contexts[-1], contexts[0])
            advice = f"Make every client use one num_ctx; /v1 clients cannot send any. {advice}"
        else:
            advice = "Look for keep_alive 0 in a client, or models that evict each other; or keep it longer:"
            commands = remedies.set_environment(case.unit, OLLAMA_KEEP_ALIVE="1h")
        yield Finding("OllamaModelReloading", "warning", model, evidence, advice, commands)


def cache_types(case: Case) -> Iterator[Finding]:
    for model, placed in case.placements():
        if not (wanted := placed.ignored_cache_type):
            continue
        forecast, _ = case.forecast(model)
        evidence = f"{title(model)}: OLLAMA_KV_CACHE_TYPE is {wanted}, but its cache is f16."
        if forecast:
            saving = forecast.cache_bytes - forecast.cache_bytes_as(wanted)
            evidence += (
                f" {wanted} would save {format_bytes(saving)} of {format_bytes(forecast.cache_bytes)}."
            )
            if forecast.recurrent_bytes:
                evidence += (
                    f" {format_bytes(forecast.recurrent_bytes)} is recurrent state, which stays as it is."
                )
        settings = case.snapshot.server.settings
        if settings and settings.flash_attention:
            advice, commands = (
                "Flash attention is on, so this model or GPU does not support it. Plan for f16.",
                "",
            )
        else:
            advice = "A quantised cache needs flash attention, which not every model and GPU supports:"
            commands = remedies.set_environment(case.unit, OLLAMA_FLASH_ATTENTION=1)
        yield Finding("OllamaKVCacheQuantizationIgnored", "warning", model, evidence, advice, commands)


def cache_sizes(case: Case) -> Iterator[Finding]:
    for model in case.snapshot.models:
        allocated = sum(model.cache.values())
        if (
            model.forecast
            and model.exact
            and allocated > thresholds.LARGER_CACHE * model.forecast.cache_bytes
        ):
            evidence = (
                f"{model.name}: {format_bytes(allocated)} of cache is allocated, but its settings explain"
            )
            evidence += f" {format_bytes(model.forecast.cache_bytes)}."
            advice = "Go by the allocated size, and report the model and Ollama's version to this project."
            yield Finding("OllamaKVCacheLargerThanExpected", "warning", model.name, evidence, advice)


def adjustments(case: Case) -> Iterator[Finding]:
    """What Ollama changed with no more than a line in its log."""
    for model, placed in case.placements():
        facts = placed.facts
        if facts.requested_context and facts.trained_context:
            evidence = (
                f"{title(model)}: a context of {facts.requested_context:,} was asked for, and clamped to the"
            )
            evidence += f" {facts.trained_context:,} it was trained for."
            advice = f"Ask for at most {facts.trained_context:,}, so that clients know what they have."
            yield Finding("OllamaContextClamped", "info", model, evidence, advice)
        if facts.parallel_forced:
            evidence = f"{title(model)}: Ollama gave it one slot, as its architecture cannot share a runner."
            advice = (
                "Its requests queue whatever OLLAMA_NUM_PARALLEL says. Use another model, or more servers."
            )
            yield Finding("OllamaParallelForced", "info", model, evidence, advice)


def unseen(case: Case) -> Iterator[str]:
    snapshot = case.snapshot
    if snapshot.visible.log and not snapshot.visible.chat_cuts and (snapshot.up or case.now is None):
        private = versions.parse_version(snapshot.server.version) >= versions.DEBUG_LOG_WITHOUT_PROMPTS
        how = "set OLLAMA_DEBUG=1 or " * private + "send requests through --proxy.listen-address"
        yield f"Dropped chat history is not in Ollama's default log; {how}."


CHECKS = (cut_prompts, full_contexts, overrides, reloads, cache_types, cache_sizes, adjustments)
