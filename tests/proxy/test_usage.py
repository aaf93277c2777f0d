import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.proxy import usage
from ollama_exporter.proxy.clients import product
from ollama_exporter.proxy.request import asking_for_usage, read_request
from ollama_exporter.proxy.routes import INFERENCE
from ollama_exporter.proxy.usage import UsageFilter, reader_for
from tests.proxy.scripted import NDJSON, SSE, encoded
from tests.proxy.streams import GENERATED_TOKENS, PROMPT_TOKENS, STREAMS

LOOKALIKES = ['"done":true', '{"error":"x"}', "data: [DONE]\n\n", ',"usage":{"prompt_tokens":0,"a":1}}']
texts = st.lists(st.text(max_size=8) | st.sampled_from(LOOKALIKES), max_size=5)
cuts = st.lists(st.integers(0, 1500), max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["model", "options", "num_ctx", "keep_alive", "usage", "eval_count", "response"]),
            inner,
        )
    ),
)

READ = [path for path, route in INFERENCE.items() if route.dialect]


def pieces(data, offsets):
    edges = [0, *sorted(offsets), len(data)]
    return [data[start:end] for start, end in pairwise(edges) if data[start:end]]


def read(path, content_type, *chunks):
    reader = reader_for(INFERENCE[path], content_type)
    for chunk in chunks:
        reader.feed(chunk)
    reader.end()
    return reader


@given(st.sampled_from(STREAMS), texts, cuts)
def test_usage_is_read_whatever_the_text_and_wherever_chunks_are_cut(stream, words, offsets):
    data = b"".join(map(stream.token, words)) + stream.last
    reader = read(stream.path, stream.content_type, *pieces(data, offsets))
    found = reader.usage()
    assert (found.prompt_tokens, found.generated_tokens) == (PROMPT_TOKENS, GENERATED_TOKENS)
    assert not reader.failed


@given(st.sampled_from(STREAMS), texts, cuts)
def test_a_stream_without_its_end_failed(stream, words, offsets):
    reader = read(stream.path, stream.content_type, *pieces(b"".join(map(stream.token, words)), offsets))
    assert reader.failed
    assert reader.usage().prompt_tokens is None


@given(st.sampled_from([stream for stream in STREAMS if "completions" in stream.path]), texts, cuts)
def test_the_filter_restores_the_stream_that_the_client_asked_for(stream, words, offsets):
    hidden = UsageFilter()
    shown = [
        hidden.feed(piece) for piece in pieces(b"".join(map(stream.token, words)) + stream.last, offsets)
    ]
    assert b"".join(shown) + hidden.end() == b"".join(map(stream.shown_token, words)) + stream.shown_last


@given(st.sampled_from(READ), st.sampled_from([NDJSON, SSE, "application/json"]), values)
def test_any_json_is_read_without_an_error(path, content_type, value):
    found = read(path, content_type, encoded(value)).usage()
    assert (found.generated_tokens or 0) >= 0
    assert (read_request(INFERENCE[path], encoded(value)).num_ctx or 1) >= 1


def test_a_tool_call_that_looks_like_an_ending_is_not_one():
    call = {"message": {"tool_calls": [{"function": {"arguments": {"done": True, "error": "x"}}}]}}
    chat = STREAMS[0]
    assert read(chat.path, NDJSON, encoded(call | {"done": False}) + b"\n").failed
    assert not read(chat.path, NDJSON, encoded(call | {"done": False}) + b"\n", chat.last).failed


def test_the_guess_in_message_start_is_not_counted():
    start = {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 1}}}
    reader = read("/v1/messages", SSE, b"data: " + encoded(start) + b"\n\n")
    assert (reader.model, reader.usage().prompt_tokens) == ("m", None)


def test_durations_are_seconds():
    found = read("/api/chat", NDJSON, STREAMS[0].last).usage()
    assert (found.load_seconds, found.prefill_seconds, found.generation_seconds) == (0.5, 0.25, 2.0)


@given(cuts)
def test_embedding_usage_is_read_from_the_tail(offsets):
    reply = encoded({"embeddings": [[0.125] * 200], "load_duration": 10**9, "prompt_eval_count": 7})
    found = read("/api/embed", "application/json", *pieces(reply, offsets)).usage()
    assert (found.prompt_tokens, found.load_seconds) == (7, 1.0)


def test_a_line_past_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(usage, "EXAMINED_BYTES", 1000)
    chat = STREAMS[0]
    long = chat.token("x" * 5000)
    reader = read(chat.path, NDJSON, *pieces(long, range(0, 5000, 100)), chat.last)
    assert (reader.usage().prompt_tokens, reader.failed) == (PROMPT_TOKENS, False)
    assert (
        read(chat.path, "application/json", long[:-2], b',"eval_count":1}').usage().generated_tokens is None
    )


def test_fields_are_matched_as_go_matches_them():
    body = b'{"Model":"m","prompt":"\xff","Options":{"num_ctx":512.0}}'
    asked = read_request(INFERENCE["/api/generate"], body)
    assert (asked.model, asked.num_ctx) == ("m", 512)
    assert read_request(INFERENCE["/v1/completions"], body).num_ctx is None


def test_asking_for_usage_keeps_the_clients_bytes():
    body = b'{"stream": true, "seed": 1e400, "prompt": "}"}\n'
    assert asking_for_usage(body).startswith(body[:-2])
    assert json.loads(asking_for_usage(body))["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize(
    ("user_agent", "name"),
    [
        ("ollama/0.24.0 (amd64 linux) Go/go1.26", "ollama-cli"),
        ("ollama-python/0.6.1 (x86_64 linux) Python/3.11.7", "ollama-python"),
        ("ollama-js/0.6.0 (x64 linux Node.js/v22.1.0)", "ollama-js"),
        ("AsyncOpenAI/Python 2.1.0", "openai-python"),
        ("Python/3.11 aiohttp/3.12.15", "aiohttp"),
        ("HomeAssistant/2026.1.0 httpx/0.28.1 Python/3.13", "home-assistant"),
        ('alice"}\n', "other"),
        ("", "other"),
    ],
)
def test_product(user_agent, name):
    assert product(user_agent) == name
