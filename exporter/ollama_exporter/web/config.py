"""`--web.config.file`, in the format of Prometheus's exporter-toolkit."""

import ipaddress
import logging
import re
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ollama_exporter.records.errors import UserError

if TYPE_CHECKING:
    from ollama_exporter.web.passwords import Passwords

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 1024 * 1024
_TLS_KEYS = (
    "cert_file",
    "key_file",
    "client_auth_type",
    "client_ca_file",
    "client_allowed_sans",
    "min_version",
    "max_version",
)
_TLS_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
# Python cannot ask for a certificate without verifying it, as the toolkit's other two types do.
_CLIENT_AUTH_TYPES = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_HEADER_VALUES = {
    "Content-Security-Policy": (),
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
}
# The salt's last character has four unused bits, and bcrypt raises unless they are zero.
_BCRYPT_HASH = re.compile(r"\$2[aby]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")

T = TypeVar("T")


@dataclass(frozen=True)
class WebConfig:
    tls: ssl.SSLContext | None = None
    allowed_sans: frozenset[str] = frozenset()
    passwords: "Passwords | None" = None
    headers: tuple[tuple[str, str], ...] = ()

    def allows(self, certificate: Mapping[str, Any] | None) -> bool:
        """Whether a verified client certificate has one of the allowed names, if any are listed."""
        names = (certificate or {}).get("subjectAltName", ())
        return not self.allowed_sans or any(
            (str(ipaddress.ip_address(name)) if kind == "IP Address" else name) in self.allowed_sans
            for kind, name in names
        )


