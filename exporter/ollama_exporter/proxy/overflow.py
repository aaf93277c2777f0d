"""Whether a chat is large enough that Ollama may have dropped some of it. There is no tokenizer to ask."""

import json

from ollama_exporter.proxy.request import Json
from ollama_exporter.tracker.bounded import remember

# Ollama charges this much for an image when it fits a history into the context.
_IMAGE_TOKENS = 768
# What a template may put around one message, and around the list of tools.
_MESSAGE_TOKENS = 16
_TOOLS_TOKENS = 512
_MAX_MODELS = 256


def _most_tokens(value: object) -> int:
    """A token is at least one byte."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class Overflow:
    def __init__(self) -> None:
        # A Modelfile adds its own system prompt and messages, which the shortest prompt so far includes.
        self._shortest: dict[tuple[str, bool], int] = {}

    def is_possible(self, chat: Json, context: int) -> bool:
        messages = chat["messages"]
        if sum(message.get("role") != "system" for message in messages) < 2:
            return False
        tokens = self._shortest.get(_kind(chat), 0)
        for message in messages:
            images = message.get("images")
            tokens += _most_tokens(message | {"images": 0}) + _MESSAGE_TOKENS
            tokens += len(images) * _IMAGE_TOKENS if isinstance(images, list) else 0
        if chat.get("tools"):
            tokens += _most_tokens(chat["tools"]) + _TOOLS_TOKENS
        return tokens > context

    def learn(self, chat: Json, prompt_tokens: int) -> None:
        shortest = min(self._shortest.get(_kind(chat), prompt_tokens), prompt_tokens)
        remember(self._shortest, _kind(chat), shortest, _MAX_MODELS)


def _kind(chat: Json) -> tuple[str, bool]:
    """A chat's own system prompt replaces the Modelfile's."""
    return chat["model"][-256:], any(message.get("role") == "system" for message in chat["messages"][:1])
