"""One conversation in each chat dialect."""

CONTEXT = 512
TEMPLATE = (
    "{{ range .Tools }}{{ .Function.Name }}:{{ .Function.Description }}"
    "{{ range $name, $_ := .Function.Parameters.Properties }}({{ $name }}){{ end }};{{ end }}"
    "{{ range .Messages }}<{{ .Role }}>{{ .Content }}"
    "{{ range .ToolCalls }}[{{ .Function.Name }} {{ .Function.Arguments }}]{{ end }}{{ end }}<assistant>"
)
PATHS = ["/api/chat", "/v1/chat/completions", "/v1/responses", "/v1/messages"]


def chat(path, first_length, model="chat", **fields):
    """A system prompt, a tool call and its result, after a first message of the given length."""
    first, last = {"role": "user", "content": "q" * first_length}, {"role": "user", "content": "and now?"}
    system, arguments = "be brief", '{"city":"Oslo"}'
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tool = {"name": "weather", "description": "tells it"}
    if path == "/v1/messages":
        use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
        result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "rain"}]}
        body = {
            "system": [{"type": "text", "text": system}],
            "messages": [
                first,
                {"role": "assistant", "content": [{"type": "text", "text": "wait"}, use]},
                {"role": "user", "content": [result]},
                last,
            ],
            "tools": [tool | {"input_schema": schema}],
            "max_tokens": 3,
        }
    elif path == "/v1/responses":
        body = {
            "instructions": system,
            "input": [
                first,
                {"role": "assistant", "content": [{"type": "output_text", "text": "wait"}]},
                {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": arguments},
                {"type": "function_call_output", "call_id": "c1", "output": "rain"},
                last,
            ],
            "tools": [tool | {"type": "function", "parameters": schema}],
        }
    else:
        function = {"name": "weather", "arguments": {"city": "Oslo"} if path == "/api/chat" else arguments}
        if path != "/api/chat":
            last["content"] = [{"type": "text", "text": "and"}, {"type": "text", "text": "now?"}]
        body = {
            "messages": [
                {"role": "system", "content": system},
                first,
                {"role": "assistant", "content": "wait", "tool_calls": [{"id": "c1", "function": function}]},
                {"role": "tool", "tool_call_id": "c1", "content": "rain"},
                last,
            ],
            "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
        }
    return body | {"model": model, "stream": False} | fields
