"""From a model's metadata and a server's settings to bytes. Pure: docs/sizing.md has the rules."""

from ollama_exporter.sizing.cache import (
    inexact_reason,
    is_exact,
    kv_cache_bytes,
    recurrent_bytes,
    token_bytes,
)
from ollama_exporter.sizing.compute import compute_bytes, total_bytes
from ollama_exporter.sizing.fit import (
    DEFAULT_PROMPT_CACHE,
    SYSTEM_RESERVE,
    context_steps,
    largest_context,
    safe_prompt_cache_mib,
)
from ollama_exporter.sizing.model import needs_arrays, read_model
from ollama_exporter.sizing.settings import (
    CACHE_TYPES,
    apply,
    default_context,
    load_fails,
    minimum_context,
)

__all__ = [
    "CACHE_TYPES",
    "DEFAULT_PROMPT_CACHE",
    "SYSTEM_RESERVE",
    "apply",
    "compute_bytes",
    "context_steps",
    "default_context",
    "inexact_reason",
    "is_exact",
    "kv_cache_bytes",
    "largest_context",
    "load_fails",
    "minimum_context",
    "needs_arrays",
    "read_model",
    "recurrent_bytes",
    "safe_prompt_cache_mib",
    "token_bytes",
    "total_bytes",
]
