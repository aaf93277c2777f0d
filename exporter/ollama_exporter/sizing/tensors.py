"""What /api/show's list of tensors adds to the metadata."""

import math
from collections.abc import Mapping

from ollama_exporter.records.tensor_types import TENSOR_TYPES
from ollama_exporter.sizing.metadata import Metadata, whole

_TYPES = {kind.name: kind for kind in TENSOR_TYPES.values()}
_SMALLEST = _TYPES["IQ1_S"]  # An unknown type counts as this, which errs towards needing the GPU.
_MOST_DIMENSIONS = 4


def tensor_sizes(tensors: object) -> dict[str, int]:
    """Bytes by name. An entry that makes no sense is left out."""
    sizes = {}
    for tensor in tensors if isinstance(tensors, list) else ():
        match tensor:
            case {"name": str(name), "type": str(kind), "shape": list(shape)}:
                elements = math.prod(whole(length) or 0 for length in shape[:_MOST_DIMENSIONS])
                sizes[name] = _TYPES.get(kind, _SMALLEST).size(elements)
    return sizes


def listed_vocabulary(tensors: object) -> int:
    for tensor in tensors if isinstance(tensors, list) else ():
        match tensor:
            case {"name": "token_embd.weight", "shape": [_, tokens]}:
                return whole(tokens) or 0
    return 0


def host_tables(sizes: Mapping[str, int]) -> int:
    """The embedding tables that stay in RAM. One that is also the output layer goes to the GPU too."""
    untied = sizes.get("token_embd.weight", 0) if "output.weight" in sizes else 0
    return untied + sizes.get("per_layer_token_embd.weight", 0)


def has_unlisted_draft(meta: Metadata, sizes: Mapping[str, int]) -> bool:
    """Early Qwen3.5 files have no key for their multi-token-prediction layer, but Ollama drafts with it."""
    return meta.architecture in ("qwen35", "qwen35moe") and any(name.startswith("mtp.") for name in sizes)
