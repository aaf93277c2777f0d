"""The HTTP server: one thread that waits on every socket.

With http.server's thread for each connection, idle clients either use up the memory or, once threads are
capped, lock Prometheus out. Here a connection costs a few kilobytes and the stalest gives way to a new one.
Routes run on the server's thread, so they must not wait for anything.
"""

import contextlib
import logging
import math
import resource
import selectors
import socket
import ssl
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path

from ollama_exporter.web.address import listen, parse_listen_address
from ollama_exporter.web.config import WebConfig, WebConfigFile
from ollama_exporter.web.connection import Connection, Steps
from ollama_exporter.web.messages import Request, Response, parse_request, refusal, response_head

__all__ = ["Request", "Response", "WebServer", "listen", "parse_listen_address"]

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
REQUEST_SECONDS = 30.0  # from a request's first byte to its answer's last
IDLE_SECONDS = 300.0  # between requests
_LINGER_SECONDS = 2.0
_GRACE_SECONDS = 0.1  # a full server lets new clients queue before it drops a connection this fresh
_SOCKET_BUFFER_BYTES = 64 * 1024  # the kernel would grow each to megabytes for a client that never reads
_LOG_INTERVAL_SECONDS = 60.0
_NO_CONFIG = WebConfig()


class WebServer:
    def __init__(
        self,
        addresses: Sequence[tuple[str, int]],
        routes: Mapping[str, Callable[[Request], Response]],
        config_file: Path | None = None,
    ) -> None:
        self._routes = routes
        self._config = WebConfigFile(config_file).current if config_file else lambda: _NO_CONFIG
        with contextlib.ExitStack() as resources:
            self._listeners = [resources.enter_context(listen(address)) for address in addresses]
            self._selector = resources.enter_context(selectors.DefaultSelector())
            self._wakeups, self._waker = map(resources.enter_context, socket.socketpair())
            self._resources = resources.pop_all()
        for listener in self._listeners:  # accepted sockets inherit the options
            listener.setblocking(False)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
        self._waker.setblocking(False)
        self._selector.register(self._wakeups, selectors.EVENT_READ)
        self.addresses: list[tuple[str, int]] = [listener.getsockname()[:2] for listener in self._listeners]
        self._conversations: dict[Connection, Steps[None]] = {}
        self._woken: deque[Connection] = deque()
        self._next_expiry = math.inf
        self._accept_again_at = 0.0
        self._quiet_until: dict[str, float] = {}
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="web", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Free the ports and drop every connection, without waiting for any."""
        self._closed = True
        if self._thread.ident is None:
            self._resources.close()
            return
        for listener in self._listeners:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        self._wake()

    def _serve(self) -> None:
        with self._resources:
            while not self._closed:
                try:
                    self._turn()
                except (OSError, MemoryError) as error:  # out of descriptors or memory, which may pass
                    self._complain("cannot accept a connection: %r", error)
                    time.sleep(_GRACE_SECONDS)
            for connection in list(self._conversations):
                self._drop(connection)

    def _turn(self) -> None:
        now = time.monotonic()
        if now >= self._next_expiry:
            for connection in [c for c in self._conversations if c.deadline <= now]:
                self._drop(connection)
            self._next_expiry = min((c.deadline for c in self._conversations), default=math.inf)
        if now >= self._accept_again_at:
            self._accept_again_at = math.inf
            for listener in self._listeners:
                self._selector.register(listener, selectors.EVENT_READ, listener)
        timeout = min(self._next_expiry, self._accept_again_at) - now
        for key, _ in self._selector.select(None if timeout == math.inf else timeout):
            if isinstance(key.data, Connection):
                self._advance(key.data)
            elif key.data is None:
                self._wakeups.recv(4096)
                while self._woken:
                    self._advance(self._woken.popleft())
            elif self._accept_again_at == math.inf and not self._closed and self._make_room():
                self._accept(key.data)

    def _make_room(self) -> bool:
        """When full, drop the stalest connection of the address that holds the most."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = min(MAX_CONNECTIONS, descriptors // 2)  # the sources need some too
        if len(self._conversations) < limit:
            return True
        held = Counter(connection.peer for connection in self._conversations)
        stalest = min(self._conversations, key=lambda c: (-held[c.peer], c.last_used))
        if time.monotonic() < stalest.last_used + _GRACE_SECONDS:
            self._accept_again_at = stalest.last_used + _GRACE_SECONDS
            for listener in self._listeners:
                self._selector.unregister(listener)
            return False
        self._complain("%d connections are open, most from %s; dropping the stalest", limit, stalest.peer)
        self._drop(stalest)
        return True

    def _accept(self, listener: socket.socket) -> None:
        config = self._config()
        try:
            client, address = listener.accept()
            connection = Connection(client, address[0], config.tls)
        except (BlockingIOError, ConnectionError, ssl.SSLError):  # the client has already gone
            return
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        self._conversations[connection] = self._converse(connection, config)
        self._advance(connection)

    def _advance(self, connection: Connection) -> None:
        """Run a conversation until it has to wait."""
        if connection not in self._conversations:
            return
        try:
            self._selector.modify(connection.socket, next(self._conversations[connection]), connection)
            return
        except ssl.SSLError as error:
            if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
                self._complain("TLS with %s failed: %s", connection.peer, error.reason)
        except (StopIteration, OSError):
            pass
        except Exception as error:  # one connection must not end the thread that serves them all
            self._complain("dropped a connection from %s: %r", connection.peer, error)
        self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        self._conversations.pop(connection).close()
        self._selector.unregister(connection.socket)
        connection.socket.close()

    def _allow(self, connection: Connection, seconds: float) -> None:
        connection.deadline = time.monotonic() + seconds
        self._next_expiry = min(self._next_expiry, connection.deadline)

    def _converse(self, connection: Connection, config: WebConfig) -> Steps[None]:
        self._allow(connection, REQUEST_SECONDS)
        yield from connection.handshake()
        client = connection.socket
        if (
            config.allowed_sans
            and isinstance(client, ssl.SSLSocket)
            and not config.allows(client.getpeercert())
        ):
            self._complain("refused %s: its certificate has none of client_allowed_sans", connection.peer)
            return
        while True:
            yield from connection.await_request()
            self._allow(connection, REQUEST_SECONDS)
            if not (yield from self._exchange(connection)):
                break
            self._allow(connection, IDLE_SECONDS)
        self._allow(connection, _LINGER_SECONDS)
        yield from connection.linger()

    def _exchange(self, connection: Connection) -> Steps[bool]:
        """Answer one request, and say whether the connection may carry another."""
        head = yield from connection.read_head()
        config = self._config()
        request = parse_request(head) if head else None
        if head is None:
            response = refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        elif request is None:
            response = refusal(HTTPStatus.BAD_REQUEST)
        elif not (yield from self._authenticate(connection, request, config)):
            response = refusal(HTTPStatus.UNAUTHORIZED, ("WWW-Authenticate", 'Basic realm="ollama-exporter"'))
        else:
            response = self._route(request)
        # New TLS settings may no longer admit this client, so it has to shake hands again.
        keep_alive = request is not None and request.keep_alive and connection.tls is config.tls
        headers = config.headers if keep_alive else (*config.headers, ("Connection", "close"))
        body = b"" if request and request.method == "HEAD" else response.body
        yield from connection.send(response_head(response, headers), body)
        return keep_alive

    def _authenticate(self, connection: Connection, request: Request, config: WebConfig) -> Steps[bool]:
        if not config.passwords:
            return True
        authorization = request.headers.get("authorization", "")
        check = config.passwords.check(authorization, connection.peer, lambda: self._wake(connection))
        try:
            while check.passed is None:
                connection.check_open()
                yield selectors.EVENT_READ
        finally:
            check.notify = None
        return check.passed

    def _route(self, request: Request) -> Response:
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

    def _wake(self, *connections: Connection) -> None:
        """Interrupt the wait from another thread."""
        self._woken.extend(connections)
        with contextlib.suppress(OSError):  # closed, or enough wake-ups are already pending
            self._waker.send(b"\0")

    def _complain(self, message: str, *arguments: object) -> None:
        """Warn of what clients can cause at will, once a minute for each kind."""
        now = time.monotonic()
        if now >= self._quiet_until.get(message, 0.0):
            self._quiet_until[message] = now + _LOG_INTERVAL_SECONDS
            log.warning(message, *arguments)
