"""One client's non-blocking socket. Each step is a generator that yields the event it waits for."""

import re
import socket
import ssl
import time
from collections.abc import Callable, Generator
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any, TypeVar

MAX_HEAD_BYTES = 16 * 1024
_TLS_RECORD_BYTES = 16 * 1024
_TLS_HANDSHAKE = b"\x16"
_END_OF_HEAD = re.compile(rb"\n\r?\n")

T = TypeVar("T")
Steps = Generator[int, None, T]


class Connection:
    def __init__(self, client: socket.socket, peer: str, tls: ssl.SSLContext | None) -> None:
        client.setblocking(False)
        self.socket = (
            tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False) if tls else client
        )
        self.peer = peer
        self.tls = tls
        # Only a whole request renews this, so trickling bytes earns a client nothing.
        self.last_used = time.monotonic()
        self.deadline = 0.0
        self._received = b""

    def handshake(self) -> Steps[None]:
        if isinstance(self.socket, ssl.SSLSocket):
            yield from self._when_ready(EVENT_READ, self.socket.do_handshake)

    def await_request(self) -> Steps[None]:
        """Give way to the other connections, then wait for the first bytes of a request."""
        if self._received:
            yield EVENT_WRITE
        else:
            yield EVENT_READ
            yield from self._receive()

    def read_head(self) -> Steps[bytes | None]:
        """The request line and headers, or None when they exceed MAX_HEAD_BYTES."""
        if self._received.startswith(_TLS_HANDSHAKE):  # https:// by mistake, and no blank line will come
            return self._received
        searched = 0
        while not (end := _END_OF_HEAD.search(self._received, searched, MAX_HEAD_BYTES)):
            if len(self._received) >= MAX_HEAD_BYTES:
                return None
            searched = max(0, len(self._received) - 2)
            yield EVENT_READ
            yield from self._receive()
        head, self._received = self._received[: end.end()], self._received[end.end() :]
        self.last_used = time.monotonic()
        return head.lstrip(b"\r\n")

    def check_open(self) -> None:
        """Raise if the client has hung up, or keeps sending while it is owed an answer."""
        next(self._receive(), None)
        if len(self._received) > MAX_HEAD_BYTES:
            raise ConnectionAbortedError

    def send(self, head: bytes, body: bytes) -> Steps[None]:
        """One write when the socket has room. Slow readers share `body` and hold no copy of it."""
        rest = memoryview(body)
        while head or rest:
            if self.tls:
                record = head + rest[: _TLS_RECORD_BYTES - len(head)]
                sent = yield from self._when_ready(EVENT_WRITE, self.socket.send, record)
            else:
                sent = yield from self._when_ready(EVENT_WRITE, self.socket.sendmsg, (head, rest))
            head, rest = head[sent:], rest[max(0, sent - len(head)) :]

    def linger(self) -> Steps[None]:
        """Discard input until the client closes. Closing on unread input would reset the answer away."""
        self.socket.shutdown(socket.SHUT_WR)
        while True:
            self._received = b""
            yield EVENT_READ
            yield from self._receive()

    def _receive(self) -> Steps[None]:
        # A whole record at a time leaves nothing inside OpenSSL, where the selector could not see it.
        data = yield from self._when_ready(EVENT_READ, self.socket.recv, _TLS_RECORD_BYTES)
        if not data:
            raise ConnectionResetError
        self._received += data

    @staticmethod
    def _when_ready(event: int, operation: Callable[..., T], *arguments: Any) -> Steps[T]:
        while True:
            try:
                return operation(*arguments)
            except BlockingIOError:
                wanted = event
            except ssl.SSLWantReadError:
                wanted = EVENT_READ
            except ssl.SSLWantWriteError:
                wanted = EVENT_WRITE
            yield wanted
