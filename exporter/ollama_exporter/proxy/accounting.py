"""Follows one exchange from its request to its end, and reports it to the tracker."""

import re
import time

from multidict import CIMultiDict

from ollama_exporter.proxy.faults import harmless
from ollama_exporter.proxy.history import Check, HistoryChecks
from ollama_exporter.proxy.request import Asked, asking_for_usage, read_request
from ollama_exporter.proxy.routes import INFERENCE
from ollama_exporter.proxy.usage import Reader, StreamReader, reader_for
from ollama_exporter.records import routes
from ollama_exporter.records.snapshot import Usage
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyClient, ProxyLabels, Refuser

# As in Ollama's own access log: the client left before any reply.
_CLIENT_LEFT = 499
# Every route's dialect wraps the same sentences. Ollama's own refusal is in no log.
_OLLAMA_REFUSED = b"the prompt is longer than the context length"
_RUNNER_REFUSED = re.compile(
    rb"exceeds the (?:available |model's maximum )?context (?:length|size)|larger than the max context size"
)
_ERROR_BYTES = 4096


class Account:
    """The relay calls these methods in order, and may skip to `close` at any point. None of them raises."""

    def __init__(
        self, tracker: Tracker, history: HistoryChecks, method: str, path: str, client: ProxyClient
    ) -> None:
        self._tracker = tracker
        self._history = history
        self._path = path
        self._client = client
        self._error = b""
        self._route = INFERENCE.get(path) if method == "POST" else None
        self._began = self._sent = time.perf_counter()
        self._asked = Asked()
        self._status = _CLIENT_LEFT
        self._first_token: float | None = None
        self._labels: ProxyLabels | None = None
        self._check: Check | None = None
        self._reader: Reader | None = None
        self.examines = self._route is not None
        self.hides_usage = False

    @harmless
    def start(self, body: bytes | None, headers: CIMultiDict[str]) -> bytes | None:
        """`body` is None when it was not read whole. Returns a body to send in its place, if any."""
        if self._route and body:
            self._asked = read_request(self._route, body)
        self._labels = self._tracker.proxy_started(self._asked.model, routes.label(self._path), self._client)
        self._check = harmless(self._history.begin)(self._path, self._asked, self._client, headers)
        if body and self._asked.omits_usage:
            body, self.hides_usage = asking_for_usage(body), True
            return body
        return None

    async def head_start(self) -> None:
        if self._check:
            await self._check.head_start()
        self._sent = time.perf_counter()

    @harmless
    def answered(self, status: int, content_type: str) -> None:
        self._stop_check()
        self._status = status
        if self._route and status == 200:
            self._reader = reader_for(self._route, content_type)

    @harmless
    def received(self, chunk: bytes) -> None:
        if self._reader is None:
            if self._route and self._status >= 400 and len(self._error) < _ERROR_BYTES:
                self._error += chunk[:_ERROR_BYTES]
            return
        if self._first_token is None and isinstance(self._reader, StreamReader):
            self._first_token = time.perf_counter() - self._began
        self._reader.feed(chunk)

    @harmless
    def ended(self) -> None:
        """Ollama's reply is over, whole or broken off. Not called when it is the client that leaves."""
        if self._reader:
            self._reader.end()

    def close(self) -> None:
        self._stop_check()
        usage = (harmless(self._reader.usage)() if self._reader else None) or Usage()
        self._report(usage)
        if self._check and usage.prompt_tokens:
            harmless(self._history.overflow.learn)(self._check.chat, usage.prompt_tokens)

    def _stop_check(self) -> None:
        """From here on the chat may have let go of its runner, and a render could bring that back."""
        if self._check:
            self._check.stop()

    def _refuser(self) -> Refuser | None:
        if _OLLAMA_REFUSED in self._error:
            return Refuser.OLLAMA
        return Refuser.RUNNER if _RUNNER_REFUSED.search(self._error) else None

    @harmless
    def _report(self, usage: Usage) -> None:
        asked, reader, refuser = self._asked, self._reader, self._refuser()
        exchange = ProxiedRequest(
            model=asked.model or (reader.model if reader else None),
            status=self._status,
            served=bool(self._route and self._status == 200) or refuser is not None,
            usage=usage,
            first_token_seconds=self._first_token,
            stream_failed=isinstance(reader, StreamReader) and reader.failed,
            fills_context=bool(asked.model) and not asked.batched,
            num_ctx=asked.num_ctx,
            client=self._client,
            refused_by=refuser,
            dropped_history=self._check.dropped if self._check else None,
            seconds=time.perf_counter() - self._sent,
        )
        labels = self._labels or self._tracker.proxy_started(None, routes.label(self._path), self._client)
        self._tracker.proxy_finished(labels, exchange)
