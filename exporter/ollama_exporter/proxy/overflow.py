"""Whether a chat is large enough that Ollama may have dropped some of it. There is no tokenizer to ask."""

import json

from ollama_exporter.proxy.request import Json

# Ollama charges this much for an image when it fits a history into the context.
_IMAGE_TOKENS = 768
# What a template may put around one message, and around the list of tools.
_MESSAGE_TOKENS = 16
_TOOLS_TOKENS = 512


def _most_tokens(value: object) -> int:
    """A token is at least one byte."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def may_overflow(chat: Json, context: int, prompt_tokens: int | None) -> bool:
    """`prompt_tokens` is the prompt that Ollama kept, once the reply has told it."""
    messages = chat["messages"]
    if sum(message.get("role") != "system" for message in messages) < 2:
        return False
    images = sum(len(message.get("images") or ()) for message in messages) * _IMAGE_TOKENS
    sizes = [_most_tokens(message | {"images": 0}) + _MESSAGE_TOKENS for message in messages]
    if chat.get("tools"):
        sizes.append(_most_tokens(chat["tools"]) + _TOOLS_TOKENS)
    if prompt_tokens is None:
        return sum(sizes) + images > context
    # Ollama stops dropping as soon as the rest fits, so one more message would have overflowed.
    # Unlike the sum, this also counts what a Modelfile adds.
    return prompt_tokens + max(sizes) + images > context
