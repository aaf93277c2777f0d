"""The server's variables: which exist in a version, and which are set already."""

from ollama_exporter.records import versions
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import MIB, parse_duration

CONTEXT = "OLLAMA_CONTEXT_LENGTH"
CACHE_TYPE = "OLLAMA_KV_CACHE_TYPE"
FLASH_ATTENTION = "OLLAMA_FLASH_ATTENTION"
SLOTS = "OLLAMA_NUM_PARALLEL"
PROMPT_CACHE = "LLAMA_ARG_CACHE_RAM"
CHECKPOINTS = "LLAMA_ARG_CTX_CHECKPOINTS"

BUILT_IN_DEFAULTS = (2048, 4096, 32768, 262144)  # contexts, by version and by GPU memory

_CONTEXT_SINCE = (0, 5, 13)


def exists(snapshot: Snapshot, name: str) -> bool:
    version = versions.parse_version(snapshot.server.version)
    if name.startswith("LLAMA_ARG_"):
        return version >= versions.LLAMA_SERVER
    return name != CONTEXT or version >= _CONTEXT_SINCE


def is_set(snapshot: Snapshot, name: str, value: str | int) -> bool:
    """To this value, or to one that goes further."""
    if name == PROMPT_CACHE:
        limit = _prompt_cache_limit(snapshot)
        return limit is not None and limit <= int(value) * MIB
    if name == CHECKPOINTS:
        count = snapshot.server.settings and snapshot.server.settings.checkpoints
        return count is not None and count <= int(value)
    if not (settings := snapshot.server.settings):
        return False
    durations = {"OLLAMA_KEEP_ALIVE": settings.keep_alive, "OLLAMA_LOAD_TIMEOUT": settings.load_timeout}
    if name in durations:
        return (durations[name] or 0) >= parse_duration(str(value))
    flash_attention = None if settings.flash_attention is None else int(settings.flash_attention)
    present = {
        CACHE_TYPE: settings.kv_cache_type or "f16",
        FLASH_ATTENTION: flash_attention,
        SLOTS: settings.parallel or 1,
        "OLLAMA_MAX_LOADED_MODELS": settings.max_loaded,
    }
    return str(present.get(name)) == str(value)


def _prompt_cache_limit(snapshot: Snapshot) -> float | None:
    """The log gives it only when a runner starts."""
    settings = snapshot.server.settings
    if settings and settings.prompt_cache_limit is not None:
        return settings.prompt_cache_limit
    runners = reversed((*snapshot.history.runners, *snapshot.loaded))
    limits = (runner.facts.prompt_cache_limit for runner in runners)
    return next((limit for limit in limits if limit is not None), None)
