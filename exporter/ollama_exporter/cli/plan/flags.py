"""The flags of `plan` and `probe`."""

from collections.abc import Callable

from ollama_exporter.cli.flags import Parser, one_of
from ollama_exporter.records import values
from ollama_exporter.records.units import MIB, parse_bytes, parse_tokens
from ollama_exporter.sizing.settings import BLOCK_BYTES

_MOST_TOKENS = (1 << 31) - 1  # The runners count in 32 bits.
_MOST_SLOTS = 256  # llama.cpp's limit
_SMALLEST_PROBE = 128
_SMALLEST_BARE_SIZE = 256 * MIB


def add_plan_flags(parser: Parser) -> None:
    _add_shared(parser, "a context to size, such as 32k [4k to the trained length]", smallest=1)
    parser.value(
        "--kv-cache-type", "TYPE", "f16, q8_0 or q4_0 [all three]", one_of(*BLOCK_BYTES), repeatable=True
    )
    parser.value("--parallel", "SLOTS", "OLLAMA_NUM_PARALLEL [the server's]", _slots)
    parser.value("--batch", "TOKENS", "num_batch [as Ollama chooses]", _tokens(1))
    parser.value("--flash-attention", "on|off", "OLLAMA_FLASH_ATTENTION [the server's]", _on_or_off)
    parser.value("--memory", "SIZE", "plan for a machine with this much RAM and no GPU", _memory)


def add_probe_flags(parser: Parser) -> None:
    _add_shared(parser, "a context to measure [what a request without num_ctx gets]", _SMALLEST_PROBE)
    parser.switch("--force", "also load a context that does not fit")


def _add_shared(parser: Parser, context_help: str, smallest: int) -> None:
    parser.add_argument("model", metavar="MODEL", help="an installed model, as `ollama list` shows it")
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


def size(text: str) -> int:
    number = parse_bytes(text)
    if 0 < number < _SMALLEST_BARE_SIZE and text.strip()[-1].isdigit():
        raise ValueError(f"{text!r} is ambiguous without a unit; write it like 8GiB or 8GB")
    return number


def _memory(text: str) -> int:
    if not (number := size(text)):
        raise ValueError("must be more than 0; write it like 8GiB or 8GB")
    return number