class WebConfigFile:
    """The last valid contents of the file, read again when it or a file that it names has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamps: dict[Path, object] = {}
        self._users: dict[str, str] = {}
        self._config = WebConfig()
        self._load()

    def current(self) -> WebConfig:
        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            try:
                self._load()
                log.info("reloaded the web configuration %s", self._path)
            except UserError as error:
                log.error("%s; the previous settings stay in force", error)
        return self._config

    def _load(self) -> None:
        self._stamps = {}
        try:
            sections = ("tls_server_config", "basic_auth_users", "http_server_config")
            document = _mapping(_parse(self._read(self._path)), "the file", sections)
            tls = _mapping(document.get("tls_server_config"), "tls_server_config", _TLS_KEYS)
            users = _users(document.get("basic_auth_users"))
            config = WebConfig(
                tls=self._tls_context(tls) if tls else None,
                allowed_sans=_allowed_sans(tls),
                passwords=self._passwords(users),
                headers=_headers(document.get("http_server_config")),
            )
            # A file caught half written looks just like this.
            if (self._config.tls and not config.tls) or (self._users and not users):
                raise ValueError("turning TLS or passwords off takes a restart")
        except ValueError as error:
            raise UserError(f"web configuration {self._path}: {error}") from None
        self._config, self._users = config, users

    def _read(self, path: Path) -> bytes:
        self._stamps[path] = _stamp(path)
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ValueError(
                f"cannot read {path}: {error.strerror}; check the path and its permissions"
            ) from None
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than 1 MiB; check that it is the right file")
        return content

    def _pem_file(self, tls: Mapping[str, Any], key: str) -> Path:
        name = tls.get(key)
        if not isinstance(name, str) or "-----BEGIN" in name:
            raise ValueError(f"tls_server_config needs {key}, the path of a PEM file")
        path = self._path.parent / name
        self._read(path)  # OpenSSL's errors do not say which file it could not open
        return path

    def _tls_context(self, tls: Mapping[str, Any]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.minimum_version = _choice(tls, "min_version", _TLS_VERSIONS, "TLS12")
        context.maximum_version = _choice(tls, "max_version", _TLS_VERSIONS, "TLS13")
        if context.minimum_version > context.maximum_version:
            raise ValueError("min_version is above max_version; lower it")
        context.verify_mode = _choice(tls, "client_auth_type", _CLIENT_AUTH_TYPES, "NoClientCert")
        context.verify_flags |= (
            ssl.VERIFY_X509_PARTIAL_CHAIN
        )  # as in Go, an intermediate CA may be the anchor

        certificate, key = self._pem_file(tls, "cert_file"), self._pem_file(tls, "key_file")
        try:
            context.load_cert_chain(certificate, key, password=_refuse_passphrase)
        except OSError as error:
            raise ValueError(
                f"{certificate} and {key} are not a PEM certificate and its key ({_reason(error)}); "
                "check cert_file and key_file"
            ) from None

        if context.verify_mode != ssl.CERT_NONE:
            authority = self._pem_file(tls, "client_ca_file")
            try:
                context.load_verify_locations(authority)
            except OSError as error:
                raise ValueError(
                    f"client_ca_file {authority} must hold PEM certificates ({_reason(error)})"
                ) from None
        elif "client_ca_file" in tls or "client_allowed_sans" in tls:
            raise ValueError(
                "client_ca_file and client_allowed_sans do nothing without "
                "client_auth_type: RequireAndVerifyClientCert"
            )
        return context

    def _passwords(self, users: dict[str, str]) -> "Passwords | None":
        if users == self._users:  # a new certificate must not make every scraper log in again
            return self._config.passwords
        from ollama_exporter.web.passwords import Passwords

        return Passwords(users) if users else None


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _parse(content: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        """PyYAML lets a repeated key replace the first in silence."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        raise ValueError(f"line {key.start_mark.line + 1} repeats a key; keep one of them")
                    seen.add(key.value)
                    key.tag = "tag:yaml.org,2002:str"  # a user may be called 007 or no
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(content, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ValueError(f"not valid YAML{place}; check the indentation (no tabs) and the quotes") from None


def _mapping(value: object, where: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    """The entries that are set. As in the toolkit, an empty value is the same as none."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{where} must hold `key: value` lines")
    if keys is None:
        return value
    for key in value:
        if key not in keys:
            raise ValueError(f"unsupported key {key!r} in {where}; remove it (supported: {', '.join(keys)})")
    return {key: entry for key, entry in value.items() if entry not in (None, "")}


def _choice(section: Mapping[str, Any], key: str, choices: Mapping[str, T], default: str) -> T:
    name = str(section.get(key, default))
    if name not in choices:
        raise ValueError(f"unsupported {key} {name!r}; use one of {', '.join(choices)}")
    return choices[name]


def _allowed_sans(tls: Mapping[str, Any]) -> frozenset[str]:
    if "client_allowed_sans" not in tls:
        return frozenset()
    names = tls["client_allowed_sans"]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError("client_allowed_sans must be a list of one or more names")
    return frozenset(names)


def _users(section: object) -> dict[str, str]:
    users = {user: str(hashed).strip() for user, hashed in _mapping(section, "basic_auth_users").items()}
    for user, hashed in users.items():
        if not isinstance(user, str) or ":" in user:
            raise ValueError("a user name in basic_auth_users cannot hold a colon; write `user: hash`")
        if not _BCRYPT_HASH.fullmatch(hashed):
            raise ValueError(
                f"the password of {user!r} is not a bcrypt hash; make one with: htpasswd -nBC 10 '' | tr -d :"
            )
    return users


def _headers(section: object) -> tuple[tuple[str, str], ...]:
    settings = _mapping(section, "http_server_config", ("headers", "http2"))
    if settings.get("http2", False) is not False:
        raise ValueError("HTTP/2 is not supported; remove http2 or set it to false")
    headers = {
        name: str(value).strip()
        for name, value in _mapping(settings.get("headers"), "headers", _HEADER_VALUES).items()
    }
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the header {name} must be one line of ASCII")
        if _HEADER_VALUES[name] and value not in _HEADER_VALUES[name]:
            raise ValueError(f"the header {name} must be {' or '.join(_HEADER_VALUES[name])}")
    return tuple(headers.items())


def _refuse_passphrase() -> NoReturn:
    raise ValueError("key_file is encrypted; decrypt it with: openssl pkey -in KEY -out PLAIN_KEY")


def _reason(error: OSError) -> str:
    return str(getattr(error, "reason", None) or "unreadable").lower().replace("_", " ")
