"""A model in a registry, from its manifest, its parameters and the headers of its weights."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.names import weights_id
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.reference import Reference
from ollama_exporter.records.stored import StoredModel
from ollama_exporter.records.units import format_bytes
from ollama_exporter.records.versions import Version
from ollama_exporter.sizing.metadata import whole
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sources.gguf import Header, read_header
from ollama_exporter.sources.model_files import MAX_SHARDS, add_shard, model_of
from ollama_exporter.sources.registry_client import RegistryClient

_MANIFESTS = (
    "application/vnd.ollama.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_LAYER = "application/vnd.ollama.image."
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_EXTRAS = {"projector": "a projector", "adapter": "an adapter", "draft": "a draft model"}
_MANIFEST_LISTS: Version = (0, 40, 0)
_DRAFT_TOKENS = 4  # Ollama's default for a model with a draft layer


class _Layer(NamedTuple):
    kind: str
    digest: str
    size: int


class RegistryModel:
    """`progress` is told of the bytes of each piece of a header that arrives."""

    def __init__(
        self, client: RegistryClient, reference: Reference, name: str, progress: Callable[[int], None]
    ) -> None:
        self._client, self._reference, self._name, self._progress = client, reference, name, progress

    def read(self, version: Version) -> StoredModel:
        manifest = self._manifest(version)
        layers = self._layers(manifest)
        config = self._blob(manifest["config"].get("digest")) if _has_config(manifest) else {}
        if config.get("remote_host"):
            raise UserError(f"{self._name} is a cloud model and takes no memory here; name a local one")
        if tensors := [layer for layer in layers if layer.kind == "tensor"]:
            model = replace(read_model({}), unsizable="it runs on MLX, whose cache grows with use")
            return StoredModel(ModelInfo(None, model, None, None, None, mlx=True), _size(tensors))
        if not 0 < len(weights := [layer for layer in layers if layer.kind == "model"]) <= MAX_SHARDS:
            raise self._unusable("no GGUF weights" if not weights else f"over {MAX_SHARDS} shards")

        shards: list[Header] = []
        for layer in weights:
            add_shard(shards, self._header(layer), self._name)
        extras = [layer for layer in layers if layer.kind in _EXTRAS]
        last = {layer.kind: layer for layer in layers}
        model = model_of(shards, self._name, projector="projector" in last)
        options = self._blob(last["params"].digest) if "params" in last else {}
        context, batch, drafted = (
            whole(options.get(key)) for key in ("num_ctx", "num_batch", "draft_num_predict")
        )
        drafts = "draft" in last and drafted != 0
        info = ModelInfo(
            weights=weights_id(weights[0].digest),
            model=model,
            num_ctx=context or None,
            num_batch=batch or None,
            draft_tokens=drafted or (_DRAFT_TOKENS if drafts else None),
            split=len(weights) > 1,
        )
        requires = config.get("requires")
        return StoredModel(
            info,
            _size(weights + extras),
            draft_cell=self._draft_cell(last["draft"]) if drafts else 0,
            requires=requires[:32] if isinstance(requires, str) else None,
            notes=tuple(
                f"The weights include {format_bytes(size)} for {what}."
                for kind, what in _EXTRAS.items()
                if (size := _size([layer for layer in extras if layer.kind == kind]))
            ),
        )

    def _manifest(self, version: Version) -> dict[str, Any]:
        """Of a list, the child that Ollama takes on any machine but Apple silicon."""
        path = f"{self._reference.repository}/manifests/{self._reference.tag}"
        manifest = self._client.document(path, self._name, _MANIFESTS)
        if not isinstance(listed := manifest.get("manifests"), list) or not listed:
            return manifest
        order = ("llamacpp", "ggml", "mlx") if version >= _MANIFEST_LISTS else ("ggml", "llamacpp", "mlx")
        children = [child for child in listed if isinstance(child, dict)]
        child = next((child for runner in order for child in children if child.get("runner") == runner), None)
        if not child:
            raise self._unusable("no build for a runner of Ollama's")
        return child if child.get("layers") else self._blob(child.get("digest"))

    def _layers(self, manifest: dict[str, Any]) -> list[_Layer]:
        layers = []
        for entry in manifest["layers"] if isinstance(manifest.get("layers"), list) else ():
            match entry:
                case {"mediaType": str(kind), "digest": str(digest), "size": int(size)} if (
                    0 <= size < 1 << 50
                ):
                    layers.append(_Layer(kind.removeprefix(_LAYER), digest, size))
                case _:
                    raise self._unusable("a layer without a type, a digest or a size")
        return layers

    def _draft_cell(self, layer: _Layer) -> int:
        """A draft's cache stays f16."""
        layers = read_model(self._header(layer).metadata).layers
        widths = sum((kind.keys + kind.values) * count for kind, count in layers.attention)
        return 2 * (widths + layers.draft_width)

    def _header(self, layer: _Layer) -> Header:
        def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                self._progress(len(chunk))
                yield chunk

        what = f"the {layer.kind} layer of {self._name}"
        with contextlib.closing(self._client.ranges(self._path(layer.digest), what, layer.size)) as chunks:
            return read_header(counted(chunks), layer.size, what)

    def _blob(self, digest: object) -> dict[str, Any]:
        return self._client.document(self._path(digest), f"a layer of {self._name}")

    def _path(self, digest: object) -> str:
        if not isinstance(digest, str) or not _DIGEST.fullmatch(digest):
            raise self._unusable("a digest that is not SHA-256")
        return f"{self._reference.repository}/blobs/{digest}"

    def _unusable(self, what: str) -> UserError:
        return UserError(
            f"the manifest of {self._name} at {self._client.host} has {what}; "
            "check that it is a model for Ollama"
        )


def _has_config(manifest: dict[str, Any]) -> bool:
    return isinstance(manifest.get("config"), dict) and bool(manifest["config"].get("digest"))


def _size(layers: list[_Layer]) -> int:
    return sum(layer.size for layer in layers)
