"""The proxy's thread, listener and shutdown."""

import asyncio
import concurrent.futures
import functools
import ipaddress
import logging
import socket
import threading
import time
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from ollama_exporter.proxy.accounting import Account
from ollama_exporter.proxy.connections import CHECK_CONNECTIONS, Connection, accept, claim_descriptors
from ollama_exporter.proxy.history import HistoryChecks
from ollama_exporter.proxy.relay import Relay, drop_invented_headers
from ollama_exporter.records.errors import UserError
from ollama_exporter.sources.endpoint import Endpoint
from ollama_exporter.tracker import Tracker

# Well inside systemd's default TimeoutStopSec of 90 s.
DRAIN_SECONDS = 30.0

_CONNECT_SECONDS = 10.0
# Longer than any client's pool keeps an idle connection, so that the client is the one to close it.
_IDLE_SECONDS = 3630.0
_HEADER_BYTES = 64 << 10

log = logging.getLogger(__name__)
# aiohttp's own reports of a bad request quote it, and it may hold a prompt.
_SILENT = logging.Logger("aiohttp.server", logging.CRITICAL + 1)


def _is_listener(upstream: Endpoint, sock: socket.socket) -> bool:
    host, port = sock.getsockname()[:2]
    if upstream.port != port or not upstream.is_local():
        return False
    found = socket.getaddrinfo(urlsplit(upstream.url).hostname, port)
    return ipaddress.ip_address(host).is_unspecified or any(entry[4][0] == host for entry in found)


class Proxy:
    def __init__(
        self, sock: socket.socket, upstream: Endpoint, tracker: Tracker, drain_seconds: float = DRAIN_SECONDS
    ) -> None:
        if _is_listener(upstream, sock):
            raise UserError(
                f"the proxy would pass requests to itself at {upstream.url}; "
                "set --ollama.url to where Ollama listens, and --proxy.listen-address to another port"
            )
        tracker.enable_proxy()
        self._limit = claim_descriptors()
        self._sock = sock
        self._upstream = upstream
        self._tracker = tracker
        self._drain_seconds = drain_seconds
        self._closing = asyncio.Event()
        self._started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._run, name="proxy", daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._started.result()

    def close(self) -> None:
        """Stop listening, and give running requests `drain_seconds` to finish."""
        if self._thread.is_alive():
            self._started.result().call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        try:
            asyncio.run(self._serve())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    def _session(self, connections: int) -> aiohttp.ClientSession:
        """Adds nothing to a request, remembers nothing of a reply, and never gives up on a slow one."""
        tls = self._upstream.ssl_context()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections, ssl=tls)
            if tls
            else aiohttp.TCPConnector(limit=connections),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        async with self._session(self._limit) as session, self._session(CHECK_CONNECTIONS) as checks:
            history = HistoryChecks(checks, self._upstream, self._tracker)
            account = functools.partial(Account, self._tracker, history)
            runner = self._runner(Relay(session, self._upstream.url, account, self._limit))
            await runner.setup()
            manager = runner.server
            assert manager
            connection = functools.partial(
                Connection,
                manager,
                loop=loop,
                logger=_SILENT,
                access_log=None,  # type: ignore[arg-type]
                auto_decompress=False,
                keepalive_timeout=_IDLE_SECONDS,
                max_line_size=_HEADER_BYTES,
                max_field_size=_HEADER_BYTES,
            )
            with self._sock:
                accepting = asyncio.create_task(accept(self._sock, manager, self._limit, connection))
                self._started.set_result(loop)
                await self._closing.wait()
                accepting.cancel()
                await asyncio.wait([accepting])
            await self._drain(manager)

    def _runner(self, relay: Relay) -> web.AppRunner:
        async def handle(request: web.Request) -> web.StreamResponse:
            connection, task = request.protocol, asyncio.current_task()
            assert isinstance(connection, Connection) and task
            connection.task = task
            try:
                return await relay(request)
            finally:
                connection.task, connection.last_used = None, time.monotonic()

        app = web.Application()
        app.router.add_route("*", r"/{path:[\s\S]*}", handle)
        app.on_response_prepare.append(drop_invented_headers)
        return web.AppRunner(app)

    async def _drain(self, manager: web.Server) -> None:
        deadline = asyncio.get_running_loop().time() + self._drain_seconds
        if running := sum(1 for each in manager.connections if getattr(each, "task", None)):
            log.info("waiting up to %.0f s for %d proxied requests to finish", self._drain_seconds, running)
        # A closed connection stays listed until it has sent what it had buffered.
        while manager.connections:
            late = asyncio.get_running_loop().time() > deadline
            for connection in manager.connections:
                if late and connection.transport:
                    connection.transport.abort()
                elif not getattr(connection, "task", None):
                    connection.force_close()
            await asyncio.sleep(0.01)
            if late:
                break
