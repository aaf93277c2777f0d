"""The routes that run a model, and how each one reports its usage."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    prompt_key: str
    generated_key: str
    # Finds the few lines of a stream that are worth parsing.
    telling: re.Pattern[bytes]


# Quotes inside a JSON string are escaped, so generated text seldom matches these.
NATIVE = Dialect("prompt_eval_count", "eval_count", re.compile(rb'"done": ?true|"error"'))
OPENAI = Dialect("prompt_tokens", "completion_tokens", re.compile(rb'"usage"|"error"|\[DONE\]'))
NAMED_EVENTS = Dialect("input_tokens", "output_tokens", re.compile(rb'"usage"|"error"|"message_stop"'))


@dataclass(frozen=True)
class Route:
    dialect: Dialect
    embeds: bool = False


INFERENCE = {
    "/api/chat": Route(NATIVE),
    "/api/generate": Route(NATIVE),
    "/api/embed": Route(NATIVE, embeds=True),
    "/api/embeddings": Route(NATIVE, embeds=True),
    "/v1/chat/completions": Route(OPENAI),
    "/v1/completions": Route(OPENAI),
    "/v1/embeddings": Route(OPENAI, embeds=True),
    "/v1/responses": Route(NAMED_EVENTS),
    "/v1/messages": Route(NAMED_EVENTS),
}

# A request, a whole reply or one line of a stream that is larger than this is passed on unexamined.
EXAMINED_BYTES = 16 << 20
