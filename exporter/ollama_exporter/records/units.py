"""Sizes, token counts and durations, as people type them and as we print them."""

import re

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_QUANTITY = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,18}(?:\.\d{1,9})?|\.\d{1,9}) ?([a-z]*)")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d{1,2}(?!\d))")
_TOKEN_UNITS = {"": 1, "k": KIB, "m": MIB}
# A bare letter is binary, as in systemd's MemoryMax= and docker's --memory.
_BYTE_UNITS = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
SECONDS = {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d{1,12})?) ?(ns|µs|us|ms|s|m|h) ?")


def _quantity(text: str, units: dict[str, int], example: str) -> int:
    match = _QUANTITY.fullmatch(_DECIMAL_COMMA.sub(".", " ".join(text.lower().split())))
    if not match or match[2] not in units:
        raise ValueError(f"cannot read {text!r}; write it like {example}")
    value = float(re.sub("[,_ ]", "", match[1])) * units[match[2]]
    if not match[2] and "." in match[1]:
        raise ValueError(f"{text!r} is ambiguous without a unit; write it like {example}")
    return round(value)


def parse_tokens(text: str) -> int:
    """`32k`, `32768` and `32,768` are all 32768."""
    return _quantity(text, _TOKEN_UNITS, "32k or 32768")


def parse_bytes(text: str) -> int:
    """`8GiB` and `8G` are binary, `8GB` is decimal."""
    return _quantity(text, _BYTE_UNITS, "8GiB or 8GB")


def parse_duration(text: str) -> float:
    """Seconds in a Go duration such as `1h2m3s` or `23.75ms`. A bare number is seconds."""
    spelled = text.strip().lower()
    spelled += "s" if spelled[-1:].isdigit() else ""
    if not spelled or _DURATION_PART.sub("", spelled):
        raise ValueError(f"cannot read {text!r}; write it like 10s, 500ms or 1m")
    return sum(float(number) * SECONDS[unit] for number, unit in _DURATION_PART.findall(spelled))


def format_bytes(size: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            scaled = size / unit
            return f"{scaled:.{0 if abs(scaled) >= 100 else 1}f}".removesuffix(".0") + f" {name}"
    return f"{size:.0f} B"


def format_tokens(tokens: int) -> str:
    """`32k` for whole multiples of 1024, else the number in full."""
    return f"{tokens // KIB}k" if tokens and tokens % KIB == 0 else f"{tokens:,}"


def format_duration(seconds: float) -> str:
    for unit, name in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f}".removesuffix(".0") + " s"


def printable(text: str) -> str:
    """Outside text with its control characters replaced, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in text)


def plural(count: int, noun: str) -> str:
    many = f"{noun}es" if noun.endswith("s") else re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else many}"
