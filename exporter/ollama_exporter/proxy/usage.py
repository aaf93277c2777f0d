"""Reads token counts and timings from a successful reply as it passes, in chunks cut anywhere."""

import json
import re

from ollama_exporter.proxy.request import Json, as_count, as_object
from ollama_exporter.proxy.routes import EXAMINED_BYTES, NATIVE, Dialect, Route
from ollama_exporter.records.snapshot import Usage

STREAM_TYPES = ("application/x-ndjson", "text/event-stream")

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_TAIL_BYTES = 512
_NUMBER_FIELD = re.compile(rb'"(\w+)": ?(\d{1,18})\b')
_EVENT_END = b"\n\n"
# What Ollama adds to each chunk of /v1/completions once usage is asked for.
_ZERO_USAGE = re.compile(rb',"usage":\{"prompt_tokens":0,(?:[^{}]|\{[^{}]*\})*\}(?=\}$)')


class Reader:
    """A reply that is one JSON document."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._pending = bytearray()
        self._numbers: dict[str, int] = {}
        self.model: str | None = None
        self.complete = False
        self.failed = False

    def feed(self, chunk: bytes) -> None:
        if len(self._pending) <= EXAMINED_BYTES:
            self._pending += chunk

    def end(self) -> None:
        if len(self._pending) <= EXAMINED_BYTES:
            self._read(self._pending)
        self._pending.clear()

    def usage(self) -> Usage:
        def seconds(key: str) -> float | None:
            nanoseconds = self._numbers.get(key)
            return None if nanoseconds is None else nanoseconds / 1e9

        return Usage(
            prompt_tokens=self._numbers.get(self._dialect.prompt_key),
            generated_tokens=self._numbers.get(self._dialect.generated_key),
            load_seconds=seconds("load_duration"),
            prefill_seconds=seconds("prompt_eval_duration"),
            generation_seconds=seconds("eval_duration"),
        )

    def _read(self, record: bytes | bytearray) -> None:
        document = _parse(record)
        self.failed |= bool(document.get("error"))
        self.complete |= document.get("done") is True or document.get("type") in _LAST_EVENTS
        # /v1/responses nests its result. So does the opening event of /v1/messages, but that one's
        # usage is a guess.
        result = as_object(document.get("response")) or document
        model = result.get("model") or as_object(document.get("message")).get("model")
        if isinstance(model, str) and model:
            self.model = model
        numbers = result if self._dialect is NATIVE else as_object(result.get("usage"))
        counts = {key: count for key, value in numbers.items() if (count := as_count(value))}
        self._numbers = counts or self._numbers


class EmbeddingsReader(Reader):
    """Parsing megabytes of vectors would stall every other stream, and the usage comes after them."""

    def feed(self, chunk: bytes) -> None:
        self._pending = (self._pending + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def end(self) -> None:
        self._numbers = {key.decode(): int(value) for key, value in _NUMBER_FIELD.findall(self._pending)}


class StreamReader(Reader):
    """NDJSON or server-sent events: in both, a line holds one JSON document."""

    def feed(self, chunk: bytes) -> None:
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            if self._pending:
                lines = bytes(self._pending) + lines
                self._pending.clear()
            self._read_lines(lines)
        if rest:
            super().feed(rest)

    def end(self) -> None:
        self.feed(b"\n")
        # On /v1, a runner that dies shows only as a stream without its last line.
        self.failed |= not self.complete

    def _read_lines(self, lines: bytes) -> None:
        if self._dialect.telling.search(lines):
            for line in filter(self._dialect.telling.search, lines.split(b"\n")):
                if line.rstrip() == b"data: [DONE]":
                    self.complete = True
                elif len(line) <= EXAMINED_BYTES:
                    self._read(line)


def reader_for(route: Route, content_type: str) -> Reader | None:
    if not route.dialect:
        return None
    if content_type in STREAM_TYPES:
        return StreamReader(route.dialect)
    return EmbeddingsReader(route.dialect) if route.embeds else Reader(route.dialect)


class UsageFilter:
    """Takes out of an OpenAI stream the usage that we asked for and the client did not."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._pending + chunk
        # A gateway may have changed the line ends, so that no event ever ends for us.
        if len(data) > EXAMINED_BYTES or b"\r" in chunk:
            self._pending = b""
            return data
        events, end, self._pending = data.rpartition(_EVENT_END)
        if b'"usage"' not in events:
            return events + end
        return b"".join(map(_without_usage, events.split(_EVENT_END)))

    def end(self) -> bytes:
        rest, self._pending = self._pending, b""
        return rest


def _without_usage(event: bytes) -> bytes:
    if b'"choices":[{' not in event:
        document = _parse(event)
        if document.get("usage") and not document.get("choices"):
            return b""
    return _ZERO_USAGE.sub(b"", event) + _EVENT_END


def _parse(record: bytes | bytearray) -> Json:
    try:
        return as_object(json.loads(record.removeprefix(b"data:").decode(errors="replace")))
    except (ValueError, RecursionError):
        return {}
