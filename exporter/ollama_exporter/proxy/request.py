"""What a request for inference asks for, read the way Ollama reads it."""

import json
from dataclasses import dataclass, field
from typing import Any

from ollama_exporter.proxy.routes import NATIVE, OPENAI, Route

Json = dict[str, Any]

# A request that differs from the loaded runner in one of these, in `num_ctx` or in `shift`, restarts it.
_RUNNER_OPTIONS = ("num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "draft_num_predict")


@dataclass(frozen=True)
class Asked:
    """The default is a request that could not be examined."""

    document: Json = field(default_factory=dict, repr=False)
    model: str | None = None
    num_ctx: int | None = None
    runner_options: int = 0  # their hash
    omits_usage: bool = False
    batched: bool = False


def read_request(route: Route, body: bytes) -> Asked:
    try:
        document = folded(json.loads(body.decode(errors="replace")))
    except (ValueError, RecursionError):
        return Asked()
    # The /v1 routes ignore these fields.
    native = document if route.dialect is NATIVE else {}
    options = as_object(native.get("options"))
    model, inputs = document.get("model"), document.get("input")
    return Asked(
        document,
        model=model if isinstance(model, str) and model else None,
        num_ctx=as_count(options.get("num_ctx")) or None,
        runner_options=hash(repr([native.get("shift"), *map(options.get, _RUNNER_OPTIONS)])),
        omits_usage=route.dialect is OPENAI
        and not route.embeds
        and document.get("stream") is True
        and folded(document.get("stream_options")).get("include_usage") is not True,
        batched=route.embeds and isinstance(inputs, list) and len(inputs) > 1,
    )


def asking_for_usage(body: bytes) -> bytes:
    """The client's own bytes plus one key. Where it is there already, Go lets the last one win."""
    return body[: body.rindex(b"}")] + b',"stream_options":{"include_usage":true}}'


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_count(value: object) -> int | None:
    """A number that Go could hold in an int, and that is not negative."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1 << 63:
        return int(value)
    return None


def folded(value: object) -> Json:
    """Go matches the fields of a struct without regard to case, and some .NET clients rely on it."""
    return {key.lower(): item for key, item in as_object(value).items()}
