"""Accepts the proxy's connections, and leaves descriptors for scrapes and for the sources."""

import asyncio
import logging
import re
import resource
import socket
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from ollama_exporter.proxy.faults import complain

MAX_REQUESTS = 2048
CHECK_CONNECTIONS = 32

_SPARE_CONNECTIONS = 32  # on which requests past the limit are refused
_OTHER_DESCRIPTORS = 192  # the web server's 128 connections, and the sources
_RESERVED = _OTHER_DESCRIPTORS + _SPARE_CONNECTIONS + CHECK_CONNECTIONS
_GRACE_SECONDS = 1.0  # for a connection's next request, before a newcomer may take its place
_PAUSE_SECONDS = 0.01
_HTTP2_OFFER = re.compile(rb"[A-Z]+ \S+ HTTP/1\.1\r\n(?:[^\r]+\r\n)*?((?i:upgrade): h2c\r\n)")

log = logging.getLogger(__name__)


def claim_descriptors() -> int:
    """Raises the soft limit, and returns how many requests it has room for. Each takes two."""
    needed = 2 * MAX_REQUESTS + _RESERVED
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < needed:
        soft = min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    requests = min(max((soft - _RESERVED) // 2, 1), MAX_REQUESTS)
    if requests < MAX_REQUESTS:
        log.warning(
            "a limit of %d open files lets the proxy hold %d requests; raise it to %d for %d",
            *(hard, requests, needed, MAX_REQUESTS),
        )
    return requests


class Connection(web.RequestHandler):
    """Cancels the running request when the client goes, which aiohttp 3.8 has no option for."""

    task: "asyncio.Task[Any] | None" = None
    last_used = 0.0

    def data_received(self, data: bytes) -> None:
        # Java's HttpClient offers HTTP/2 with each request, and aiohttp 3.8 then loses the body.
        if not self.task and (offer := _HTTP2_OFFER.match(data)):
            data = data[: offer.start(1)] + data[offer.end(1) :]
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        if self.task:
            self.task.cancel()
        super().connection_lost(exc)


async def accept(
    sock: socket.socket, manager: web.Server, requests: int, connection: Callable[[], Connection]
) -> None:
    """asyncio's own server accepts until no descriptor is left, and then logs each failure."""
    loop = asyncio.get_running_loop()
    sock.setblocking(False)
    sock.listen(socket.SOMAXCONN)
    while True:
        try:
            client, _ = await loop.sock_accept(sock)
            _, accepted = await loop.connect_accepted_socket(connection, client)
            accepted.last_used = time.monotonic()
        except OSError as error:
            complain("the proxy cannot accept a connection: %s", error.strerror)
            await asyncio.sleep(10 * _PAUSE_SECONDS)
        while len(connections := manager.connections) >= requests + _SPARE_CONNECTIONS:
            closed = _close_stalest([each for each in connections if isinstance(each, Connection)])
            await asyncio.sleep(0 if closed else _PAUSE_SECONDS)


def _close_stalest(connections: list[Connection]) -> bool:
    """One that is still sending its last reply is left to finish."""
    idle = (c for c in connections if not c.task and c.transport and not c.transport.get_write_buffer_size())
    stalest = min(idle, key=lambda each: each.last_used, default=None)
    if not stalest or time.monotonic() - stalest.last_used < _GRACE_SECONDS:
        return False
    stalest.force_close()
    return True
