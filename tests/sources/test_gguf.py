"""The header reader, against the `gguf` package and on damaged files."""

import json
import random
import struct
import tempfile
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.tensor_types import TENSOR_TYPES
from ollama_exporter.records.units import MIB
from ollama_exporter.sources.gguf import read_header
from ollama_exporter.sources.model_files import model_of, read_model_file
from tests.support import headers
from tests.support.ollama import gguf as model_file

TYPES = gguf.GGUFValueType
SCALARS = {
    TYPES.BOOL: st.booleans(),
    TYPES.FLOAT32: st.floats(width=32, allow_nan=False),
    TYPES.FLOAT64: st.floats(allow_nan=False),
    TYPES.STRING: st.text(min_size=1, max_size=40),
} | {
    TYPES[f"{sign}INT{bits}"]: st.integers(low, low + (1 << bits) - 1)
    for bits in (8, 16, 32, 64)
    for sign, low in (("U", 0), ("", -1 << bits - 1))
}
VALUES = st.sampled_from(list(SCALARS)).flatmap(
    lambda kind: st.tuples(st.just(kind), SCALARS[kind] | st.lists(SCALARS[kind], min_size=1, max_size=9))
)
TENSORS = st.tuples(st.sampled_from(sorted(TENSOR_TYPES)), st.lists(st.integers(1, 3), max_size=3))
SMALL, SMALL_SIZE = headers.header(
    *headers.llama(vocabulary=32, block_count=2, attention__head_count_kv=[8, 4])
)


def read(content, size=None, chunk=1 << 16):
    chunks = (content[at : at + chunk] for at in range(0, len(content), chunk))
    return read_header(chunks, len(content) if size is None else size, "x.gguf")


