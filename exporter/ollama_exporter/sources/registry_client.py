"""HTTP to a model registry: small documents whole, and large blobs only by Range."""

import contextlib
import json
import re
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx

from ollama_exporter import __version__
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.units import KIB, MIB

TIMEOUT = 15.0
MAX_DOCUMENT = 4 * MIB

_SLOWEST = 16 * KIB  # bytes a second, once TIMEOUT has passed
_FIRST_RANGE, _LARGEST_RANGE = 256 * KIB, 4 * MIB
_MAX_REDIRECTS = 8
_LAST_PORT = 65535
_CHALLENGE = re.compile(r'(realm|service|scope)="([^"]{0,2000})"')
_TOKEN = re.compile(r"[!-~]{1,16384}")
_PRIVATE = "the model is private or gated, or does not exist; check the name, or give --registry.token-file"
_MEANINGS = {
    400: "it does not serve this model to Ollama, as Hugging Face does not a split one; "
    "check the name and tag, or plan a downloaded file",
    401: _PRIVATE,
    403: _PRIVATE,
    404: "it has no such model or tag; check the spelling",
    407: "the proxy wants credentials; put them in HTTPS_PROXY",
    412: "the model needs a newer Ollama than the one planned for; give a later --ollama.version",
    429: "it limits how often it is asked; try again in a minute",
}


class NotFoundError(UserError):
    """The registry has no such thing."""


