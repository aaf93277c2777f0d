"""A runner's command line, whether from /proc or from the log."""

import re
from collections.abc import Sequence

from ollama_exporter.records import values
from ollama_exporter.records.names import weights_id
from ollama_exporter.records.runner import RunnerFacts
from ollama_exporter.records.settings import Engine

_NAME = re.compile(r"(?:\w[\w.:-]*/){0,2}\w[\w.-]*:\w[\w.-]*")


def parse_command(words: Sequence[str]) -> RunnerFacts | None:
    """None for a GPU probe or an import, which have no model."""
    # The log joins arguments with spaces, so a path can span several words.
    flags: dict[str, list[str]] = {"": []}
    current = flags[""]
    for word in words:
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            current = flags[word] = []
        else:
            current.append(word)

    def value(*names: str) -> str | None:
        return next((" ".join(flags[name]) for name in names if name in flags), None)

    if "--model" not in flags:
        return None
    model = value("--model")
    engine = _engine(" ".join(flags[""]), flags, model or "")
    total = values.integer(value("-c", "--ctx-size")) or None
    facts = RunnerFacts(
        weights=weights_id(model) if model else None,
        port=values.integer(value("--port")),
        engine=engine,
        total_context=total,
        parallel=1 if engine is Engine.MLX else values.integer(value("-np", "--parallel")) or None,
        kv_unified="--kv-unified" in flags or None,
        prompt_cache_limit=0 if value("--cache-ram") == "0" else None,
        batch=values.integer(value("-ub", "--batch-size")) or None,
        kv_cache_type=values.cache_type(value("--cache-type-k", "--kv-cache-type")),
        flash_attention=values.switch(value("--flash-attn")),
        embedding="--embedding" in flags if "--flash-attn" in flags and "-np" in flags else None,
        has_draft=any(flag.startswith("--spec-") for flag in flags) or None,
        draft_tokens=values.integer(value("--spec-draft-n-max")),
    )
    # A missing flag means the default only on a whole command line that carries settings at all.
    if engine is Engine.LLAMA_SERVER and "--flash-attn" in flags:
        return facts._replace(kv_cache_type=facts.kv_cache_type or "f16")
    if engine is not Engine.LLAMA_SERVER and total and facts.port:
        flash_attention = "--flash-attn" in flags
        return facts._replace(kv_cache_type=facts.kv_cache_type or "f16", flash_attention=flash_attention)
    return facts


def _engine(program: str, flags: dict[str, list[str]], model: str) -> Engine | None:
    if program.removesuffix(".exe").endswith("llama-server") or "-np" in flags:
        return Engine.LLAMA_SERVER
    if "--ollama-engine" in flags:
        return Engine.OLLAMA
    if any(flag.endswith("-engine") for flag in flags):
        return Engine.MLX if "--mlx-engine" in flags else None
    # From 0.40 MLX has no flag. Its model is a name, where llama.cpp's was a file.
    return Engine.MLX if program.endswith(" runner") and _NAME.fullmatch(model) else Engine.LLAMA_CPP