def assert_agrees_with_the_package(path, chunk):
    theirs, ours = gguf.GGUFReader(path), read(path.read_bytes(), chunk=chunk)
    assert ours.metadata == {
        key: None if field.types == [TYPES.ARRAY, TYPES.STRING] else field.contents()
        for key, field in theirs.fields.items()
        if not key.startswith("GGUF.")
    }
    assert ours.tensors == [
        {"name": each.name, "type": each.tensor_type.name, "shape": each.shape.tolist()}
        for each in theirs.tensors
    ]


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=8), st.lists(TENSORS, min_size=1, max_size=4), st.integers(1, 200))
def test_whatever_the_package_writes_is_read_as_it_reads_it(values, tensors, chunk):
    with tempfile.TemporaryDirectory() as directory:
        writer = gguf.GGUFWriter(path := Path(directory, "x.gguf"), "llama")
        for n, (kind, value) in enumerate(values):
            kinds = (TYPES.ARRAY, kind) if isinstance(value, list) else (kind,)
            writer.add_key_value(f"llama.key{n}", value, *kinds)
        for n, (number, shape) in enumerate(tensors):
            kind = gguf.GGMLQuantizationType(number)
            data = np.zeros((*shape, 32 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
            writer.add_tensor(f"tensor{n}", data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        assert_agrees_with_the_package(path, chunk)
        with pytest.raises(UserError, match="cut short: 1 B of"):
            read(path.read_bytes()[:-1])


def test_a_model_is_read_as_the_package_reads_it():
    assert_agrees_with_the_package(model_file("gemma3-1b"), 4096)


def test_the_tensor_types_are_the_packages():
    for number, ours in TENSOR_TYPES.items():
        kind = gguf.GGMLQuantizationType(number)
        assert ours == (kind.name, *gguf.GGML_QUANT_SIZES[kind])


def test_a_vocabulary_is_neither_kept_nor_read_past():
    start, size = headers.header(*headers.llama(vocabulary=20_000))
    chunks = iter([*(start[at : at + 4096] for at in range(0, len(start), 4096)), b"weights"])
    tracemalloc.start()
    header = read_header(chunks, size, "x.gguf")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (header.metadata["tokenizer.ggml.tokens"], list(chunks)) == (None, [b"weights"])
    assert peak < len(start) / 10


def counts(tensors=0, keys=0, version=3):
    return struct.pack("<4sIQQ", b"GGUF", version, tensors, keys)


def value(*fields, code):
    return counts(keys=1) + headers.string("k") + struct.pack(code, *fields)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (struct.pack("<Q", 60) + json.dumps({"__metadata__": {}}).encode(), "safetensors file"),
        (b"<!doctype html><html>", "web page"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch"),
        (b"tjgg\x03\0\0\0", "format before GGUF"),
        (bytes(64), "not a GGUF file"),
        (counts(version=1), "version 1;"),
        (counts(version=3 << 24), "big-endian"),
        (counts(tensors=1 << 60), "claims 1,152,921,504,606,846,976 tensors"),
        (counts(keys=1 << 40), "claims 1,099,511,627,776 keys"),
        (counts(keys=1) + struct.pack("<Q", 1 << 62), "over 64 MiB"),
        (counts(keys=5) + bytes(64), "a key has no name"),
        (value(9, 8, 1 << 40, code="<IIQ"), "1,099,511,627,776 strings"),
        (value(9, 8, 2, 1 << 63, code="<IIQQ"), "over 64 MiB"),
        (value(9, 4, 1 << 61, code="<IIQ"), "over 64 MiB"),
        (value(9, 9, 1, code="<IIQ"), "type 9"),
        (value(99, code="<I"), "type 99"),
        (counts(keys=1) + headers.field("general.alignment", 0), "alignment"),
        (counts(tensors=1) + headers.string("t") + struct.pack("<I", 1 << 30), "dimensions"),
        (headers.header({f"k{n}": [1] * 1024 for n in range(70)}, {})[0], "short arrays"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_its_cause_without_reading_on(content, message):
    with pytest.raises(UserError, match=message):
        read(content.ljust(32, b"\0"), size=1 << 40)


def test_a_file_that_is_cut_anywhere_says_so():
    for length in range(1, len(SMALL)):
        with pytest.raises(UserError, match="cut short"):
            read(SMALL[:length])
    with pytest.raises(UserError, match="is empty"):
        read(b"")


def test_damage_gives_a_model_or_a_refusal():
    chance, outcomes = random.Random(0), set()
    for _ in range(1500):
        content = bytearray(SMALL)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 8)] = chance.choice(
                (b"\xff" * 8, bytes(4), chance.randbytes(1))
            )
        try:
            outcomes.add(type(model_of([read(bytes(content), SMALL_SIZE)], "x.gguf")).__name__)
        except UserError as refusal:
            assert str(refusal).startswith("x.gguf ") and "; " in str(refusal)
            outcomes.add("refusal")
    assert outcomes == {"Model", "refusal"}


def test_shards_are_one_model(tmp_path):
    metadata, shapes = headers.llama()
    whole = read_model_file(headers.write(tmp_path / "whole.gguf", metadata, shapes))
    names = list(shapes)
    for n in range(3):
        own = (metadata if n == 0 else {}) | {"split.no": n, "split.count": 3}
        headers.write(
            tmp_path / f"m-{n + 1:05}-of-00003.gguf", own, {key: shapes[key] for key in names[n::3]}
        )
    split = read_model_file(second := tmp_path / "m-00002-of-00003.gguf")
    assert split.info.model == whole.info.model
    assert split.size == pytest.approx(whole.size, abs=MIB)

    renamed = second.rename(tmp_path / "alone.gguf")
    with pytest.raises(UserError, match="one of 3 shards"):
        read_model_file(renamed)
    with pytest.raises(UserError, match=r"cannot read .*m-00002-of-00003"):
        read_model_file(tmp_path / "m-00001-of-00003.gguf")


def test_what_is_not_a_models_weights_is_refused(tmp_path):
    projector = headers.write(tmp_path / "mmproj.gguf", {"general.architecture": "clip"}, {"v.w": (256, 4)})
    vocabulary = headers.write(tmp_path / "vocabulary.gguf", headers.llama()[0], {})
    for path, message in (
        (projector, "projector"),
        (vocabulary, "no weights"),
        (tmp_path, "not a plain file"),
    ):
        with pytest.raises(UserError, match=message):
            read_model_file(path)
    (note,) = read_model_file(headers.write(tmp_path / "m.gguf", *headers.llama())).notes
    assert "mmproj.gguf, is not counted" in note
