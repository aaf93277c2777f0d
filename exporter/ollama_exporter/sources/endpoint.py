"""Where Ollama is, and how to authenticate to a reverse proxy in front of it."""

import base64
import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ollama_exporter.records.errors import UserError

DEFAULT_PORT = 11434
_PORTS = {"http": 80, "https": 443}
_CONNECTABLE = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_HOST_NAME = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)


@dataclass(frozen=True)
class Endpoint:
    url: str  # never holds credentials
    authorization: str | None = field(default=None, repr=False)
    ca_file: Path | None = None

    @property
    def port(self) -> int:
        parts = urlsplit(self.url)
        return parts.port or _PORTS[parts.scheme]

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.url.startswith("https:"):
            return None
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UserError(
                f"cannot load --ollama.ca-file {self.ca_file}: {error.strerror}; give a readable PEM file"
            ) from None

    def is_local(self) -> bool:
        """Whether the address is one of this host's, which is so if it can be bound."""
        try:
            for family, kind, _, _, address in socket.getaddrinfo(
                urlsplit(self.url).hostname, 0, type=socket.SOCK_STREAM
            ):
                if ipaddress.ip_address(address[0]).is_loopback:
                    return True
                with socket.socket(family, kind) as probe:
                    probe.bind(address)
                    return True
        except OSError:
            pass
        return False


def parse_endpoint(
    text: str, token_file: Path | None = None, ca_file: Path | None = None, *, from_ollama_host: bool = False
) -> Endpoint:
    """Reads an address as Ollama reads OLLAMA_HOST. No message repeats it, as it can hold a password."""
    origin = "OLLAMA_HOST" if from_ollama_host else "--ollama.url"
    remedy = f"write it like http://127.0.0.1:{DEFAULT_PORT}"
    address = text.strip().strip("\"'").strip()
    scheme, separator, rest = ("https://ollama.com" if address == "ollama.com" else address).partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("http", address)
    if scheme not in _PORTS:
        raise UserError(f"{origin} must start with http:// or https://; {remedy}")
    credentials, _, rest = rest.rpartition("@")
    authority, _, path = rest.partition("/")

    host, port = _split_port(authority)
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        # Ollama itself falls back to the default, so that is where it listens.
        if port and not from_ollama_host:
            raise UserError(f"{origin} needs a port from 1 to 65535; {remedy}")
        port = str(_PORTS[scheme] if separator else DEFAULT_PORT)
    host = _CONNECTABLE.get(host, host)
    if _is_ipv6(host):
        host = f"[{host}]"
    elif not _HOST_NAME.fullmatch(host) or not re.fullmatch(r"[\w./~%-]*", path, re.ASCII):
        raise UserError(f"{origin} is not an address; {remedy}")
    url = f"{scheme}://{host}:{int(port)}/{path}".rstrip("/")
    return Endpoint(url, _authorization(credentials, token_file), ca_file)


def _is_ipv6(host: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(host))
    except ValueError:
        return False


def _split_port(authority: str) -> tuple[str, str]:
    if _is_ipv6(authority.strip("[]")) or ":" not in authority:
        return authority.strip("[]"), ""
    host, _, port = authority.rpartition(":")
    return host.strip("[]"), port


def _authorization(credentials: str, token_file: Path | None) -> str | None:
    if credentials and token_file:
        raise UserError("give either user:password@ in --ollama.url or --ollama.token-file, not both")
    if credentials:
        pair = unquote(credentials if ":" in credentials else f"{credentials}:")
        return "Basic " + base64.b64encode(pair.encode(errors="replace")).decode()
    if not token_file:
        return None
    try:
        token = token_file.read_text(encoding="utf-8-sig", errors="replace").strip().removeprefix("Bearer ")
    except OSError as error:
        raise UserError(f"cannot read --ollama.token-file {token_file}: {error.strerror}") from None
    if not re.fullmatch(r"[!-~]{1,8192}", token):
        raise UserError(f"--ollama.token-file {token_file} must hold the token alone, on one line")
    return f"Bearer {token}"
