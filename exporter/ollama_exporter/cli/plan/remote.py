"""Looks a name up in a registry, with a progress bar when that is slow."""

import contextlib
from pathlib import Path

from ollama_exporter.cli.plan.models import Found, Origin
from ollama_exporter.cli.progress import progress_bar
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.names import canonical
from ollama_exporter.records.reference import OLLAMA_REGISTRY, parse_reference
from ollama_exporter.records.versions import NEWEST_KNOWN, parse_version
from ollama_exporter.sources.registry import RegistryModel
from ollama_exporter.sources.registry_client import RegistryClient, is_token

_LONGEST_TOKEN_FILE = 1 << 15


def registry_of(word: str, url: str | None) -> str:
    """--registry.url is a mirror of every registry, and so stands in for a name's own host too."""
    return url or parse_reference(word).registry or OLLAMA_REGISTRY


def from_registry(word: str, url: str | None, token_file: Path | None, version: str | None) -> Found:
    reference, release = parse_reference(word), parse_version(version)
    name = canonical(word.partition("://")[2] or word)
    # A build from source gives no version.
    release = NEWEST_KNOWN if release[0] > 99 else release
    token = _token(token_file) if token_file else None
    client = RegistryClient(registry_of(word, url), ".".join(map(str, release)), token)
    with contextlib.closing(client), progress_bar() as advance:
        received = 0

        def progress(size: int) -> None:
            nonlocal received
            received += size
            advance(f"Reading the header of {name}", received, None)

        progress(0)
        return Found(name, Origin.REGISTRY, RegistryModel(client, reference, name, progress).read(release))


def _token(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            token = file.read(_LONGEST_TOKEN_FILE).strip()
    except OSError as error:
        raise UserError(f"--registry.token-file: cannot read {path} ({error.strerror})") from None
    if not is_token(token):
        raise UserError(f"--registry.token-file: {path} must hold the token alone, on one line")
    return token
