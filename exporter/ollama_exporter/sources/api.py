"""Ollama's API: the version, the installed and loaded models, and each one's metadata."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from ollama_exporter.records import routes, versions
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.names import canonical, weights_id
from ollama_exporter.records.readings import ApiReading, Installed, ModelInfo, PsRow
from ollama_exporter.records.times import iso_time
from ollama_exporter.records.units import printable
from ollama_exporter.sizing.model import needs_arrays, read_model
from ollama_exporter.sources.client import Client, RefusedError
from ollama_exporter.sources.vocabulary import without_vocabulary

MAX_MODELS = 5000
MAX_CHILDREN = 16
CATALOG_EVERY = 3  # polls. /api/tags reads every manifest, and what it says seldom changes.
SHOW_BUDGET = 2.0  # seconds in one poll. The next poll goes on from there.
SHOW_TIMEOUT = 15.0
SHOW_RETRY_AFTER = 6  # polls
LISTING_AGE = 0.5  # seconds after which /api/ps is too old to be compared with the processes

_FROM = re.compile(r"^FROM +(.+?)\s*$", re.MULTILINE)
_PARAMETER = re.compile(r"^(num_ctx|num_batch|draft_num_predict) +(\d[\d.e+]{0,15})\s*$", re.MULTILINE)
_CLOUD_TAG = re.compile(r"[:-]cloud$")
# 0.40.0 and 0.40.1 also list a converted model under such a name.
_SHADOW_NAME = re.compile(r"(?:llamacpp|ggml|mlx):[0-9a-f]{64}")
_RUNNERS = ("llamacpp", "ggml", "mlx")  # as Ollama prefers them, but on Apple silicon


class _Child(NamedTuple):
    """One of the local manifests of a manifest list."""

    digest: str
    runner: str
    preferred: bool


class Api:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._polls = 0
        self._catalog_due = 0
        self._version: str | None = None
        self._tags: dict[str, list[Installed]] = {}  # by name. Up to 0.40.1 each child has a row.
        self._lists: dict[str, tuple[_Child, ...]] = {}  # by the digest of each child
        self._loaded: frozenset[str] = frozenset()
        self._ever_loaded = False
        self._infos: dict[str, ModelInfo] = {}
        self._without_tensors: set[str] = set()  # digests
        self._failed: dict[str, tuple[int, SourceError | None]] = {}  # digest: when to ask again, and why

    def read(
        self, catalog_changed: bool = False, search: bool = False
    ) -> tuple[ApiReading, SourceError | None]:
        """The reading, and what is missing from it.

        The installed models are asked about once any has been loaded, since they may share its weights or
        its settings, or else with `search`.
        """
        self._polls += 1
        previously, loaded = self._loaded, self._read_loaded()
        problem = None
        if catalog_changed or self._loaded != previously or self._polls >= self._catalog_due:
            try:
                self._read_catalog()
            except SourceError as error:
                problem = error

        self._ever_loaded |= bool(loaded)
        search, began = search or self._ever_loaded, time.monotonic()
        local = [model for rows in self._tags.values() for model in rows if search and not model.remote]
        complete = self._ask_about([*loaded, *local])
        if time.monotonic() - began > LISTING_AGE:
            previously, loaded = self._loaded, self._read_loaded()
            self._catalog_due = self._catalog_due if self._loaded == previously else 0
            self._ask_about(model for model in loaded if model.digest not in previously)
        unshown = (self._failed[digest][1] for digest in self._loaded & self._failed.keys())
        problem = problem or next(filter(None, unshown), None)
        installed = tuple(map(self._preferred, self._tags.values()))
        preferred = {model.digest for model in installed}
        loaded.sort(key=lambda model: (model.name, model.digest not in preferred, model.digest))
        infos = MappingProxyType(dict(self._infos))
        return ApiReading(self._version, installed, tuple(loaded), infos, search and complete), problem

    def info(self, model: Installed | PsRow, with_tensors: bool = True) -> ModelInfo:
        if not self._knows(model, with_tensors):
            request: dict[str, Any] = {"model": model.name}
            shown = self._show(request)
            children = _children(shown)
            self._lists |= {child.digest: children for child in children}
            # The runner in /api/ps won't do: it is llamacpp for any GGUF file, whatever its manifest says.
            if (child := _child_for(model, children)) and not child.preferred:
                request |= {"runner": child.runner}
                shown = self._show(request)
            gguf = not _is_mlx(shown)
            withheld = gguf and versions.parse_version(self._version) >= versions.TENSORS_ONLY_IF_VERBOSE
            withheld = withheld and "tensors" not in shown
            if (withheld and with_tensors) or (gguf and needs_arrays(shown["model_info"])):
                shown, withheld = self._show(request | {"verbose": True}), False
            self._infos[model.digest] = _info(shown)
            self._without_tensors.discard(model.digest)
            if withheld:
                self._without_tensors.add(model.digest)
        return self._infos[model.digest]

    def _knows(self, model: Installed | PsRow, with_tensors: bool) -> bool:
        return model.digest in self._infos and not (with_tensors and model.digest in self._without_tensors)

    def _read_loaded(self) -> list[PsRow]:
        try:
            loaded = {(model.name, model.digest): model for model in map(_listed, self._models(routes.PS))}
        except SourceError:
            self._catalog_due, self._version = 0, None
            raise
        self._loaded = frozenset(digest for _, digest in loaded)
        return list(loaded.values())

    def _preferred(self, rows: list[Installed]) -> Installed:
        children = self._lists.get(rows[0].digest, ())
        preferred = next((child.digest for child in children if child.preferred), None)
        model = next((row for row in rows if row.digest == preferred), rows[0])
        digests = {row.digest for row in rows} | {child.digest for child in children}
        return model._replace(children=tuple(sorted(digests))) if len(digests) > 1 else model

    def _read_catalog(self) -> None:
        self._catalog_due = 0
        version = self._client.call(routes.VERSION).get("version")
        if not isinstance(version, str) or not re.fullmatch(r"[\w.+-]{1,64}", version):
            raise self._wrong_shape(routes.VERSION)
        self._version = version
        tags: dict[str, list[Installed]] = {}
        for model in map(_installed, sorted(self._models(routes.TAGS), key=_preference)):
            if not _SHADOW_NAME.fullmatch(model.name):
                tags.setdefault(model.name, []).append(model)
        self._tags = dict(sorted(tags.items()))
        self._catalog_due = self._polls + CATALOG_EVERY
        on_disk = {model.digest for rows in tags.values() for model in rows}
        on_disk |= {child.digest for digest in on_disk for child in self._lists.get(digest, ())}
        current = self._loaded | on_disk
        self._lists = {digest: children for digest, children in self._lists.items() if digest in on_disk}
        self._infos = {digest: info for digest, info in self._infos.items() if digest in current}
        self._without_tensors &= current
        self._failed = {digest: failure for digest, failure in self._failed.items() if digest in current}

    def _ask_about(self, models: Iterable[Installed | PsRow]) -> bool:
        """False if time ran out first."""
        deadline = time.monotonic() + SHOW_BUDGET
        for model in models:
            retry_at, _ = self._failed.get(model.digest, (0, None))
            # Tensors can come with megabytes of vocabulary, so they wait until a model is loaded.
            with_tensors = isinstance(model, PsRow)
            if self._knows(model, with_tensors) or self._polls < retry_at or _CLOUD_TAG.search(model.name):
                continue
            if time.monotonic() > deadline:
                return False
            try:
                self.info(model, with_tensors)
                self._failed.pop(model.digest, None)
            except SourceError as error:
                # A model can be deleted while it is loaded.
                deleted = isinstance(error, RefusedError) and error.status == 404
                kept = SourceError(error.cause, error.remedy)  # without the traceback, which holds the reply
                self._failed[model.digest] = (self._polls + SHOW_RETRY_AFTER, None if deleted else kept)
        return True

    def _show(self, request: dict[str, Any]) -> dict[str, Any]:
        shown = self._client.call(routes.SHOW, request, SHOW_TIMEOUT, without_vocabulary)
        # Models that are not GGUF files have no metadata.
        if not isinstance(shown.get("model_info") or {}, dict) or not shown.keys() & {
            "modelfile",
            "model_info",
        }:
            raise self._wrong_shape(routes.SHOW)
        # An array that was left out is null, or from 0.40 empty.
        metadata = (shown.get("model_info") or {}).items()
        return shown | {"model_info": {key: None if value == [] else value for key, value in metadata}}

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


def _details(model: dict[str, Any]) -> dict[str, Any]:
    return model["details"] if isinstance(model.get("details"), dict) else {}


def _is_mlx(model: dict[str, Any]) -> bool:
    return model.get("runner") == "mlx" or _details(model).get("format") == "safetensors"


def _preference(model: dict[str, Any]) -> int:
    runner = _details(model).get("runner")
    return _RUNNERS.index(runner) if runner in _RUNNERS else len(_RUNNERS)


def _children(shown: dict[str, Any]) -> tuple[_Child, ...]:
    manifests = shown["manifests"] if isinstance(shown.get("manifests"), list) else []
    return tuple(
        _Child(
            _text(m.get("digest")).removeprefix("sha256:"), _text(m.get("runner")), bool(m.get("selected"))
        )
        for m in manifests[:MAX_CHILDREN]
        if isinstance(m, dict)
    )


def _child_for(model: Installed | PsRow, children: tuple[_Child, ...]) -> _Child | None:
    """A model that was loaded before its conversion to a list has the weights of the ggml child."""
    former = "mlx" if isinstance(model, PsRow) and model.mlx else "ggml"
    own = (child for child in children if child.digest == model.digest)
    return next(own, None) or next((child for child in children if child.runner == former), None)


def _installed(model: dict[str, Any]) -> Installed:
    name = canonical(_name(model))
    remote = bool(model.get("remote_host") or model.get("remote_model") or _CLOUD_TAG.search(name))
    modified = iso_time(_text(model.get("modified_at")))
    return Installed(name, _text(model.get("digest")) or name, _count(model.get("size")), remote, modified)


def _listed(model: dict[str, Any]) -> PsRow:
    name = canonical(_name(model))
    details = _details(model)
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
        mlx=_is_mlx(model),
    )


def _info(shown: dict[str, Any]) -> ModelInfo:
    # The first FROM is the weights; a second is a projector.
    source = _FROM.search(_text(shown.get("modelfile")))
    parameters = {key: _parameter(value) for key, value in _PARAMETER.findall(_text(shown.get("parameters")))}
    capabilities = shown.get("capabilities")
    projector = bool(shown.get("projector_info"))
    vision = projector or (isinstance(capabilities, list) and "vision" in capabilities)
    model = read_model(shown["model_info"], vision=vision, projector=projector, tensors=shown.get("tensors"))
    if _is_mlx(shown):
        model = replace(model, unsizable="it runs on MLX, whose cache grows with use")
    return ModelInfo(
        weights=weights_id(source[1]) if source else None,
        model=model,
        num_ctx=parameters.get("num_ctx"),
        num_batch=parameters.get("num_batch"),
        draft_tokens=parameters.get("draft_num_predict"),
        mlx=_is_mlx(shown),
        split=(_count(shown["model_info"].get("split.count")) or 0) > 1,
    )


def _parameter(text: str) -> int | None:
    """Go prints a million as 1e+06."""
    try:
        return int(float(text)) or None
    except (ValueError, OverflowError):
        return None
