"""GGUF files of a published model's size. The weights are a hole, and take no room on disk."""

import math
import struct

import gguf

Q4_K = gguf.GGMLQuantizationType.Q4_K
LLAMA = {
    "block_count": 32,
    "context_length": 131072,
    "embedding_length": 4096,
    "feed_forward_length": 14336,
    "attention.head_count": 32,
    "attention.head_count_kv": 8,
}


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def field(key, value):
    match value:
        case str():
            return string(key) + struct.pack("<I", 8) + string(value)
        case int():
            return string(key) + struct.pack("<II", 4, value)
        case [str(), *_]:
            return string(key) + struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(string, value))
        case _:
            return string(key) + struct.pack(f"<IIQ{len(value)}I", 9, 4, len(value), *value)


def header(metadata, shapes, kind=Q4_K):
    """The bytes up to the weights, and the size of the whole file."""
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(shapes), len(metadata))]
    parts += (field(key, value) for key, value in metadata.items())
    offset = 0
    for name, shape in shapes.items():
        parts.append(string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset))
        offset += -(-math.prod(shape) // block * block_bytes // 32) * 32
    start = b"".join(parts)
    start += bytes(-len(start) % 32)
    return start, len(start) + offset


def write(path, metadata, shapes, kind=Q4_K):
    start, size = header(metadata, shapes, kind)
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def llama(architecture="llama", vocabulary=0, tied=False, **changes):
    """The metadata and shapes of Llama 3.1 8B. `vocabulary` adds that many tokens, and twice the merges."""
    numbers = LLAMA | {key.replace("__", "."): value for key, value in changes.items()}
    metadata = {"general.architecture": architecture} | {f"{architecture}.{k}": v for k, v in numbers.items()}
    if vocabulary:
        tokens = [f"token{n}" for n in range(vocabulary)]
        metadata["tokenizer.ggml.tokens"] = tokens
        metadata["tokenizer.ggml.token_type"] = [1] * vocabulary
        metadata["tokenizer.ggml.merges"] = [f"{token} {end}" for token in tokens for end in "ab"]
    width, wide = numbers["embedding_length"], numbers["feed_forward_length"]
    shapes = dict.fromkeys(
        ["token_embd.weight", *["output.weight"] * (not tied)], (width, vocabulary or 128256)
    )
    for layer in range(numbers["block_count"]):
        shapes[f"blk.{layer}.attn.weight"] = (width, width * 5 // 2)
        shapes[f"blk.{layer}.ffn.weight"] = (width, 3 * wide)
    return metadata, shapes
