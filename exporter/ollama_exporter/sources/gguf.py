"""The header of a GGUF file, read from a stream in bounded time and memory."""

import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.tensor_types import TENSOR_TYPES
from ollama_exporter.records.units import KIB, MIB, format_bytes

MAX_HEADER = 64 * MIB  # A vocabulary of 260,000 tokens and its merges take about 16.
MAX_KEYS = 4096
MAX_TENSORS = 32_768
MAX_STRINGS = 4_000_000  # in all arrays together

# Longer values are vocabularies and chat templates. They are walked over, and read as None.
_KEPT_ITEMS = 1024
_KEPT_TEXT = KIB
_MAX_KEPT = 64 * _KEPT_ITEMS
_MAX_DIMENSIONS = 4
_DEFAULT_ALIGNMENT = 32
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")
_AGAIN = "download it again"
_CONVERT = "name a GGUF build of the model"
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`",
    b"PK\x03\x04": f"a zip archive, such as a PyTorch checkpoint; {_CONVERT}",
    b"<": "a web page, not a GGUF file; download the file that the page links to",
    **dict.fromkeys((b"lmgg", b"fmgg", b"tjgg"), f"in GGML, the format before GGUF; {_CONVERT}"),
}


class Header(NamedTuple):
    """In the shapes of /api/show's `model_info` and `tensors`."""

    metadata: dict[str, Any]
    tensors: list[dict[str, Any]]


def read_header(chunks: Iterator[bytes], size: int, name: str) -> Header:
    """`size` is that of the whole file. No chunk past the header's end is asked for."""
    return _Reader(chunks, size, name).header()


class _Reader:
    def __init__(self, chunks: Iterator[bytes], size: int, name: str) -> None:
        self._chunks, self._size, self._name = chunks, size, name
        self._buffer = b""
        self._start = 0  # of the buffer, in the file
        self._at = 0  # in the buffer, or past its end after a skip
        self._strings = self._kept = 0

    def header(self) -> Header:
        self._check_format()
        tensor_count, key_count = self._count("tensors", MAX_TENSORS), self._count("keys", MAX_KEYS)
        metadata = {self._name_of("key"): self._value(self._number("I")) for _ in range(key_count)}
        listed = [self._tensor() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment <= 0:
            raise self._damaged("its alignment is not a positive number")
        end = self._start + self._at
        if listed:
            end += -end % alignment + max(last for _, last in listed)
        if end > self._size:
            raise UserError(
                f"{self._name} is cut short: {format_bytes(end - self._size)} of the "
                f"{format_bytes(end)} that its header lists is missing; {_AGAIN}"
            )
        return Header(metadata, [tensor for tensor, _ in listed])

    def _check_format(self) -> None:
        if not self._size:
            raise UserError(f"{self._name} is empty; {_AGAIN}")
        self._fill(min(self._size, 32))
        if not b"GGUF".startswith(self._buffer[:4]):
            what = next(
                (text for magic, text in _OTHER_FORMATS.items() if self._buffer.startswith(magic)), ""
            )
            if self._buffer[4:9] == b"\0\0\0\0{":
                what = f"a safetensors file, which does not describe its cache; {_CONVERT}"
            raise UserError(f"{self._name} is {what or f'not a GGUF file; {_CONVERT}'}")
        self._take(4)
        if (version := self._number("I")) in (2 << 24, 3 << 24):
            raise UserError(f"{self._name} is a big-endian GGUF file; name the little-endian build")
        if version not in (2, 3):
            raise UserError(f"{self._name} is GGUF version {version}; name a file of version 2 or 3")

    def _value(self, kind: int) -> Any:
        if kind == _ARRAY:
            return self._array(self._number("I"), self._number("Q"))
        return self._text() if kind == _STRING else self._number(self._code(kind))

    def _array(self, kind: int, count: int) -> list[Any] | None:
        if kind == _STRING:
            self._skip_strings(count)
            return None
        code = self._code(kind)
        if count > _KEPT_ITEMS:
            self._skip(count * struct.calcsize(code))
            return None
        self._kept += count
        if self._kept > _MAX_KEPT:
            raise self._damaged(f"its short arrays hold over {_MAX_KEPT:,} numbers")
        return list(struct.unpack(f"<{count}{code}", self._take(count * struct.calcsize(code))))

    def _skip_strings(self, count: int) -> None:
        """Each has its length before it, so a vocabulary must be walked. Most of the time goes here."""
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise self._damaged(f"it claims {self._strings:,} strings, and {MAX_STRINGS:,} are the most read")
        unpack = _LENGTH.unpack_from
        while count:
            self._fill(8)
            buffer, at = self._buffer, self._at
            last = len(buffer) - 8
            while count and at <= last:
                at += 8 + unpack(buffer, at)[0]
                count -= 1
            self._skip(at - self._at)

    def _tensor(self) -> tuple[dict[str, Any], int]:
        """With where its data ends. Of a type that is not known, only the start is."""
        name, dimensions = self._name_of("tensor"), self._number("I")
        if dimensions > _MAX_DIMENSIONS:
            raise self._damaged(f"a tensor has {dimensions:,} dimensions")
        *shape, number, offset = struct.unpack(f"<{dimensions}QIQ", self._take(8 * dimensions + 12))
        kind = TENSOR_TYPES.get(number)
        tensor = {"name": name, "type": kind.name if kind else "unknown", "shape": shape}
        return tensor, offset + (kind.size(math.prod(shape)) if kind else 0)

    def _name_of(self, what: str) -> str:
        if not (name := self._text(longest=256)):
            raise self._damaged(f"a {what} has no name, or an overlong one")
        return name

    def _text(self, longest: int = _KEPT_TEXT) -> str | None:
        if (length := self._number("Q")) <= longest:
            return self._take(length).decode(errors="replace")
        self._skip(length)
        return None

    def _count(self, what: str, most: int) -> int:
        count: int = self._number("Q")
        if count > most:
            raise self._damaged(f"it claims {count:,} {what}, and {most:,} are the most read")
        return count

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self._damaged(f"a value has type {kind}, which cannot stand there")
        return _NUMBERS[kind]

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(code)))[0]

    def _take(self, length: int) -> bytes:
        self._fill(length)
        self._at += length
        return self._buffer[self._at - length : self._at]

    def _skip(self, length: int) -> None:
        self._check_reach(length)
        self._at += length

    def _fill(self, length: int) -> None:
        self._check_reach(length)
        while self._at + length > len(self._buffer):
            if not (chunk := next(self._chunks, b"")):
                raise self._ends_early()
            used = min(self._at, len(self._buffer))
            self._buffer = self._buffer[used:] + chunk
            self._start, self._at = self._start + used, self._at - used

    def _check_reach(self, length: int) -> None:
        """An absurd length is refused before any of it is fetched."""
        end = self._start + self._at + length
        if end > MAX_HEADER:
            raise self._damaged(f"its header claims over {MAX_HEADER // MIB} MiB, the most that is read")
        if end > self._size:
            raise self._ends_early()

    def _ends_early(self) -> UserError:
        return UserError(f"{self._name} is cut short: it ends inside its header; {_AGAIN}")

    def _damaged(self, evidence: str) -> UserError:
        return UserError(f"{self._name} is damaged: {evidence}; {_AGAIN}")
