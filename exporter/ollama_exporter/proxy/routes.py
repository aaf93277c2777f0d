"""The routes that run a model, and how each one reports its usage."""

import re
from dataclasses import dataclass

from ollama_exporter.records import routes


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
    dialect: Dialect | None  # None if the usage in its replies is not read
    embeds: bool = False


# Its request is a form with a recording in it, which is streamed like any other upload.
_TRANSCRIPTIONS = "/v1/audio/transcriptions"

INFERENCE = {path: Route(None) for path in routes.INFERENCE if path != _TRANSCRIPTIONS} | {
    routes.CHAT: Route(NATIVE),
    routes.GENERATE: Route(NATIVE),
    routes.EMBED: Route(NATIVE, embeds=True),
    routes.LEGACY_EMBEDDINGS: Route(NATIVE, embeds=True),
    routes.V1_CHAT: Route(OPENAI),
    routes.V1_COMPLETIONS: Route(OPENAI),
    routes.V1_EMBEDDINGS: Route(OPENAI, embeds=True),
    routes.V1_RESPONSES: Route(NAMED_EVENTS),
    routes.V1_MESSAGES: Route(NAMED_EVENTS),
}

# A request, a whole reply or one line of a stream that is larger than this is passed on unexamined.
EXAMINED_BYTES = 16 << 20
