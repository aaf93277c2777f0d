"""What fits in a given amount of memory."""

from bisect import bisect_right
from collections.abc import Callable

from ollama_exporter.records.runner import Runner
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import GIB, MIB

SYSTEM_RESERVE = GIB  # the most RAM that a fit leaves free unasked
GPU_RESERVE = GIB  # on each GPU. llama-server moves layers to the host rather than leave less.
DEFAULT_PROMPT_CACHE = 8 * GIB  # llama-server's ceiling, for each runner

_STEP = 1024
_FIRST_CONTEXT = 4096
# How many steps past the first context that is too large are still tried.
_LOOKAHEAD = 4


def reserve_for(total: int | None, in_cgroup: bool = False) -> int:
    """A host needs room for its other programs. Inside a limit, Ollama has only itself to allow for."""
    return min(SYSTEM_RESERVE, total // (10 if in_cgroup else 4)) if total else SYSTEM_RESERVE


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


def safe_prompt_cache_mib(available: int, held: int, runners: int, reserve: int) -> int:
    """The LLAMA_ARG_CACHE_RAM at which full prompt caches leave the reserve. 0 turns them off.

    `held` is what the caches hold now, and so is missing from `available`.
    """
    return max(available + held - reserve, 0) // max(runners, 1) // MIB


def prompt_cache_growth(runner: Runner) -> int | None:
    """What its prompt cache would add by doubling. A cache that the traffic does not fill adds nothing."""
    held, limit = runner.prompt_cache, runner.prompt_cache_limit
    return None if held is None or limit is None else int(max(min(held, limit - held), 0))


def prompt_caches_threaten(snapshot: Snapshot) -> bool:
    """Whether that growth would reach into the reserve."""
    growth = sum(prompt_cache_growth(runner) or 0 for runner in snapshot.loaded)
    return bool(snapshot.memory and growth > max(snapshot.memory.available - snapshot.reserve, 0))


def needed_context(prompt: int, trained: int | None) -> int:
    """The next power of two, which leaves room for a reply, or the trained length if that is enough."""
    needed = 1 << prompt.bit_length()
    return min(needed, trained) if trained and trained > prompt else needed
