"""The one spelling of a model's name, and the identity of its weights."""

import re

from ollama_exporter.records.units import printable

UNKNOWN = "unknown"
MAX_NAME_LENGTH = 600  # Ollama allows 350 characters of host and 80 each of namespace, model and tag.

_DEFAULT_REGISTRY = re.compile(r"^(?:registry\.ollama\.ai/)?(?:library/(?!.*/))?", re.IGNORECASE)
_ADDRESS = re.compile(r"[0-9A-Fa-f:.]{2,45}")
_BLOB = re.compile(r"sha256[-:]([0-9a-f]{64})")
_SPLIT_DIRECTORY = re.compile(r"\.ollama-split-([0-9a-f]{1,12})")
_SPLIT = "split-"


def canonical(name: str) -> str:
    """The name as `ollama list` shows it: `x` and the fully qualified form both become `x:latest`."""
    short = _DEFAULT_REGISTRY.sub("", printable(name.strip()[:MAX_NAME_LENGTH]))
    return short if ":" in short.rpartition("/")[2] else f"{short}:latest"


def weights_id(path: str) -> str:
    """What identifies a runner's weights. Directories differ between a container and its host."""
    if blob := _BLOB.search(path):
        return f"sha256-{blob[1]}"
    if split := _SPLIT_DIRECTORY.search(path):
        return _SPLIT + split[1]
    # MLX runners are given the model's name instead of a file.
    return canonical(path)


def split_manifest(weights: str | None) -> str | None:
    """A split model runs from links that name no blob, only the start of its manifest's digest."""
    return (
        weights.removeprefix(_SPLIT)
        if weights and weights.startswith(_SPLIT) and ":" not in weights
        else None
    )


def is_name(model: str) -> bool:
    """Where a log names no model, the digest of its weights stands in."""
    return not model.startswith("sha256-") and not split_manifest(model)


def is_address(client: str) -> bool:
    return bool(_ADDRESS.fullmatch(client))
