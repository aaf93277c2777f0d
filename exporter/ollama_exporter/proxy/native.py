"""A chat in any dialect as the /api/chat request that Ollama turns it into.

Only /api/chat can be told not to truncate, so the history check needs this form. It carries what shapes
the prompt and what picks the runner. It never carries `keep_alive`: left out, the runner's stays as it is,
whereas repeating the client's would undo an eviction that was ordered in the meantime.
"""

import json
from collections.abc import Callable, Iterator

from ollama_exporter.proxy.request import Json, as_object, folded
from ollama_exporter.records import routes

_NATIVE_FIELDS = ("model", "messages", "tools", "think", "format", "options", "shift")
_THINK = {"none": False, "minimal": "low", "low": "low", "medium": "medium", "high": "high"}


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _parts(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else _objects(content)


def _image(part: Json) -> str | None:
    """The base64 of an image or a sound."""
    source = part.get("image_url") or part.get("input_audio") or part.get("source")
    data = source.get("url") or source.get("data") if isinstance(source, dict) else source
    return data.rpartition(",")[2] if isinstance(data, str) else None


def _message(role: object, content: object, **fields: object) -> Json:
    parts = _parts(content)
    fields["images"] = [image for image in map(_image, parts) if image]
    text = "".join(part["text"] for part in parts if isinstance(part.get("text"), str))
    return {"role": role, "content": text} | {key: value for key, value in fields.items() if value}


def _call(identifier: object, name: object, arguments: object) -> Json:
    if isinstance(arguments, str):
        arguments = json.loads(arguments or "{}")
    return {"id": identifier, "function": {"name": name, "arguments": arguments}}


def _tool(tool: Json, schema_key: str) -> Json:
    described = {key: tool.get(key) for key in ("name", "description")}
    return {"type": "function", "function": described | {"parameters": tool.get(schema_key)}}


def _effort(document: Json) -> object:
    effort = as_object(document.get("reasoning")).get("effort") or document.get("reasoning_effort")
    return _THINK.get(str(effort))


def _from_native(document: Json) -> Json:
    chat = {key: document[key] for key in _NATIVE_FIELDS if key in document}
    return chat | {"messages": [folded(message) for message in _objects(document.get("messages"))]}


def _from_chat_completions(document: Json) -> Json:
    messages, names = [], {}
    for message in map(folded, _objects(document.get("messages"))):
        calls = []
        for call in _objects(message.get("tool_calls")):
            function = folded(call.get("function"))
            names[call.get("id")] = function.get("name")
            calls.append(_call(call.get("id"), function.get("name"), function.get("arguments")))
        role, answers = message.get("role"), message.get("tool_call_id")
        # Each part of the content becomes a message of its own.
        *earlier, last = _parts(message.get("content")) or [{}]
        messages += [_message(role, [part]) for part in earlier]
        name = (message.get("name") or names.get(answers)) if role == "tool" else None
        thinking = message.get("reasoning")
        messages.append(
            _message(role, [last], tool_calls=calls, thinking=thinking, tool_name=name, tool_call_id=answers)
        )
    return {"messages": messages, "tools": document.get("tools"), "think": _effort(document)}


def _from_responses(document: Json) -> Json:
    messages = [_message("system", document["instructions"])] if document.get("instructions") else []
    given, thinking = document.get("input"), None
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else _objects(given):
        match item.get("type") or "message":
            case "reasoning":
                thinking = item.get("encrypted_content")
            case "message":
                messages.append(_message(item.get("role"), item.get("content")))
            case "function_call_output":
                messages.append(_message("tool", item.get("output"), tool_call_id=item.get("call_id")))
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append(_message("assistant", ""))
                call = _call(item.get("call_id"), item.get("name"), item.get("arguments"))
                messages[-1].setdefault("tool_calls", []).append(call)
        if thinking and item.get("type") != "reasoning" and messages and messages[-1]["role"] == "assistant":
            messages[-1]["thinking"], thinking = thinking, None
    # A namespace stands for the tools in it.
    tools = [
        each for tool in _objects(document.get("tools")) for each in _objects(tool.get("tools")) or [tool]
    ]
    return {
        "messages": messages,
        "tools": [_tool(tool, "parameters") for tool in tools],
        "think": _effort(document),
    }


def _from_anthropic_message(message: Json) -> Iterator[Json]:
    own, calls, thinking = [], [], None
    for block in _parts(message.get("content")):
        match block.get("type"):
            case "text" | "image":
                own.append(block)
            case "thinking":
                thinking = block.get("thinking")
            case "tool_use" | "server_tool_use":
                calls.append(_call(block.get("id"), block.get("name"), block.get("input")))
            case "tool_result":
                yield _message("tool", block.get("content"), tool_call_id=block.get("tool_use_id"))
    if own or calls or thinking:
        yield _message(message.get("role"), own, tool_calls=calls, thinking=thinking)


def _from_anthropic(document: Json) -> Json:
    messages = [_message("system", document["system"])] if document.get("system") else []
    for message in _objects(document.get("messages")):
        messages += _from_anthropic_message(message)
    return {
        "messages": messages,
        "tools": [_tool(tool, "input_schema") for tool in _objects(document.get("tools"))],
        # A model that can think does so by default. One that cannot refuses `true` on /api/chat alone.
        "think": False if as_object(document.get("thinking")).get("type") == "disabled" else None,
    }


CHATS: dict[str, Callable[[Json], Json]] = {
    routes.CHAT: _from_native,
    routes.V1_CHAT: _from_chat_completions,
    routes.V1_RESPONSES: _from_responses,
    routes.V1_MESSAGES: _from_anthropic,
}


def as_native_chat(endpoint: str, document: Json) -> Json:
    return CHATS[endpoint](document) | {"model": document["model"]}
