"""A model's name as a registry reads it."""

import re
from typing import NamedTuple

from ollama_exporter.records.errors import UserError

OLLAMA_REGISTRY = "https://registry.ollama.ai"

_LOOPBACK = re.compile(r"(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?:[:/]|$)", re.IGNORECASE)
_PART = r"\w[\w.-]{0,79}"
_HOST = r"(?:\w[\w.-]{0,252}|\[[0-9a-f:]{2,39}\])(?::\d{1,5})?"
_NAME = re.compile(
    rf"(?:(?:(?:(https?)://)?({_HOST})/)?(\w[\w-]{{0,79}})/)?({_PART})(?::({_PART}))?",
    re.ASCII | re.IGNORECASE,
)


class Reference(NamedTuple):
    registry: str | None  # the URL, where the name has a host
    repository: str
    tag: str


def parse_reference(name: str) -> Reference:
    """As in Ollama, only a name of three parts has a host."""
    if not (match := _NAME.fullmatch(name.strip())):
        raise UserError(
            f"{name[:200]!r} is not a model's name; write it like llama3.3:70b or hf.co/USER/REPO:Q4_K_M"
        )
    scheme, host, namespace, model, tag = match.groups()
    registry = with_scheme(f"{scheme}://{host}" if scheme else host).lower() if host else None
    return Reference(registry, f"{namespace or 'library'}/{model}", tag or "latest")


def with_scheme(address: str) -> str:
    """As in Docker, a registry on loopback is taken to have no TLS."""
    return address if "://" in address else f"{'http' if _LOOPBACK.match(address) else 'https'}://{address}"


def has_host(name: str) -> bool:
    return bool((match := _NAME.fullmatch(name.strip())) and match[2])
