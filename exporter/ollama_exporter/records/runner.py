"""A runner: one process that serves one model's weights."""

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from ollama_exporter.records.logged import Logged
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.price import Price, Room, Setup
from ollama_exporter.records.readings import ModelInfo, PsRow, RunnerProcess
from ollama_exporter.records.settings import Applied, Engine

HOST = "CPU"  # the device that stands for all host memory
_NONE: Mapping[str, int] = MappingProxyType({})


class Failure(StrEnum):
    HOST_MEMORY = auto()
    GPU_MEMORY = auto()
    CACHE_TYPE = auto()
    TIMEOUT = auto()
    KILLED = auto()
    OTHER = auto()


class RunnerFacts(NamedTuple):
    """What a line or a runner's command line says about it. None is not said."""

    weights: str | None = None
    port: int | None = None
    engine: Engine | None = None
    total_context: int | None = None  # context times slots, as the runner was told
    n_ctx: int | None = None  # the same as llama.cpp allocated it, padded
    slot_cells: int | None = None
    parallel: int | None = None
    kv_unified: bool | None = None  # The slots share one cache, and each may use all of it.
    batch: int | None = None
    kv_cache_type: str | None = None
    flash_attention: bool | None = None
    layers_offloaded: int | None = None
    layers_total: int | None = None
    prompt_cache_limit: float | None = None
    requested_context: int | None = None  # only when it was clamped
    trained_context: int | None = None
    refused_cache_type: str | None = None
    parallel_forced: bool | None = None
    context_reduced: bool | None = None
    reduced_from: int | None = None  # the automatic context that did not fit
    gpu_failed: bool | None = None
    embedding: bool | None = None
    has_draft: bool | None = None
    draft_tokens: int | None = None

    def updated(self, newer: "RunnerFacts") -> "RunnerFacts":
        merged: list[Any] = [old if new is None else new for old, new in zip(self, newer, strict=True)]
        return RunnerFacts(*merged)

    @property
    def context(self) -> int | None:
        """Per slot, and unpadded where that is known."""
        if self.total_context and self.parallel:
            return self.total_context // (1 if self.kv_unified else self.parallel)
        return self.slot_cells or (self.n_ctx // self.parallel if self.n_ctx and self.parallel else None)

    @property
    def allocated_context(self) -> int | None:
        return self.n_ctx or self.total_context


class LoadTrouble(NamedTuple):
    """A cause of failure. A load can survive one that is not fatal."""

    reason: Failure
    fatal: bool
    needed: int | None = None
    available: int | None = None


class Configured(NamedTuple):
    """The context that a request without num_ctx gets."""

    tokens: int
    source: str  # modelfile, server or default

    @property
    def origin(self) -> str:
        origins = {"modelfile": "its Modelfile", "server": "OLLAMA_CONTEXT_LENGTH"}
        return origins.get(self.source, "Ollama's default")


class Runner(NamedTuple):
    """From the first line of its load to its end. None is unknown."""

    facts: RunnerFacts
    name: str | None = None
    names: tuple[str, ...] = ()  # every known name on its weights, its own first
    started: float | None = None
    load_seconds: float | None = None
    context_changed: bool = False  # from that of the last load of these weights
    weights: Mapping[str, int] = _NONE  # by device, from the log
    cache: Mapping[str, int] = _NONE
    gpu_ratio: float | None = None
    logged: Logged = Logged()
    ignored_cache_type: str | None = None
    prompt_cache: int | None = None
    prompt_cache_limit: float | None = None
    running: int | None = None  # requests
    checkpoints: int | None = None  # bytes that its slots hold in host memory
    failure: Failure | None = None
    trouble: LoadTrouble | None = None
    cause: str | None = None  # of the failure, in Ollama's words
    after_crash: bool = False  # The runner before it died.
    refused: bool = False  # before anything was allocated

    # From the polls
    ps: PsRow | None = None
    info: ModelInfo | None = None
    process: RunnerProcess | None = None
    up: bool | None = None
    stuck: bool | None = None
    faults_per_second: float | None = None
    gpu_memory: Mapping[str, int] = _NONE

    # From sizing
    configured: Configured | None = None
    applied: Applied | None = None
    parallel_forced: bool | None = None
    setup: Setup | None = None
    unsized: str | None = None  # why there is no setup
    room: Room | None = None
    price: Price | None = None
    fit: int | None = None  # the largest context
    mispredicted: bool | None = None  # The logged cache is not the size that the rules were sure of.

    @property
    def label(self) -> str:
        return self.name or UNKNOWN

    @property
    def identity(self) -> str | None:
        """A log often has only the digest of the weights."""
        return self.name or self.facts.weights

    @property
    def context(self) -> int | None:
        return self.facts.context

    @property
    def vram(self) -> int:
        return (self.ps and self.ps.vram) or 0

    @property
    def weights_bytes(self) -> int | None:
        """As logged, or else as on disk."""
        return sum(self.weights.values()) or (self.setup.weights if self.setup else None)

    @property
    def cache_bytes(self) -> int | None:
        """As logged, or else as expected."""
        return sum(self.cache.values()) or (self.price.cache if self.price else None)

    @property
    def expected_cache(self) -> int | None:
        """By the rules alone. The price follows the log where the two differ."""
        return round(self.price.cache / self.setup.cache_scale) if self.price and self.setup else None

    @property
    def overridden(self) -> bool:
        return bool(self.context and self.configured and self.context != self.configured.tokens)

    @property
    def chosen_by(self) -> str | None:
        if not self.context or not self.configured:
            return None
        return "request" if self.overridden else self.configured.source
