"""HTTP/1 requests and responses, to and from bytes."""

import functools
import http.client
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from types import MappingProxyType
from urllib.parse import unquote, urlsplit

_REQUEST_LINE = re.compile(rb"([A-Z-]+) ([!-~]+) HTTP/1\.([01])\r?\n")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str] = field(repr=False)  # names in lower case; may hold a password
    keep_alive: bool = True


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()


def refusal(status: HTTPStatus, *headers: tuple[str, str]) -> Response:
    return Response(f"{status.phrase}\n".encode(), status=status, headers=headers)


# A scraper sends the same bytes every time, and parsing them costs more than the rest of a scrape.
@functools.lru_cache(maxsize=8)
def parse_request(head: bytes) -> Request | None:
    """None when `head`, the bytes up to the blank line, is not a request."""
    line = _REQUEST_LINE.match(head)
    if not line:
        return None
    target = line[2].decode()
    try:
        path = target.partition("?")[0] if target.startswith("/") else urlsplit(target).path
        fields = http.client.parse_headers(io.BytesIO(head[line.end() :]))
    except (ValueError, http.client.HTTPException):
        return None
    if fields.get_payload():  # what the parser could not read as a header
        return None
    headers = {name.lower(): ", ".join(fields.get_all(name, ())).strip() for name in fields}
    # No route takes a body. It is never read, so nothing after it can be taken for a request.
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    keep_alive = line[3] == b"1" and "close" not in headers.get("connection", "").lower() and not has_body
    return Request(line[1].decode(), unquote(path), MappingProxyType(headers), keep_alive)


def response_head(response: Response, extra_headers: tuple[tuple[str, str], ...]) -> bytes:
    """The status line and headers. `extra_headers` replace the response's own of the same name."""
    headers = {
        "Content-Type": response.content_type,
        "Content-Length": len(response.body),
        **{name.title(): value for name, value in response.headers + extra_headers},
    }
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"HTTP/1.1 {response.status:d} {http.client.responses[response.status]}\r\n{lines}\r\n".encode()
