"""What `probe` measures at one context."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ollama_exporter.cli.probe.session import Session, reason
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.price import Price
from ollama_exporter.sources.client import RefusedError

STEPS = ("loading", "short prompt", "generating", "long prompt")

# Of one length, and each one token in most vocabularies, so that a sample tells the cost of any prompt.
_WORDS = "air art bed box boy car cat day dog end eye job key law man map oil red run sea sun top war way"
_WARM_UP_WORDS = 8
_SHORT_PROMPT, _GENERATED = 256, 64  # tokens
_OVERLONG, _FITTING = 1.5, 0.75  # of the context
_STORY = "Chapter 1. It was late in the year when"
_GENERATION_TRIES = 3


class Speed(NamedTuple):
    tokens: int
    per_second: float | None


@dataclass
class Measurement:
    """None was not measured."""

    requested: int | None  # None sends no num_ctx
    expected: int
    predicted: Price | None
    context: int | None = None
    load_seconds: float | None = None
    resident: int | None = None
    swap: int | None = None
    vram: int | None = None
    short: Speed | None = None
    long: Speed | None = None
    generation: Speed | None = None
    sent: int | None = None  # tokens in the overlong prompt, estimated from the short one
    kept: int | None = None
    rejection: str | None = None
    error: str | None = None

    @property
    def predicted_bytes(self) -> int | None:
        return self.predicted.total if self.predicted and not self.predicted.failure else None


def measure(session: Session, result: Measurement, on_step: Callable[[str], None]) -> None:
    """Fills in `result` step by step, so that a failure keeps what came before it."""
    steps = iter(STEPS)
    try:
        on_step(next(steps))
        _load(session, result)
        on_step(next(steps))
        tokens_per_word = _short_prompt(session, result)
        on_step(next(steps))
        _generate(session, result)
        on_step(next(steps))
        _long_prompt(session, result, tokens_per_word)
        _read_runner(session, result)
    except SourceError as error:
        result.error = reason(error)


def _load(session: Session, result: Measurement) -> None:
    session.unload()
    began = time.monotonic()
    session.send("", result.requested)
    result.load_seconds = time.monotonic() - began
    _read_runner(session, result)


def _read_runner(session: Session, result: Measurement) -> None:
    if not (runner := session.runner()):
        return
    if result.context and runner.context != result.context:
        raise SourceError("another client reloaded the model meanwhile; probe when the server is quiet")
    result.context = runner.context
    result.vram = sum(runner.gpu_memory.values()) or (runner.ps and runner.ps.vram)
    if runner.process:
        result.resident, result.swap = runner.process.resident, runner.process.swap


def _short_prompt(session: Session, result: Measurement) -> float:
    """Returns the tokens that a word takes. The first request pages the weights in, so it is not timed."""
    rough = _prefill(session, result, _WARM_UP_WORDS).tokens / _WARM_UP_WORDS
    words = max(round(min(_SHORT_PROMPT, (result.context or result.expected) // 4) / rough), 1)
    result.short = _prefill(session, result, words)
    return result.short.tokens / words


def _generate(session: Session, result: Measurement) -> None:
    """A model may stop whenever it likes, so a reply that is too short to time is asked for again."""
    wanted = min(_GENERATED, (result.context or result.expected) // 2)
    for _ in range(_GENERATION_TRIES):
        speed = _speed(session.send(_STORY, result.requested, wanted), "eval")
        if speed and (not result.generation or speed.tokens > result.generation.tokens):
            result.generation = speed
        if speed and speed.tokens >= wanted // 2:
            return


def _long_prompt(session: Session, result: Measurement, tokens_per_word: float) -> None:
    """What survives of the overlong prompt is also the long sample, which spares a second prefill."""
    context = result.context or result.expected
    result.sent = round(_OVERLONG * max(context, result.expected))
    try:
        result.long = _prefill(session, result, round(result.sent / tokens_per_word))
        result.kept = result.long.tokens
    except RefusedError as error:
        if error.status != 400:
            raise
        result.kept, result.rejection = 0, reason(error)
        result.long = _prefill(session, result, round(_FITTING * context / tokens_per_word))


def _prefill(session: Session, result: Measurement, words: int) -> Speed:
    # Random from the first word on, so that neither the prompt nor its tail is in any cache.
    prompt = " ".join(random.choices(_WORDS.split(), k=words))
    if not (speed := _speed(session.send(prompt, result.requested), "prompt_eval")):
        raise SourceError("Ollama's reply has no prompt_eval_count; see its log")
    return speed


def _speed(reply: dict[str, Any], stage: str) -> Speed | None:
    def number(key: str) -> int:
        value = reply.get(key)
        return value if type(value) is int else 0

    tokens, nanoseconds = number(f"{stage}_count"), number(f"{stage}_duration")
    if "embeddings" in reply:  # which has no timings of its own
        nanoseconds = number("total_duration") - number("load_duration")
    if tokens <= 0:
        return None
    # A model that stops at once has generated nothing that could be timed.
    return Speed(tokens, tokens / nanoseconds * 1e9 if nanoseconds > 0 and tokens > 1 else None)