class RegistryClient:
    """It knows nothing of the Ollama server, so none of that one's credentials can reach a registry."""

    def __init__(self, url: str, ollama_version: str, token: str | None = None) -> None:
        self._token = token
        try:
            self._url = httpx.URL(url)
            self._http = httpx.Client(
                # A registry decides by Ollama's version which builds it offers.
                headers={
                    "User-Agent": f"ollama/{ollama_version} (ollama-exporter/{__version__})",
                    "Accept-Encoding": "identity",
                },
                auth=httpx.Auth(),  # Without one, Debian 12's httpx sends what ~/.netrc holds.
                timeout=TIMEOUT,
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise UserError(
                f"cannot use {url}, or the proxy in the environment; write HTTPS_PROXY like http://proxy:3128"
            ) from None
        except OSError:
            raise UserError("cannot read the certificates that SSL_CERT_FILE names; check it") from None
        self.host = _host(self._url)

    def close(self) -> None:
        self._http.close()

    def document(self, path: str, what: str, accept: str = "*/*") -> dict[str, Any]:
        with self._get(self._at(path), what, {"Accept": accept}) as response:
            return _json(response, what)

    def ranges(self, path: str, what: str, size: int) -> Generator[bytes, None, None]:
        """A blob from its start, for as long as the caller goes on reading."""
        url, start, length = self._at(path), 0, _FIRST_RANGE
        while start < size:
            last = min(start + length, size) - 1
            with self._get(url, what, {"Range": f"bytes={start}-{last}"}) as response:
                url = response.url
                _check_range(response, start, last)
                before = start
                for chunk in _body(response, last + 1 - start):
                    start += len(chunk)
                    yield chunk
                if start == before:
                    raise UserError(f"{_host(url)} sent an empty part of {what}; try again")
            length = min(2 * length, _LARGEST_RANGE)

    def _at(self, path: str) -> httpx.URL:
        return httpx.URL(f"{str(self._url).rstrip('/')}/v2/{path}")

    @contextlib.contextmanager
    def _get(self, url: httpx.URL, what: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """Follows redirects by hand, since httpx would read each one's body, however long."""
        try:
            for _ in range(_MAX_REDIRECTS):
                if (url.port or 0) > _LAST_PORT:  # The resolver would wrap it round to another.
                    raise UserError(f"{_host(url)} has a port above {_LAST_PORT}; check the address")
                token = self._token if self._is_own(url) else None
                sent = {**headers, **({"Authorization": f"Bearer {token}"} if token else {})}
                with self._http.stream("GET", url, headers=sent) as response:
                    if response.has_redirect_location:
                        url = _redirected(url, response.headers["Location"])
                    elif response.is_success:
                        yield response
                        return
                    elif token or not self._take_anonymous_token(response):
                        raise _refusal(response, what)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise _unreachable(url, error) from None
        raise UserError(f"{self.host} redirects {what} without end; check the registry's address")

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._url.scheme, self._url.host, self._url.port)

    def _take_anonymous_token(self, refusal: httpx.Response) -> bool:
        """Some want a token even for a public model. As in Ollama, it must come from their own host."""
        challenge = dict(_CHALLENGE.findall(refusal.headers.get("WWW-Authenticate", "")))
        realm = httpx.URL(challenge.pop("realm", ""))
        if refusal.status_code != 401 or not self._is_own(refusal.url) or not self._is_own(realm):
            return False
        with self._http.stream("GET", realm.copy_merge_params(challenge)) as response:
            granted = _json(response, "a token") if response.is_success else {}
        token = granted.get("token") or granted.get("access_token")
        self._token = token if is_token(token) else None
        return bool(self._token)


def is_token(text: object) -> bool:
    return isinstance(text, str) and bool(_TOKEN.fullmatch(text))


def _host(url: httpx.URL) -> str:
    """All of a URL that is ever shown, because a link to storage is signed."""
    return url.netloc.decode()


def _redirected(url: httpx.URL, location: str) -> httpx.URL:
    try:
        _ = urlsplit(location).port  # httpx 0.23 takes an invalid address for a path on the same host.
    except ValueError:
        raise UserError(f"{_host(url)} redirects to no valid address; tell the registry's operator") from None
    target = url.join(location)
    if target.scheme not in ("https", url.scheme):
        raise UserError(f"{_host(url)} redirects to an address without TLS; tell the registry's operator")
    return target


def _check_range(response: httpx.Response, start: int, last: int) -> None:
    host = _host(response.url)
    if response.status_code != 206:
        raise UserError(
            f"{host} ignores Range requests, so the header cannot be read without the whole model; "
            "use another mirror, or pull the model and plan it then"
        )
    given = re.match(r"bytes (\d{1,19})-(\d{1,19})/", response.headers.get("Content-Range", ""))
    if not given or int(given[1]) != start or int(given[2]) > last:
        raise UserError(f"{host} answered with another Range than was asked for; use another mirror")


def _body(response: httpx.Response, most: int) -> Iterator[bytes]:
    began, received, host = time.monotonic(), 0, _host(response.url)
    for chunk in response.iter_raw():
        received += len(chunk)
        if received > most:
            raise UserError(f"{host} sent over the {most:,} bytes expected; check that it is a registry")
        if time.monotonic() - began > TIMEOUT + received / _SLOWEST:
            raise UserError(f"{host} sends under {_SLOWEST // KIB} KiB a second; try again later")
        yield chunk


def _json(response: httpx.Response, what: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(b"".join(_body(response, MAX_DOCUMENT))), dict):
            return document
    raise UserError(f"{_host(response.url)} did not answer with JSON for {what}; check that it is a registry")


def _refusal(response: httpx.Response, what: str) -> UserError:
    status = response.status_code
    meaning = _MEANINGS.get(status, "try again later, and check that it is a registry")
    kind = NotFoundError if status == 404 else UserError
    return kind(f"{_host(response.url)} answered {status} for {what}: {meaning}")


def _unreachable(url: httpx.URL, error: Exception) -> UserError:
    host, cause = _host(url), str(error)[:200]
    if isinstance(error, httpx.TimeoutException):
        return UserError(f"{host} did not answer within {TIMEOUT:g} s; check the network and HTTPS_PROXY")
    if isinstance(error, httpx.ProxyError):
        return UserError(f"the proxy would not connect to {host} ({cause}); check HTTPS_PROXY")
    if "CERTIFICATE_VERIFY" in cause:
        return UserError(f"the certificate of {host} is not trusted; name its CA in SSL_CERT_FILE")
    if "SSL" in cause:
        return UserError(f"TLS to {host} failed ({cause}); for a registry without TLS, write http://{host}")
    if isinstance(error, httpx.ConnectError):
        return UserError(f"cannot reach {host} ({cause}); check the network, the address and HTTPS_PROXY")
    return UserError(f"{host} broke off, or did not answer in HTTP; try again")
