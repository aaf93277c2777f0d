"""Drops the tokenizer's arrays from a verbose /api/show reply as it streams in."""

import re
from collections.abc import Iterable, Iterator

# Inside a JSON string every quote is escaped, so this can only match a real key.
_OPENING = re.compile(rb'"tokenizer\.[\w.]{1,64}"\s{0,8}:\s{0,8}(?=\[)')
_LONGEST_OPENING = 96
_ITEMS = re.compile(rb'[^"\]]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^"\]]*){0,1000}', re.DOTALL)
_LONGEST_TOKEN = 64 * 1024


def without_vocabulary(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same JSON with those arrays as null. Parsed whole, 260,000 tokens would double our memory."""
    held, skipping = b"", False
    for chunk in chunks:
        held += chunk
        while True:
            if skipping:
                held = held[_end_of_items(held) :]
                if not held.startswith(b"]"):
                    break
                held, skipping = held[1:], False
            elif opening := _OPENING.search(held):
                yield held[: opening.end()] + b"null"
                held, skipping = held[opening.end() :], True
            else:
                yield held[:-_LONGEST_OPENING]
                held = held[-_LONGEST_OPENING:]
                break
        if len(held) > _LONGEST_TOKEN:
            return
    yield held


def _end_of_items(text: bytes) -> int:
    position = 0
    while (items := _ITEMS.match(text, position)) and items.end() > position:
        position = items.end()
    return position
