"""What fits in a given amount of memory."""

from bisect import bisect_right
from collections.abc import Callable

from ollama_exporter.records.units import GIB, MIB

SYSTEM_RESERVE = GIB
DEFAULT_PROMPT_CACHE = 8 * GIB  # llama-server's ceiling, for each runner

_STEP = 1024
_FIRST_CONTEXT = 4096
# How many steps past the first context that is too large are still tried.
_LOOKAHEAD = 4


def largest_context(cost: Callable[[int], int], room: int, trained: int) -> int:
    """The largest multiple of 1024, or the trained length, that costs at most `room`; else 0."""
    if trained <= 0:
        return 0
    if cost(trained) <= room:
        return trained
    contexts = range(_STEP, trained, _STEP)
    fitting = bisect_right(contexts, room, key=cost)
    # Bisection ends beside a context that fits, but a dip in the cost may hide a larger one.
    while dips := [
        n for n, context in enumerate(contexts[fitting : fitting + _LOOKAHEAD], 1) if cost(context) <= room
    ]:
        fitting += dips[-1]
    return fitting * _STEP


def context_steps(trained: int) -> tuple[int, ...]:
    """4k, 8k, 16k and so on, and last the trained length."""
    doublings = (_FIRST_CONTEXT << power for power in range(trained.bit_length()))
    return (*(context for context in doublings if context < trained), trained)


def safe_prompt_cache_mib(available: int, held: int, runners: int) -> int:
    """The LLAMA_ARG_CACHE_RAM at which full prompt caches leave the reserve. 0 turns them off.

    `held` is what the caches hold now, and so is missing from `available`.
    """
    return max(available + held - SYSTEM_RESERVE, 0) // max(runners, 1) // MIB


def needed_context(prompt: int, trained: int | None) -> int:
    """The next power of two, which leaves room for a reply, or the trained length if that is enough."""
    needed = 1 << prompt.bit_length()
    return min(needed, trained) if trained and trained > prompt else needed
