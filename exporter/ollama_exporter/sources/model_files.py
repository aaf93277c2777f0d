"""A model in GGUF files on this machine."""

import math
import re
import stat
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.model import Model
from ollama_exporter.records.names import weights_id
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.stored import StoredModel
from ollama_exporter.records.units import KIB
from ollama_exporter.sizing.metadata import whole
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sources.gguf import MAX_TENSORS, Header, read_header

MAX_SHARDS = 256

_CHUNK = 256 * KIB
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)


def read_model_file(path: Path) -> StoredModel:
    """Any shard of a split model stands for all of them."""
    paths = [path]
    if (shard := _SHARD.fullmatch(path.name)) and 0 < int(shard[2]) <= MAX_SHARDS:
        numbers = range(1, int(shard[2]) + 1)
        paths = [path.with_name(f"{shard[1]}-{n:05}-of-{shard[2]}{shard[3]}") for n in numbers]
    shards: list[Header] = []
    size = 0
    for each in paths:
        header, length = _read(each)
        add_shard(shards, header, str(path))
        size += length
    weights = weights_id(str(paths[0].resolve()))
    info = ModelInfo(weights, model_of(shards, str(path)), None, None, None, split=len(shards) > 1)
    projector = next(path.parent.glob("*mmproj*.gguf"), None)
    notes = (f"The projector beside it, {projector.name}, is not counted.",) if projector else ()
    return StoredModel(info, size, notes=notes)


def add_shard(shards: list[Header], header: Header, name: str) -> None:
    """Only the first has the model's metadata."""
    shards.append(header._replace(metadata={}) if shards else header)
    if sum(len(shard.tensors) for shard in shards) > MAX_TENSORS:
        raise UserError(f"{name} has over {MAX_TENSORS:,} tensors, the most that are read; check its shards")


def model_of(shards: Sequence[Header], name: str, projector: bool = False) -> Model:
    metadata = shards[0].metadata
    if (count := whole(metadata.get("split.count")) or 1) > len(shards):
        raise UserError(
            f"{name} is one of {count} shards, and the others were not found; "
            f"keep them together, with names that end like -00001-of-{count:05}.gguf"
        )
    kind = "projector" if metadata.get("general.architecture") == "clip" else metadata.get("general.type")
    if kind in ("projector", "mmproj", "adapter", "imatrix"):
        raise UserError(f"{name} is a model's {kind}, not its weights; name the model's own file")
    if not (tensors := [tensor for shard in shards for tensor in shard.tensors]):
        raise UserError(f"{name} holds no weights; name the model's own file")
    parameters = sum(math.prod(tensor["shape"]) for tensor in tensors)
    return read_model(
        metadata | {"general.parameter_count": parameters}, projector=projector, tensors=tensors
    )


def _read(path: Path) -> tuple[Header, int]:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is not a plain file; name a .gguf file")
        with path.open("rb") as file:
            return read_header(
                iter(partial(file.read, _CHUNK), b""), status.st_size, str(path)
            ), status.st_size
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}); check the path") from None
