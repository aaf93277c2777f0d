"""Whether the figures in a line about a request could be those of a runner."""

from ollama_exporter.records.events.requests import PromptCut
from ollama_exporter.records.settings import Engine
from ollama_exporter.sizing.cache import PADDING, round_up
from ollama_exporter.tracker.runners.runner import RunnerState


def has_slot(runner: RunnerState, cells: int | None) -> bool:
    facts = runner.facts
    if facts.engine is Engine.MLX:
        return False
    if not cells or not (context := facts.context) or cells == context:
        return True
    if facts.engine is Engine.LLAMA_SERVER:
        return cells in (facts.slot_cells, round_up(context, PADDING))
    return facts.engine is None and cells == round_up(context, PADDING)


def has_total(runner: RunnerState, n_ctx: int | None) -> bool:
    facts = runner.facts
    if n_ctx == facts.n_ctx or not (n_ctx and (context := facts.context) and facts.parallel):
        return True
    return not facts.n_ctx and n_ctx == round_up(context, PADDING) * facts.parallel


def cuts_at(runner: RunnerState, cut: PromptCut, embeds: bool | None) -> bool:
    context, engine = runner.facts.context, runner.facts.engine
    if engine is Engine.MLX or (embeds and engine is Engine.LLAMA_SERVER):
        return False
    if not context or not cut.limit:
        return True
    # llama-server's Ollama keeps one token less than the context, and from 0.30.9 about half of it.
    keeps = range(6) if cut.keep is None else [cut.keep]
    by_llama_server = cut.limit == context - 1 or any(
        cut.limit == context - (context - k) // 2 for k in keeps
    )
    if engine is Engine.LLAMA_SERVER:
        return by_llama_server
    return cut.limit == context or (engine is None and by_llama_server)


def context_behind(cut: PromptCut) -> int | None:
    """For a cut that fits no known model: contexts are nearly always multiples of 256."""
    if not cut.limit:
        return None
    doubled = 2 * cut.limit - (cut.keep or 0)
    guesses = (cut.limit, cut.limit + 1, doubled, doubled - 1)
    return next((guess for guess in guesses if guess > 0 and guess % PADDING == 0), None)
