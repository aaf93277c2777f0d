"""What /api/show's list of tensors adds to the metadata."""

import math
from collections.abc import Mapping

from ollama_exporter.sizing.metadata import Metadata, whole

# Bits for each element. Any other type counts as the smallest here, which errs towards needing the GPU.
_BITS = {
    "F32": 32,
    "F16": 16,
    "BF16": 16,
    "Q8_0": 8.5,
    "Q6_K": 6.5625,
    "Q5_1": 6,
    "Q5_0": 5.5,
    "Q5_K": 5.5,
    "Q4_1": 5,
    "Q4_0": 4.5,
    "Q4_K": 4.5,
    "Q3_K": 3.4375,
    "Q2_K": 2.625,
}
_MOST_DIMENSIONS = 4


def tensor_sizes(tensors: object) -> dict[str, int]:
    """Bytes by name. An entry that makes no sense is left out."""
    sizes = {}
    for tensor in tensors if isinstance(tensors, list) else ():
        match tensor:
            case {"name": str(name), "type": str(kind), "shape": list(shape)}:
                elements = math.prod(whole(length) or 0 for length in shape[:_MOST_DIMENSIONS])
                sizes[name] = int(elements * _BITS.get(kind, _BITS["Q2_K"]) / 8)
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
