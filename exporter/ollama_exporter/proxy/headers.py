"""Which headers cross the proxy."""

import ipaddress
from urllib.parse import urlsplit

from multidict import CIMultiDict, CIMultiDictProxy

from ollama_exporter.records.routes import OWN_ADDRESS

# These describe one connection (RFC 9110, section 7.6.1). We answer Expect ourselves.
_HOP_BY_HOP = (
    "Connection",
    "Expect",
    "HTTP2-Settings",
    "Keep-Alive",
    "Proxy-Authenticate",
    "Proxy-Authorization",
    "Proxy-Connection",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
)
# Ollama's access log shows the first of these as the client.
_FORWARDED = ("X-Forwarded-For", "X-Real-IP")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    for name in _HOP_BY_HOP:
        kept.popall(name, None)
    # Those that Connection names stay: naming Host or Origin must not take it out of Ollama's sight.
    return kept


def for_upstream(headers: CIMultiDictProxy[str], peer: str | None, *, virtual_host: bool) -> CIMultiDict[str]:
    """Host and Origin go on unchanged, so that Ollama makes its own checks of them.

    A gateway that picks Ollama by name needs that name. It gets it only in place of a Host that Ollama
    accepts under any setting.
    """
    kept = end_to_end(headers)
    if virtual_host and is_local(kept.get("Host", "")):
        del kept["Host"]
    for name in _FORWARDED:
        if any(OWN_ADDRESS in value for value in kept.getall(name, ())):
            del kept[name]
    if peer and peer != OWN_ADDRESS:
        kept["X-Forwarded-For"] = ", ".join([*kept.getall("X-Forwarded-For", ()), peer])
    return kept


def for_render(sent: CIMultiDict[str]) -> CIMultiDict[str]:
    """Those of its chat, so that a client which Ollama or a gateway turns away gets no render either."""
    kept = sent.copy()
    for name in (*_FORWARDED, "Accept", "Accept-Encoding", "Content-Length"):
        kept.popall(name, None)
    kept.update({"X-Forwarded-For": OWN_ADDRESS, "Content-Type": "application/json"})
    return kept


def is_local(authority: str) -> bool:
    """Whether `host[:port]` is localhost or a private address: a name that DNS cannot rebind."""
    try:
        parts = urlsplit("//" + authority)
        if parts.netloc != authority or "@" in authority:
            return False
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_private
    except ValueError:
        return False
