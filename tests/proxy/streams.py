"""Each streaming route's chunks, in the shapes that Ollama 0.24 sends."""

from dataclasses import dataclass

from tests.proxy.scripted import MODEL, NDJSON, SSE, encoded

PROMPT_TOKENS, GENERATED_TOKENS = 11, 3


def _line(**fields):
    return encoded({"model": MODEL, "created_at": "2026-01-02T03:04:05.123456789Z"} | fields) + b"\n"


def _data(**fields):
    head = {"id": "cmpl-1", "created": 1767323045, "model": MODEL, "system_fingerprint": "fp_ollama"}
    return b"data: " + encoded(head | fields) + b"\n\n"


def _event(kind, **fields):
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encoded({"type": kind} | fields))


@dataclass
class Stream:
    path: str
    content_type: str
    token: object  # text to the chunk that Ollama sends
    last: bytes
    shown_token: object = None  # what the client sees, where that differs
    shown_last: bytes = None

    def __post_init__(self):
        self.shown_token = self.shown_token or self.token
        self.shown_last = self.shown_last or self.last


_DONE = _line(
    done=True,
    load_duration=500_000_000,
    prompt_eval_count=PROMPT_TOKENS,
    prompt_eval_duration=250_000_000,
    eval_count=GENERATED_TOKENS,
    eval_duration=2_000_000_000,
)
_ZERO = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_USAGE = _data(
    choices=[], usage=_ZERO | {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": GENERATED_TOKENS}
)
_END = b"data: [DONE]\n\n"
_COUNTS = {"input_tokens": PROMPT_TOKENS, "output_tokens": GENERATED_TOKENS}

STREAMS = [
    Stream(
        "/api/chat", NDJSON, lambda t: _line(message={"role": "assistant", "content": t}, done=False), _DONE
    ),
    Stream("/api/generate", NDJSON, lambda t: _line(response=t, done=False), _DONE),
    Stream(
        "/v1/chat/completions",
        SSE,
        lambda t: _data(choices=[{"index": 0, "delta": {"content": t}, "finish_reason": None}]),
        _USAGE + _END,
        shown_last=_END,
    ),
    Stream(
        "/v1/completions",
        SSE,
        lambda t: _data(choices=[{"text": t, "index": 0}], usage=_ZERO),
        _USAGE + _END,
        shown_token=lambda t: _data(choices=[{"text": t, "index": 0}]),
        shown_last=_END,
    ),
    Stream(
        "/v1/responses",
        SSE,
        lambda t: _event("response.output_text.delta", delta=t, item_id="msg_1", output_index=0),
        _event("response.completed", response={"error": None, "model": MODEL, "usage": _COUNTS}),
    ),
    Stream(
        "/v1/messages",
        SSE,
        lambda t: _event("content_block_delta", index=0, delta={"type": "text_delta", "text": t}),
        _event("message_delta", usage=_COUNTS) + _event("message_stop"),
    ),
]
