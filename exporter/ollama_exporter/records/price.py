"""What a model costs in memory, and what that depends on. `sizing.price` works it out."""

from typing import NamedTuple

from ollama_exporter.records.model import Model
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.versions import Version


class Setup(NamedTuple):
    """A model on a server: all that its price depends on, but for the context and the room."""

    model: Model
    version: Version
    requested: Requested
    weights: int
    total_vram: int | None = None
    on_cuda: bool = False
    running: Applied | None = None  # A runner shows which slots, cache type and engine really apply.
    gpu_flash: bool = True  # whether its GPUs have flash attention

    # What a load of this model has shown. Each overrides a rule.
    engine: Engine | None = None
    one_slot: bool | None = None
    host_weights: int | None = None  # with every layer on a GPU
    cache_scale: float = 1  # the logged cache over the predicted one, where they disagree
    draft_cell: int = 0  # bytes for each cell of a separate draft model's cache
    hoards_checkpoints: bool = False
    doubt: str | None = None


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
    checkpoints: int = 0  # of all slots, once a chat has filled the context
    host: int = 0  # the part of the total that stays in RAM when every layer is on a GPU
    gpu_share: float | None = None  # of weights and cache, that the GPUs have room for

    @property
    def gpu(self) -> int:
        return self.total - self.host


class Room(NamedTuple):
    """What models may take, after the reserve and after what others hold."""

    size: int  # of GPU memory, or of RAM where there is no GPU
    on_gpu: bool
    host: int | None = None  # the RAM beside the GPUs
    shared: bool = False  # The GPU works from that RAM.

    @property
    def ram(self) -> int | None:
        return self.host if self.on_gpu else self.size

    def after(self, price: Price) -> "Room":
        """What is left beside a model. It is negative where the model does not fit."""
        if not self.on_gpu:
            return self._replace(size=self.size - price.total)
        host = None if self.host is None else self.host - (price.total if self.shared else price.host)
        return self._replace(size=self.size - price.gpu, host=host)

    def shortfall(self, price: Price) -> int:
        left = self.after(price)
        return max(-left.size, -(left.host or 0), 0)

    def holds(self, price: Price) -> bool:
        return not self.shortfall(price)
