"""A WebServer with a few routes, and clients that speak to it byte by byte."""

import contextlib
import http.client
import socket

import httpx

from ollama_exporter.web.messages import Response
from ollama_exporter.web.server import WebServer

LARGE = bytes(range(256)) * 4096
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"
ROUTES = {
    "/metrics": lambda request: Response(b"ollama_up 1\n"),
    "/large": lambda request: Response(LARGE),
    "/echo": lambda request: Response(request.headers["accept"].encode(), "x/y", 503, (("Vary", "Accept"),)),
    "/broken": lambda request: 1 / 0,
}


@contextlib.contextmanager
def serving(config=None):
    """The address of a running server."""
    with contextlib.closing(WebServer([("127.0.0.1", 0)], ROUTES, config)) as server:
        server.start()
        yield server.addresses[0]


def client(address, tls=None, **options):
    url = "{}://{}:{}".format("https" if tls else "http", *address)
    return httpx.Client(base_url=url, verify=tls or False, trust_env=False, timeout=10, **options)


def get(address, tls=None, path="/metrics", **options):
    with client(address, tls, **options) as session:
        return session.get(path)


def connect(address, tls=None, source="127.0.0.1"):
    connection = socket.create_connection(address, timeout=10, source_address=(source, 0))
    return tls.wrap_socket(connection, server_hostname=address[0]) if tls else connection


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def is_served(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.read() == b"ollama_up 1\n"


def exchange(address, data):
    with connect(address) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return read_to_end(connection)
