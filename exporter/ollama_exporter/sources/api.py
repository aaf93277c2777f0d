"""Ollama's API: the version, the installed and loaded models, and each one's metadata."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from ollama_exporter.records import routes
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.names import canonical, weights_id
from ollama_exporter.records.readings import ApiReading, Installed, ModelInfo, PsRow
from ollama_exporter.records.times import iso_time
from ollama_exporter.records.units import printable
from ollama_exporter.sizing.model import needs_arrays, read_model
from ollama_exporter.sources.client import Client, RefusedError
from ollama_exporter.sources.vocabulary import without_vocabulary

MAX_MODELS = 5000
CATALOG_EVERY = 3  # polls. /api/tags reads every manifest, and what it says seldom changes.
SHOW_BUDGET = 2.0  # seconds in one poll. The next poll goes on from there.
SHOW_TIMEOUT = 15.0
SHOW_RETRY_AFTER = 6  # polls

_FROM = re.compile(r"^FROM +(.+?)\s*$", re.MULTILINE)
_PARAMETER = re.compile(r"^(num_ctx|num_batch|draft_num_predict) +(\d[\d.e+]{0,15})\s*$", re.MULTILINE)
_CLOUD_TAG = re.compile(r"[:-]cloud$")


class Api:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._polls = 0
        self._catalog_due = 0
        self._version: str | None = None
        self._installed: tuple[Installed, ...] = ()
        self._loaded: frozenset[str] = frozenset()
        self._infos: dict[str, ModelInfo] = {}
        self._failed: dict[str, tuple[int, SourceError | None]] = {}  # digest: when to ask again, and why

    def read(
        self, catalog_changed: bool = False, search: bool = False
    ) -> tuple[ApiReading, SourceError | None]:
        """The reading, and what is missing from it. `search` asks about installed models as well."""
        self._polls += 1
        try:
            loaded = tuple(sorted({m.name: m for m in map(_listed, self._models(routes.PS))}.values()))
        except SourceError:
            self._catalog_due, self._version = 0, None
            raise
        previously, self._loaded = self._loaded, frozenset(model.digest for model in loaded)
        problem = None
        if catalog_changed or self._loaded != previously or self._polls >= self._catalog_due:
            try:
                self._read_catalog()
            except SourceError as error:
                problem = error

        local = [model for model in self._installed if not model.remote] if search else []
        complete = self._ask_about([*loaded, *local])
        unshown = (self._failed[digest][1] for digest in self._loaded & self._failed.keys())
        problem = problem or next(filter(None, unshown), None)
        infos = MappingProxyType(dict(self._infos))
        return ApiReading(self._version, self._installed, loaded, infos, search and complete), problem

    def info(self, model: Installed | PsRow) -> ModelInfo:
        if model.digest not in self._infos:
            shown = self._show(model.name, verbose=False)
            if needs_arrays(shown["model_info"]):
                shown = self._show(model.name, verbose=True)
            self._infos[model.digest] = _info(shown)
        return self._infos[model.digest]

    def _read_catalog(self) -> None:
        self._catalog_due = 0
        version = self._client.call(routes.VERSION).get("version")
        if not isinstance(version, str) or not re.fullmatch(r"[\w.+-]{1,64}", version):
            raise self._wrong_shape(routes.VERSION)
        self._version = version
        self._installed = tuple(
            sorted({m.name: m for m in map(_installed, self._models(routes.TAGS))}.values())
        )
        self._catalog_due = self._polls + CATALOG_EVERY
        current = self._loaded | {model.digest for model in self._installed}
        self._infos = {digest: info for digest, info in self._infos.items() if digest in current}
        self._failed = {digest: failure for digest, failure in self._failed.items() if digest in current}

    def _ask_about(self, models: Iterable[Installed | PsRow]) -> bool:
        """False if time ran out first."""
        deadline = time.monotonic() + SHOW_BUDGET
        for model in models:
            retry_at, _ = self._failed.get(model.digest, (0, None))
            if model.digest in self._infos or self._polls < retry_at or _CLOUD_TAG.search(model.name):
                continue
            if time.monotonic() > deadline:
                return False
            try:
                self.info(model)
                self._failed.pop(model.digest, None)
            except SourceError as error:
                # A model can be deleted while it is loaded.
                deleted = isinstance(error, RefusedError) and error.status == 404
                kept = SourceError(error.cause, error.remedy)  # without the traceback, which holds the reply
                self._failed[model.digest] = (self._polls + SHOW_RETRY_AFTER, None if deleted else kept)
        return True

    def _show(self, name: str, verbose: bool) -> dict[str, Any]:
        body = {"model": name, "verbose": True} if verbose else {"model": name}
        shown = self._client.call(routes.SHOW, body, SHOW_TIMEOUT, without_vocabulary)
        # Models that are not GGUF files have no metadata.
        if not isinstance(shown.get("model_info") or {}, dict) or not shown.keys() & {
            "modelfile",
            "model_info",
        }:
            raise self._wrong_shape(routes.SHOW)
        return shown | {"model_info": shown.get("model_info") or {}}

    def _models(self, path: str) -> list[dict[str, Any]]:
        models = self._client.call(path).get("models", False)
        if models is None:  # Go's empty list
            return []
        if not isinstance(models, list) or not all(isinstance(m, dict) and _name(m) for m in models):
            raise self._wrong_shape(path)
        if len(models) > MAX_MODELS:
            raise SourceError(f"{path} lists over {MAX_MODELS} models, the most we read", "remove some")
        return models

    def _wrong_shape(self, path: str) -> SourceError:
        return SourceError(
            f"{self._client.url}{path} answered with unexpected JSON", "check that it is Ollama"
        )


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _name(model: dict[str, Any]) -> str:
    return _text(model.get("name") or model.get("model")).strip()


def _installed(model: dict[str, Any]) -> Installed:
    name = canonical(_name(model))
    remote = bool(model.get("remote_host") or model.get("remote_model") or _CLOUD_TAG.search(name))
    return Installed(name, _text(model.get("digest")) or name, _count(model.get("size")), remote)


def _listed(model: dict[str, Any]) -> PsRow:
    name = canonical(_name(model))
    details = model["details"] if isinstance(model.get("details"), dict) else {}
    expires = iso_time(_text(model.get("expires_at")))
    return PsRow(
        name=name,
        digest=_text(model.get("digest")) or name,
        family=printable(_text(details.get("family"))[:64]),
        quantization=printable(_text(details.get("quantization_level"))[:64]),
        size=_count(model.get("size")),
        vram=_count(model.get("size_vram")),
        context=_count(model.get("context_length")) or None,
        expires=expires if expires and expires > 0 else None,
    )


def _info(shown: dict[str, Any]) -> ModelInfo:
    # The first FROM is the weights; a second is a projector.
    source = _FROM.search(_text(shown.get("modelfile")))
    parameters = {key: _parameter(value) for key, value in _PARAMETER.findall(_text(shown.get("parameters")))}
    capabilities = shown.get("capabilities")
    projector = bool(shown.get("projector_info"))
    vision = projector or (isinstance(capabilities, list) and "vision" in capabilities)
    model = read_model(shown["model_info"], vision=vision, projector=projector)
    if isinstance(details := shown.get("details"), dict) and details.get("format") == "safetensors":
        model = replace(model, unsizable="it runs on MLX, whose cache grows with use")
    return ModelInfo(
        weights=weights_id(source[1]) if source else None,
        model=model,
        num_ctx=parameters.get("num_ctx"),
        num_batch=parameters.get("num_batch"),
        draft_tokens=parameters.get("draft_num_predict"),
    )


def _parameter(text: str) -> int | None:
    """Go prints a million as 1e+06."""
    try:
        return int(float(text)) or None
    except (ValueError, OverflowError):
        return None
