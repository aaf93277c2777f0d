"""Follows one exchange from its request to its end, and reports it to the tracker."""

import time

from ollama_exporter.proxy.faults import harmless
from ollama_exporter.proxy.history import HistoryCheck, InFlight
from ollama_exporter.proxy.request import Asked, asking_for_usage, read_request
from ollama_exporter.proxy.routes import INFERENCE
from ollama_exporter.proxy.usage import Reader, StreamReader, reader_for
from ollama_exporter.records import routes
from ollama_exporter.records.snapshot import Usage
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyClient, ProxyLabels

# As in Ollama's own access log: the client left before any reply.
_CLIENT_LEFT = 499
# Ollama's own refusal, which is in no log. A runner's is worded otherwise, and counted from the log.
_TOO_LONG = b"the prompt is longer than the context length"


class Account:
    """The relay calls these methods in order, and may skip to `close` at any point. None of them raises."""

    def __init__(
        self, tracker: Tracker, history: HistoryCheck, method: str, path: str, client: ProxyClient
    ) -> None:
        self._tracker = tracker
        self._history = history
        self._path = path
        self._client = client
        self._too_long = False
        self._route = INFERENCE.get(path) if method == "POST" else None
        self._began = time.perf_counter()
        self._asked = Asked()
        self._status = _CLIENT_LEFT
        self._first_token: float | None = None
        self._labels: ProxyLabels | None = None
        self._request: InFlight | None = None
        self._reader: Reader | None = None
        self.examines = self._route is not None
        self.hides_usage = False

    @harmless
    def start(self, body: bytes | None) -> bytes | None:
        """`body` is None when it was not read whole. Returns a body to send in its place, if any."""
        if self._route and body:
            self._asked = read_request(self._route, body)
        if self._route:
            self._request = self._history.arrive(self._path, self._asked, self._client)
        self._labels = self._tracker.proxy_started(self._asked.model, routes.label(self._path))
        if body and self._asked.omits_usage:
            body, self.hides_usage = asking_for_usage(body), True
            return body
        return None

    @harmless
    def answered(self, status: int, content_type: str) -> None:
        self._status = status
        if self._route and status == 200:
            self._reader = reader_for(self._route, content_type)

    @harmless
    def received(self, chunk: bytes) -> None:
        if self._reader is None:
            self._too_long |= self._status == 400 and _TOO_LONG in chunk
            return
        if self._first_token is None and isinstance(self._reader, StreamReader):
            self._first_token = time.perf_counter() - self._began
            if self._request:
                self._history.streams(self._request)
        self._reader.feed(chunk)

    @harmless
    def ended(self) -> None:
        """Ollama's reply is over, whole or broken off. Not called when it is the client that leaves."""
        if self._reader:
            self._reader.end()

    def close(self) -> None:
        usage = (harmless(self._reader.usage)() if self._reader else None) or Usage()
        self._report(usage)
        if self._request:
            harmless(self._history.leave)(self._request, self._status == 200, usage.prompt_tokens)

    @harmless
    def _report(self, usage: Usage) -> None:
        asked, reader = self._asked, self._reader
        exchange = ProxiedRequest(
            model=asked.model or (reader.model if reader else None),
            status=self._status,
            served=reader is not None or self._too_long,
            usage=usage,
            first_token_seconds=self._first_token,
            stream_failed=isinstance(reader, StreamReader) and reader.failed,
            fills_context=bool(asked.model) and not asked.batched,
            num_ctx=asked.num_ctx,
            client=self._client,
            too_long=self._too_long,
            seconds=time.perf_counter() - self._began,
        )
        labels = self._labels or self._tracker.proxy_started(None, routes.label(self._path))
        self._tracker.proxy_finished(labels, exchange)
