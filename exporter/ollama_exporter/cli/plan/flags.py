"""The flags of `plan` and `probe`."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ollama_exporter.cli.flags import Parser, one_of
from ollama_exporter.records import values
from ollama_exporter.records.period import parse_time
from ollama_exporter.records.reference import with_scheme
from ollama_exporter.records.units import MIB, parse_bytes, parse_tokens
from ollama_exporter.sizing.settings import BLOCK_BYTES

_MOST_TOKENS = (1 << 31) - 1  # The runners count in 32 bits.
_MOST_SLOTS = 256  # llama.cpp's limit
_SMALLEST_PROBE = 128
_SMALLEST_BARE_SIZE = 256 * MIB


def add_plan_flags(parser: Parser) -> None:
    what = "an installed model, a .gguf file or a name in a registry; without one, the server's traffic"
    parser.add_argument("models", metavar="MODEL", nargs="*", help=what)
    parser.switch("--compare", "show several models as alternatives, and not as loaded together")
    _add_shared(parser, "a context to size, such as 32k [4k to the trained length]", smallest=1)
    parser.value(
        "--kv-cache-type", "TYPE", "f16, q8_0 or q4_0 [all three]", one_of(*BLOCK_BYTES), repeatable=True
    )
    parser.value("--parallel", "SLOTS", "OLLAMA_NUM_PARALLEL [the server's]", _slots)
    parser.value("--batch", "TOKENS", "num_batch [as Ollama chooses]", _tokens(1))
    parser.value("--flash-attention", "on|off", "OLLAMA_FLASH_ATTENTION [the server's]", _on_or_off)
    parser.value(
        "--memory", "SIZE", "plan for a machine with this much RAM, and no GPU but those given", _memory
    )
    parser.value(
        "--gpu", "SIZE", "plan for a machine with this card, such as 24GiB", _memory, repeatable=True
    )
    parser.switch("--registry", "look the names up in Ollama's registry, and read only their headers")
    parser.value("--registry.url", "URL", "look them up in this registry", _registry_url)
    parser.value("--registry.token-file", "FILE", "bearer token for a private model", Path)
    parser.value(
        "--ollama.version", "VERSION", "whose rules to use [the server's, else the newest]", _version
    )
    moment = partial(parse_time, now=time.time())
    parser.value(
        "--since", "TIME", "without a MODEL: count only requests from then on, as in '2 days ago'", moment
    )


def add_probe_flags(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an installed model, as `ollama list` shows it")
    _add_shared(parser, "a context to measure [what a request without num_ctx gets]", _SMALLEST_PROBE)
    parser.switch("--force", "also load a context that does not fit")


def _add_shared(parser: Parser, context_help: str, smallest: int) -> None:
    parser.value("--context", "TOKENS", context_help, _tokens(smallest), repeatable=True)
    parser.switch("--json", "print JSON")


def _tokens(smallest: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not smallest <= (tokens := parse_tokens(text)) <= _MOST_TOKENS:
            raise ValueError(f"must be from {smallest} to {_MOST_TOKENS:,} tokens")
        return tokens

    return convert


def _slots(text: str) -> int:
    if not 1 <= (slots := values.integer(text.strip()) or 0) <= _MOST_SLOTS:
        raise ValueError(f"must be a whole number from 1 to {_MOST_SLOTS}")
    return slots


def _on_or_off(text: str) -> bool:
    if (setting := values.switch(text.strip())) is None:
        raise ValueError(f"{text!r} is neither on nor off")
    return setting


def _version(text: str) -> str:
    if not (match := re.fullmatch(r"v?(\d{1,2}\.\d{1,4})(\.\d{1,4})?(?:-\w{1,16})?", text.strip(), re.ASCII)):
        raise ValueError(f"cannot read {text!r}; write it like 0.24.0")
    return match[1] + (match[2] or ".0")


def _registry_url(text: str) -> str:
    """The text is not repeated, because it can hold a password."""
    if "@" in text:
        raise ValueError("takes no credentials; put a token in --registry.token-file")
    url = with_scheme(text.strip().rstrip("/").removesuffix("/v2"))
    match = re.fullmatch(
        r"https?://(?:\w[\w.-]*|\[[0-9a-f:]+\])(?::\d{1,5})?(?:/[\w./~-]*)?", url, re.I | re.A
    )
    if not match:
        raise ValueError("is not a registry's address; write it like https://registry.example.com")
    return url


def size(text: str) -> int:
    number = parse_bytes(text)
    if 0 < number < _SMALLEST_BARE_SIZE and text.strip()[-1].isdigit():
        raise ValueError(f"{text!r} is ambiguous without a unit; write it like 8GiB or 8GB")
    return number


def _memory(text: str) -> int:
    if not (number := size(text)):
        raise ValueError("must be more than 0; write it like 8GiB or 8GB")
    return number
