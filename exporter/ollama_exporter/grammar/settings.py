"""Ollama's settings, from its environment or from the line in which it logs them."""

import math
import re
from collections.abc import Mapping

from ollama_exporter.records import values
from ollama_exporter.records.events.startup import ServerSettings
from ollama_exporter.records.units import MIB, parse_duration

_LOGGED = re.compile(r"(?:^map\[| )([A-Z_]{1,40}):([^\s\]]{0,40})(?=[\s\]])")
_DEVICE_FILTERS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def from_environment(environment: Mapping[str, str]) -> ServerSettings:
    """Everything not named here, proxy passwords included, is dropped."""

    def value(name: str) -> str:
        return environment.get(name, "").strip().strip("\"'")

    cache_ram = value("LLAMA_ARG_CACHE_RAM")
    cache_mib = math.inf if cache_ram == "-1" else values.integer(cache_ram)
    return ServerSettings(
        context=values.integer(value("OLLAMA_CONTEXT_LENGTH")) or None,
        parallel=values.integer(value("OLLAMA_NUM_PARALLEL")) or None,
        kv_cache_type=values.cache_type(value("OLLAMA_KV_CACHE_TYPE")),
        flash_attention=values.switch(value("OLLAMA_FLASH_ATTENTION")),
        new_engine=bool(values.switch(value("OLLAMA_NEW_ENGINE"))),
        debug=value("OLLAMA_DEBUG").lower().startswith(("debug", "trace", "true", "1", "2")),
        gpus_hidden=value("OLLAMA_LLM_LIBRARY").startswith("cpu")
        or any(value(name) == "-1" for name in _DEVICE_FILTERS),
        integrated_gpu=values.switch(value("OLLAMA_IGPU_ENABLE")),
        gpu_overhead=values.integer(value("OLLAMA_GPU_OVERHEAD")) or 0,
        prompt_cache_limit=None if cache_mib is None else cache_mib * MIB,
        checkpoints=values.integer(value("LLAMA_ARG_CTX_CHECKPOINTS")),
        keep_alive=_seconds(value("OLLAMA_KEEP_ALIVE")),
        load_timeout=_seconds(value("OLLAMA_LOAD_TIMEOUT")),
        max_loaded=values.integer(value("OLLAMA_MAX_LOADED_MODELS")) or None,
    )


def _seconds(duration: str) -> float | None:
    """A negative one is for ever."""
    try:
        return math.inf if duration.startswith("-") else parse_duration(duration)
    except ValueError:
        return None


def from_config_line(logged: str) -> ServerSettings:
    """`map[KEY:value KEY:value ...]`"""
    settings = from_environment(dict(_LOGGED.findall(logged)))
    # The line says false for a variable that is unset, and unset leaves the choice to the model.
    return settings._replace(flash_attention=settings.flash_attention or None)
