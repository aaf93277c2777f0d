"""A runner's settings: those that were asked for, and those that Ollama applies."""

from dataclasses import dataclass
from enum import StrEnum


class Engine(StrEnum):
    OLLAMA = "ollama"
    LLAMA_CPP = "llama.cpp"
    LLAMA_SERVER = "llama-server"
    MLX = "mlx"


@dataclass(frozen=True, slots=True)
class Requested:
    """What an operator configured. None is unset."""

    context: int = 0
    parallel: int | None = None
    kv_cache_type: str | None = None
    flash_attention: bool | None = None
    batch: int | None = None
    new_engine: bool = False
    draft: int = 0  # the Modelfile's draft_num_predict
    checkpoints: int | None = None  # LLAMA_ARG_CTX_CHECKPOINTS


@dataclass(frozen=True, slots=True)
class Applied:
    """What the runner is told. The context is that of one slot, before padding."""

    engine: Engine
    context: int
    parallel: int
    kv_cache_type: str
    flash_attention: bool
    batch: int
    draft: int = 0  # tokens drafted by the model's own multi-token-prediction layers
    checkpoints: int = 0  # the most that each slot keeps

    def __post_init__(self) -> None:
        # Fields get replaced with what a log said, where an empty type means f16.
        object.__setattr__(self, "kv_cache_type", self.kv_cache_type.strip().lower() or "f16")
        object.__setattr__(self, "parallel", max(self.parallel, 1))
