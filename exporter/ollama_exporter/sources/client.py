"""One kept-alive connection to Ollama, on which no call can last or grow without end."""

import base64
import json
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus

import httpx

from ollama_exporter import __version__
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.routes import OWN_ADDRESS
from ollama_exporter.records.units import MIB, printable
from ollama_exporter.sources.endpoint import Endpoint

TIMEOUT = 5.0
MAX_REPLY = 4 * MIB

_NOT_OLLAMA = "check that it is Ollama"
_REMEDIES = {
    401: "put user:password@ in --ollama.url, or give --ollama.token-file",
    403: "Ollama refuses host names it does not know, so use its IP address in --ollama.url; "
    "behind a reverse proxy, check the credentials",
    404: "check that --ollama.url is Ollama's address, without /api or /v1",
}

Filter = Callable[[Iterable[bytes]], Iterator[bytes]]


class RefusedError(SourceError):
    """Ollama answered with an error status."""

    def __init__(self, url: str, status: int, reason: str) -> None:
        remedy = _REMEDIES.get(status, "see Ollama's log, and check --ollama.url")
        super().__init__(f"{url} answered {status}", remedy)
        self.status = status
        self.reason = reason


def _spellings(authorization: str) -> re.Pattern[str]:
    """The header's credentials and the password in them: as they are, in a URL, or in JSON."""
    scheme, _, credentials = authorization.partition(" ")
    secrets = {credentials, credentials.rstrip("=") or credentials}
    if scheme == "Basic":
        user, _, password = base64.b64decode(credentials).decode().partition(":")
        secrets.add(password or user or credentials)  # Some gateways take a token in the user's place.
    for secret in list(secrets):
        escaped = json.dumps(secret)[1:-1]
        secrets |= {quote(secret), quote_plus(secret), quote(secret, safe=""), escaped.replace("/", "\\/")}
        secrets |= {escaped, json.dumps(secret, ensure_ascii=False)[1:-1]}
    return re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))), re.IGNORECASE)


class Client:
    def __init__(self, endpoint: Endpoint, polling: bool = True) -> None:
        """Polls are marked, so that they are not counted as traffic."""
        self.url = endpoint.url
        headers = {
            "User-Agent": f"ollama-exporter/{__version__}",
            "Accept-Encoding": "identity",
        }
        if polling:
            headers["X-Forwarded-For"] = OWN_ADDRESS
        if endpoint.authorization:
            headers["Authorization"] = endpoint.authorization
        self._http = httpx.Client(
            headers=headers,
            # Plain HTTP has nothing to verify, and the CA bundle costs megabytes.
            verify=endpoint.ssl_context() or False,
            trust_env=False,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
        )
        self._deadline = 0.0
        self._secrets = _spellings(endpoint.authorization) if endpoint.authorization else None

    def call(
        self, path: str, body: Mapping[str, Any] | None = None, timeout: float = TIMEOUT, keep: Filter = iter
    ) -> dict[str, Any]:
        """GET, or POST when there is a body. `keep` can thin the reply out as it arrives."""
        self._deadline = time.monotonic() + timeout
        try:
            status, reply = self._exchange(path, body, timeout, keep)
        except httpx.TimeoutException:
            raise SourceError(
                f"Ollama at {self.url} did not answer {path} within {timeout:g} s",
                "if that lasts, restart it",
            ) from None
        except httpx.HTTPError as error:
            remedy = (
                "give its CA with --ollama.ca-file"
                if "CERTIFICATE_VERIFY" in str(error)
                else "start it, or point --ollama.url at it"
            )
            cause = printable(str(error))[:200] if isinstance(error, httpx.NetworkError) else "no HTTP reply"
            raise SourceError(f"cannot reach Ollama at {self.url} ({cause})", remedy) from None
        return self._decode(path, status, reply)

    def _exchange(
        self, path: str, body: Mapping[str, Any] | None, timeout: float, keep: Filter
    ) -> tuple[int, bytearray]:
        method, reply = "POST" if body else "GET", bytearray()
        with self._http.stream(
            method, self.url + path, json=body, timeout=timeout, extensions={"trace": self._on_step}
        ) as response:
            for chunk in keep(response.iter_raw()):
                reply += chunk
                if len(reply) > MAX_REPLY:
                    raise SourceError(f"{self.url}{path} sent over {MAX_REPLY // MIB} MiB", _NOT_OLLAMA)
        return response.status_code, reply

    def _decode(self, path: str, status: int, reply: bytearray) -> dict[str, Any]:
        try:
            document = json.loads(reply)
        except (ValueError, RecursionError):
            document = None
        if status != 200:
            reason = self._cleaned(document.get("error", "")) if isinstance(document, dict) else ""
            raise RefusedError(self.url + path, status, reason)
        if not isinstance(document, dict):
            raise SourceError(f"{self.url}{path} did not answer with a JSON object", _NOT_OLLAMA)
        return document

    def _cleaned(self, error: object) -> str:
        """A gateway may quote the credentials that it was given. They go before the cut can split them."""
        text = error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
        return printable((self._secrets.sub("[redacted]", text) if self._secrets else text)[:500])

    def _on_step(self, step: str, details: Mapping[str, Any]) -> None:
        if step in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            stream = details["return_value"]
            stream.read = partial(self._read_in_time, stream.read)
            # Debian 12's httpx leaves this off, and each POST would wait 40 ms for an acknowledgement.
            stream.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _read_in_time(self, read: Callable[[int, float], bytes], size: int, timeout: float | None) -> bytes:
        """httpx gives each read the whole timeout, which a server that trickles bytes never exceeds."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("the call's time is up")
        return read(size, left)
