"""What a model costs in memory, and what that depends on. `sizing.price` works it out."""

from typing import NamedTuple

from ollama_exporter.records.model import Model
from ollama_exporter.records.settings import Applied, Requested
from ollama_exporter.records.versions import Version


class Room(NamedTuple):
    """What one model may take, after the reserve and after what other models hold."""

    size: int
    on_gpu: bool


class Setup(NamedTuple):
    """A model on a server: all that its price depends on, but for the context and the room."""

    model: Model
    version: Version
    requested: Requested
    weights: int
    total_vram: int | None = None
    on_cuda: bool = False
    running: Applied | None = None  # A runner shows which slots, cache type and engine really apply.


class Price(NamedTuple):
    requested: Requested
    applied: Applied
    cache: int  # the KV cache and the recurrent state
    recurrent: int
    per_token: int
    total: int
    failure: str | None  # why the load would fail
    doubt: str | None  # why the cache's size is not exact
    fits: bool | None = None
