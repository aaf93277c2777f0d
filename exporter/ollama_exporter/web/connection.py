"""HTTP/1 on one client's socket. Not asyncio's streams, whose TLS takes 300 KiB for each silent client."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import unquote

import h11

from ollama_exporter.web.messages import HttpRequest, Response

MAX_HEAD_BYTES = 16 * 1024

T = TypeVar("T")


class Connection:
    def __init__(self, client: socket.socket, peer: str) -> None:
        client.setblocking(False)
        self.socket = client
        self.peer = peer
        # Only a whole request renews this, so trickling bytes earns a client nothing.
        self.last_used = time.monotonic()
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES - 1)

    async def start_tls(self, context: ssl.SSLContext) -> dict[str, Any] | None:
        """Shake hands, and return the client's certificate."""
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        await when_ready(self.socket, self.socket.do_handshake)
        return self.socket.getpeercert()

    async def await_request(self) -> None:
        if not self._http.trailing_data[0]:
            await self._receive()

    async def read_request(self) -> HttpRequest:
        """Raises h11.RemoteProtocolError for anything else."""
        while not isinstance(event := self._http.next_event(), h11.Request):
            await self._receive()
        self.last_used = time.monotonic()
        headers: dict[str, str] = {}
        for name, value in ((name.decode(), value.decode("latin-1")) for name, value in event.headers):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        # No route takes a body. A request that has one is left unfinished, which ends the connection.
        if "transfer-encoding" not in headers and headers.get("content-length", "0") == "0":
            self._http.next_event()
        path = event.target.decode().partition("?")[0]
        if path.startswith(("http://", "https://")):
            path = "/" + "".join(path.split("/", 3)[3:])
        return HttpRequest(event.method.decode(), unquote(path), headers)

    async def respond(self, response: Response, with_body: bool = True, keep_alive: bool = True) -> bool:
        """Whether the connection may carry another request."""
        headers = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        headers.update(response.headers)
        if not keep_alive or self._http.their_state is not h11.DONE:
            headers["Connection"] = "close"
        reason = HTTPStatus(response.status).phrase
        await self._send(h11.Response(status_code=response.status, reason=reason, headers=[*headers.items()]))
        if with_body:
            await self._send(h11.Data(response.body))
        if "Connection" in headers:
            return False
        await self._send(h11.EndOfMessage())
        self._http.start_next_cycle()
        return True

    async def linger(self) -> None:
        """Discard input until the client closes. Closing on unread input would reset the answer away."""
        self.socket.shutdown(socket.SHUT_WR)
        while await when_ready(self.socket, self.socket.recv, MAX_HEAD_BYTES):
            pass

    async def _receive(self) -> None:
        room = MAX_HEAD_BYTES - len(self._http.trailing_data[0])
        if not (data := await when_ready(self.socket, self.socket.recv, room)):
            raise ConnectionResetError
        self._http.receive_data(data)

    async def _send(self, event: h11.Event) -> None:
        rest = memoryview(self._http.send(event) or b"")
        while rest:
            rest = rest[await when_ready(self.socket, self.socket.send, rest, writes=True) :]


async def when_ready(sock: socket.socket, call: Callable[..., T], *arguments: Any, writes: bool = False) -> T:
    """The result of a call on a non-blocking socket. asyncio's own sock_recv and the like refuse TLS."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    await asyncio.sleep(0)  # a client that is always ready must still give way to the others
    while True:
        try:
            return call(*arguments)
        except BlockingIOError:
            watch = loop.add_writer if writes else loop.add_reader
        except ssl.SSLWantReadError:
            watch = loop.add_reader
        except ssl.SSLWantWriteError:
            watch = loop.add_writer
        ready.clear()
        watch(sock.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(sock.fileno())
            loop.remove_writer(sock.fileno())
