"""The HTTP server: one thread, on which routes run too, so they must not wait for anything.

docs/security.md has its limits, and why no ready-made server keeps them.
"""

import asyncio
import contextlib
import logging
import resource
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

import h11

from ollama_exporter.web.address import listen
from ollama_exporter.web.config import WebConfig, WebConfigFile
from ollama_exporter.web.connection import Connection, when_ready
from ollama_exporter.web.messages import HttpRequest, Response, refusal

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
REQUEST_SECONDS = 30.0  # from a request's first byte to its answer's last
IDLE_SECONDS = 300.0  # between requests
_LINGER_SECONDS = 2.0
_GRACE_SECONDS = 0.1  # a full server lets new clients queue before it drops a connection this fresh
_SOCKET_BUFFER_BYTES = 64 * 1024  # the kernel would grow each to megabytes for a client that never reads
_LOG_INTERVAL_SECONDS = 60.0


class WebServer:
    def __init__(
        self,
        addresses: Sequence[tuple[str, int]],
        routes: Mapping[str, Callable[[HttpRequest], Response]],
        config_file: Path | None = None,
    ) -> None:
        self._routes = routes
        self._config = WebConfigFile(config_file).current if config_file else WebConfig
        with contextlib.ExitStack() as ports:
            self._listeners = [ports.enter_context(listen(address)) for address in addresses]
            self._ports = ports.pop_all()
        for listener in self._listeners:  # accepted sockets inherit the options
            listener.setblocking(False)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
        self.addresses: list[tuple[str, int]] = [listener.getsockname()[:2] for listener in self._listeners]
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self._quiet_until: dict[str, float] = {}
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="web", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Drop every connection and free the ports."""
        self._closing.cancel()
        if self._thread.is_alive():
            self._thread.join(timeout=1)
        self._ports.close()

    async def _serve(self) -> None:
        accepting = [asyncio.create_task(self._accept(listener)) for listener in self._listeners]
        await asyncio.wait([*accepting, asyncio.wrap_future(self._closing)], return_when="FIRST_COMPLETED")

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                client, address = await when_ready(listener, listener.accept)
                await self._make_room()
                connection = Connection(client, address[0])
                self._connections[connection] = asyncio.create_task(self._attend(connection))
            except (OSError, MemoryError) as error:  # out of descriptors or memory, which may pass
                self._complain("cannot accept a connection: %r", error)
                await asyncio.sleep(_GRACE_SECONDS)

    async def _make_room(self) -> None:
        """When full, drop the stalest connection of the address that holds the most."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = min(MAX_CONNECTIONS, descriptors // 2)  # the sources need some too
        while len(self._connections) >= limit:
            held = Counter(connection.peer for connection in self._connections)
            stalest = min(self._connections, key=lambda c: (-held[c.peer], c.last_used))
            if (grace := stalest.last_used + _GRACE_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(grace)
                continue
            self._complain("%d connections are open, most from %s; dropping the stalest", limit, stalest.peer)
            self._connections.pop(stalest).cancel()

    async def _attend(self, connection: Connection) -> None:
        try:
            await self._converse(connection)
        except ssl.SSLError as error:
            if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
                self._complain("TLS with %s failed: %s", connection.peer, error.reason)
        except OSError:  # it hung up, or ran out of time
            pass
        except Exception as error:
            self._complain("dropped a connection from %s: %r", connection.peer, error)
        finally:
            self._connections.pop(connection, None)
            connection.socket.close()

    async def _converse(self, connection: Connection) -> None:
        config = self._config()
        async with asyncio.timeout(REQUEST_SECONDS):
            if config.tls and not config.allows(await connection.start_tls(config.tls)):
                self._complain("refused %s: its certificate has none of client_allowed_sans", connection.peer)
                return
            await connection.await_request()
        while True:
            async with asyncio.timeout(REQUEST_SECONDS):
                if not await self._exchange(connection, config.tls):
                    break
            async with asyncio.timeout(IDLE_SECONDS):
                await connection.await_request()
        async with asyncio.timeout(_LINGER_SECONDS):
            await connection.linger()

    async def _exchange(self, connection: Connection, tls: ssl.SSLContext | None) -> bool:
        """Answer one request, and say whether the connection may carry another."""
        try:
            request = await connection.read_request()
        except h11.RemoteProtocolError as error:
            response = refusal(HTTPStatus(error.error_status_hint), *self._config().headers)
            return await connection.respond(response)
        config = self._config()
        authorization = request.headers.get("authorization", "")
        if config.passwords and not await config.passwords.check(authorization, connection.peer):
            response = refusal(HTTPStatus.UNAUTHORIZED, ("WWW-Authenticate", 'Basic realm="ollama-exporter"'))
        else:
            response = self._route(request)
        return await connection.respond(
            replace(response, headers=response.headers + config.headers),
            with_body=request.method != "HEAD",
            keep_alive=tls is config.tls,  # new TLS settings may no longer admit this client
        )

    def _route(self, request: HttpRequest) -> Response:
        route = self._routes.get(request.path)
        if route is None:
            return refusal(HTTPStatus.NOT_FOUND)
        if request.method not in ("GET", "HEAD"):
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED, ("Allow", "GET, HEAD"))
        try:
            return route(request)
        except Exception as error:
            log.error("cannot serve %s: %r", request.path, error, exc_info=log.isEnabledFor(logging.DEBUG))
            return refusal(HTTPStatus.INTERNAL_SERVER_ERROR)

    def _complain(self, message: str, *arguments: object) -> None:
        """Warn of what clients can cause at will, once a minute for each kind."""
        now = time.monotonic()
        if now >= self._quiet_until.get(message, 0.0):
            self._quiet_until[message] = now + _LOG_INTERVAL_SECONDS
            log.warning(message, *arguments)
