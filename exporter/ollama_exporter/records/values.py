"""Single values in Ollama's log. One that is missing, cut off or malformed is None."""

import re

from ollama_exporter.records.runner import HOST
from ollama_exporter.records.units import MIB, parse_bytes

_HOST_BUFFER = re.compile(r"CPU\w*|\w+_Host|AMX|BLAS")
_CACHE_TYPE = re.compile(r"i?q\d_\w{1,3}|b?f\d\d")


def integer(text: str | None) -> int | None:
    return int(text) if text and len(text) <= 15 and text.isdecimal() else None


def size(text: str | None) -> int | None:
    """`1.5 GiB`, or a bare number of bytes. One that ends in a space has lost its unit."""
    try:
        return parse_bytes(text) if text and not text.endswith(" ") else None
    except ValueError:
        return None


def switch(text: str | None) -> bool | None:
    """The spellings of on and off. `auto` is neither."""
    word = (text or "").lower()
    if word in ("1", "t", "true", "on", "enabled"):
        return True
    return False if word in ("0", "f", "false", "off", "disabled") else None


def cache_type(text: str | None) -> str | None:
    """Only what looks like one of ggml's types, because it becomes a label."""
    name = (text or "").lower()
    return name if _CACHE_TYPE.fullmatch(name) else None


def device(buffer: str) -> str:
    """All kinds of host memory are one device."""
    return HOST if _HOST_BUFFER.fullmatch(buffer) else buffer.removesuffix("_Mapped")


def mib(text: str) -> int:
    return round(float(text) * MIB)
