"""Passes one request to Ollama and its reply back, each chunk as it comes."""

import json
import os
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ollama_exporter.proxy import headers
from ollama_exporter.proxy.accounting import Account
from ollama_exporter.proxy.clients import client_of
from ollama_exporter.proxy.faults import complain
from ollama_exporter.proxy.routes import EXAMINED_BYTES
from ollama_exporter.proxy.usage import UsageFilter
from ollama_exporter.tracker.proxied import ProxyClient

# Bodies held for examination, over all running requests. Past it they are passed on unexamined.
HELD_BYTES = 4 * EXAMINED_BYTES

# asyncio allocates 256 KiB for each read. malloc maps that much afresh, at three system calls a chunk.
_READ_BYTES = 64 << 10
_INVENTED_HEADERS = ("Server", "Content-Type", "Content-Length")


class _Reply(web.StreamResponse):
    def __init__(self, request: web.Request, upstream: aiohttp.ClientResponse, filtered: bool) -> None:
        super().__init__(
            status=upstream.status, reason=upstream.reason, headers=headers.end_to_end(upstream.headers)
        )
        if filtered:
            # Ollama gives a length to a stream that it writes in one go, and ours will be shorter.
            self.headers.popall("Content-Length", None)
        if request.version < aiohttp.HttpVersion11 and "Content-Length" not in self.headers:
            # Only closing can end such a body, and aiohttp would honour a keep-alive.
            self.force_close()
        self.absent = [name for name in _INVENTED_HEADERS if name not in self.headers]
        if upstream.method == "HEAD" or upstream.status in (204, 304):
            # Without a length, aiohttp 3.8 would send an empty chunked body.
            self.headers.setdefault("Content-Length", "0")


async def drop_invented_headers(request: web.Request, response: web.StreamResponse) -> None:
    """aiohttp fills in headers that Ollama did not send."""
    for name in response.absent if isinstance(response, _Reply) else ("Server",):
        response.headers.popall(name, None)


class Relay:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        account: Callable[[str, str, ProxyClient], Account],
        limit: int,
    ) -> None:
        self._session = session
        self._url = url.rstrip("/")
        self._account = account
        self._limit = limit
        self._held = self._running = 0
        upstream = URL(self._url)
        self._prefixed = upstream.path != "/"
        self._virtual_host = not headers.is_local(upstream.raw_authority)

    async def __call__(self, request: web.Request) -> web.StreamResponse:
        if self._prefixed and ".." in request.path.split("/"):
            return _error(request, 400, "the path must not contain '..'")
        account = self._account(request.method, request.path, client_of(request.headers, request.remote))
        sent = headers.for_upstream(request.headers, request.remote, virtual_host=self._virtual_host)
        held = 0
        self._running += 1
        try:
            if self._running > self._limit:
                return self._refuse(request, account)
            start: list[bytes] = []
            if account.examines and (request.content_length or 0) <= EXAMINED_BYTES:
                while held <= EXAMINED_BYTES and self._held < HELD_BYTES:
                    if not (chunk := await request.content.readany()):
                        break
                    start.append(chunk)
                    held += len(chunk)
                    self._held += len(chunk)
            whole = b"".join(start) if held <= EXAMINED_BYTES and request.content.at_eof() else None
            body = account.start(whole, sent) or whole
            if body is None:
                return await self._forward(request, sent, _resumed(start, request.content), account)
            start.clear()
            await account.head_start()
            return await self._forward(request, sent, body, account)
        finally:
            self._running -= 1
            self._held -= held
            account.close()

    def _refuse(self, request: web.Request, account: Account) -> web.Response:
        complain("the proxy holds its limit of %d requests, and answers further ones with 503", self._limit)
        account.answered(503, "")
        message = (
            f"ollama-exporter's proxy already holds its limit of {self._limit} requests. Try again later."
        )
        refusal = _error(request, 503, message)
        refusal.headers["Retry-After"] = "1"
        refusal.force_close()
        return refusal

    async def _forward(
        self,
        request: web.Request,
        sent: CIMultiDict[str],
        body: bytes | AsyncIterator[bytes],
        account: Account,
    ) -> web.StreamResponse:
        if body and isinstance(body, bytes):
            sent["Content-Length"] = str(len(body))
        try:
            upstream = await self._session.request(
                request.method,
                URL(self._url + request.rel_url.raw_path_qs, encoded=True),
                headers=sent,
                data=body or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            account.answered(502, "")
            return _error(request, 502, f"ollama-exporter's proxy got no reply from Ollama: {_why(error)}")
        # Leaving this block early closes the connection, which is how Ollama learns to stop.
        async with upstream:
            account.answered(upstream.status, upstream.content_type)
            hidden = UsageFilter() if account.hides_usage and _has_plain_events(upstream) else None
            reply = _Reply(request, upstream, filtered=hidden is not None)
            if upstream.connection and upstream.connection.transport:
                upstream.connection.transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
            try:
                await reply.prepare(request)
                await _copy(upstream, reply, account, hidden)
            except (aiohttp.ClientError, OSError):
                # A reply that broke off must not reach the client with a clean end.
                if request.transport and not request.transport.is_closing():
                    account.ended()
                    request.transport.close()
            return reply


def _has_plain_events(upstream: aiohttp.ClientResponse) -> bool:
    """A gateway may compress them, and the filter would then wait for an end that it cannot see."""
    encoding = upstream.headers.get("Content-Encoding", "identity")
    return upstream.content_type == "text/event-stream" and encoding == "identity"


async def _copy(
    upstream: aiohttp.ClientResponse, reply: web.StreamResponse, account: Account, hidden: UsageFilter | None
) -> None:
    while chunk := await upstream.content.readany():
        if shown := hidden.feed(chunk) if hidden else chunk:
            await reply.write(shown)
        account.received(chunk)
    account.ended()
    await reply.write_eof(hidden.end() if hidden else b"")


async def _resumed(start: list[bytes], rest: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    while start:
        yield start.pop(0)
    while chunk := await rest.readany():
        yield chunk


def _why(error: Exception) -> str:
    """Without Ollama's address, which is not the client's business."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed. Check its certificate and --ollama.url."
    cause = "it closed the connection"
    if isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "it cannot be reached"
    return f"{cause}. Check that Ollama is running at the exporter's --ollama.url."


def _error(request: web.Request, status: int, message: str) -> web.Response:
    """In the shape that the route's clients know how to show."""
    document: dict[str, object] = {"error": message}
    if request.path.startswith("/v1/"):
        document = {"type": "error", "error": {"type": "api_error", "message": message}}
    return web.Response(status=status, text=json.dumps(document), content_type="application/json")
