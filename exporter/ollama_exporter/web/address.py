"""Listen addresses, as Prometheus's exporters spell them."""

import errno
import re
import socket

from ollama_exporter.records.errors import UserError

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|(?P<host>[\w.-]*)):(?P<port>[0-9]{1,5})")
_BACKLOG = 1024
_REMEDIES = {
    errno.EADDRINUSE: "the port is in use; stop what holds it (`ss -ltnp` names it) or choose another",
    errno.EACCES: "ports below 1024 need privileges; choose a higher one",
    errno.EADDRNOTAVAIL: "this host has no such address; use one of its own, or :PORT for all of them",
}


def parse_listen_address(text: str) -> tuple[str, int]:
    """The host and the port. An empty host stands for every IPv4 and IPv6 address."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match["port"]) > 65535:
        raise ValueError(
            f"{text!r} is not a listen address: write HOST:PORT with a port up to 65535, "
            "such as 127.0.0.1:11480, [::1]:11480, or :11480 for every address"
        )
    return match["ipv6"] or match["host"], int(match["port"])


def format_address(address: tuple[str, int]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(address: tuple[str, int]) -> socket.socket:
    """A listening socket. A name with both kinds of address gets its IPv4 one, as in Go."""
    host, port = address
    try:
        dual = host in ("", "::") and socket.has_dualstack_ipv6()
        found = socket.getaddrinfo("::" if dual else host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, _, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(target, family=family, backlog=_BACKLOG, dualstack_ipv6=dual)
    except (socket.gaierror, UnicodeError):
        reason = "the name does not resolve; use one of this host's addresses, or :PORT for all of them"
    except OSError as error:
        reason = _REMEDIES.get(error.errno or 0, str(error.strerror))
    raise UserError(f"cannot listen on {format_address(address)}: {reason}")
