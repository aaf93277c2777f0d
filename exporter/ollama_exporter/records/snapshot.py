"""Everything known at one moment. Nothing here changes once it is made, and None is unknown."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from ollama_exporter.records.events import Failure, Killer, RunnerFacts, ServerSettings
from ollama_exporter.records.logs import LogCount
from ollama_exporter.records.readings import (
    Gpu,
    Installed,
    MemoryReading,
    PsRow,
    RunnerProcess,
    SourceState,
)
from ollama_exporter.records.settings import Applied
from ollama_exporter.sizing.forecast import Forecast


class Histogram(NamedTuple):
    bounds: tuple[float, ...]
    counts: tuple[int, ...]  # for each bucket alone, and last for what exceeds every bound
    total: float


class Count(StrEnum):
    CUTS = auto()
    DROPPED_TOKENS = auto()
    CHAT_CUTS = auto()
    SHIFTS = auto()
    REJECTED = auto()
    LOADS = auto()
    CONTEXT_CHANGES = auto()
    PROMPT_TOKENS = auto()
    PREFILL_SECONDS = auto()
    GENERATED_TOKENS = auto()
    GENERATION_SECONDS = auto()


class Cut(NamedTuple):
    time: float | None
    model: str | None
    prompt: int | None
    kept: int | None
    context: int | None
    needed: int | None  # the context that would have held it


class ModelTally(NamedTuple):
    """What outlives a model's stay in memory."""

    counts: Mapping[Count, float] = {}
    fill: Histogram | None = None
    last_cut: Cut | None = None
    last_chat_cut: float | None = None
    last_kills: Mapping[Killer, float] = {}


class Configured(NamedTuple):
    """The context that a request without num_ctx gets."""

    tokens: int
    source: str  # modelfile, server or default

    @property
    def origin(self) -> str:
        origins = {"modelfile": "its Modelfile", "server": "OLLAMA_CONTEXT_LENGTH"}
        return origins.get(self.source, "Ollama's default")


class Server(NamedTuple):
    version: str | None = None
    settings: ServerSettings | None = None
    default_context: Configured | None = None
    started: float | None = None
    resident: int | None = None
    gpus: int | None = None
    total_vram: int | None = None
    gpu_sizes: Mapping[str, int] = {}  # by the name in the log
    gpu_lost: str | None = None  # the evidence

    def caps_batch(self, applied: Applied) -> bool:
        """Without flash attention CUDA gets 512 at most, and 256 on a small card, whatever the context."""
        return not applied.flash_attention and any("cuda" in gpu for gpu in self.gpu_sizes)


class Room(NamedTuple):
    """What one model may take, after the reserve and after what other models hold."""

    size: int
    on_gpu: bool


class LoadedModel(NamedTuple):
    listed: PsRow
    facts: RunnerFacts
    context: int | None
    trained_context: int | None
    configured: Configured | None
    applied: Applied | None
    ignored_cache_type: str | None
    parallel_forced: bool | None
    weights: Mapping[str, int]  # by device, from the log
    cache: Mapping[str, int]
    gpu_ratio: float | None
    forecast: Forecast | None
    unsized: str | None  # why there is no forecast
    exact: bool
    room: Room | None
    fit: int | None
    runner_up: bool | None
    process: RunnerProcess | None
    faults_per_second: float | None
    gpu_memory: Mapping[str, int]
    prompt_cache: int | None
    prompt_cache_limit: float | None
    stuck: bool | None

    @property
    def name(self) -> str:
        return self.listed.name

    @property
    def weights_bytes(self) -> int | None:
        """As logged, or else as on disk."""
        return sum(self.weights.values()) or (self.forecast.weights if self.forecast else None)

    @property
    def cache_bytes(self) -> int | None:
        """As logged, or else as expected."""
        return sum(self.cache.values()) or (self.forecast.cache_bytes if self.forecast else None)

    @property
    def overridden(self) -> bool:
        return bool(self.context and self.configured and self.context != self.configured.tokens)

    @property
    def chosen_by(self) -> str | None:
        if not self.context or not self.configured:
            return None
        return "request" if self.overridden else self.configured.source


class Visible(NamedTuple):
    """Which events would be seen if they happened. The others have no series."""

    log: bool = False
    kills: bool = False
    chat_cuts: bool = False
    shifts: bool = False
    prompts: bool = False  # refusals, token counts, timings and context fill


class Usage(NamedTuple):
    """As Ollama's replies give it."""

    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    load_seconds: float | None = None
    prefill_seconds: float | None = None
    generation_seconds: float | None = None


class ProxiedRoute(NamedTuple):
    requests: Mapping[str, int]  # by status
    in_flight: int
    stream_errors: int
    usage: Usage
    first_token: Histogram | None
    fill: Histogram | None


class Override(NamedTuple):
    """One client's requests that set num_ctx."""

    requests: int
    tokens: int | None  # the last that it asked for, until the model is unloaded
    time: float


class ProxyTally(NamedTuple):
    routes: Mapping[tuple[str, str], ProxiedRoute] = {}  # by model and route
    overrides: Mapping[str, Mapping[str, Override]] = {}  # by model, then client

    def clients_behind(self, model: LoadedModel) -> list[str]:
        """The clients whose num_ctx explains the context that a model has now, the latest first."""
        asked = sorted(self.overrides.get(model.name, {}).items(), key=lambda item: -item[1].time)
        return [
            client
            for client, (_, tokens, _) in asked
            if tokens and model.context in (tokens, min(tokens, model.trained_context or tokens))
        ]


class Snapshot(NamedTuple):
    polled: float | None
    up: bool | None
    server: Server
    installed: tuple[Installed, ...]
    models: tuple[LoadedModel, ...]
    orphans: tuple[RunnerProcess, ...] | None
    memory: MemoryReading | None
    gpus: tuple[Gpu, ...]
    room: Room | None  # for a model that is not loaded
    visible: Visible
    tallies: Mapping[str, ModelTally]
    kills: Mapping[tuple[bool, Killer], int]  # by whether the victim was Ollama's
    load_failures: Mapping[Failure, int]
    last_load_failures: Mapping[Failure, float]
    load_durations: Histogram
    evictions: int
    requests: Mapping[tuple[str, str], int]  # by route and status
    request_durations: Mapping[str, Histogram]
    sources: tuple[SourceState, ...]
    log_counts: Mapping[str, LogCount]
    proxy: ProxyTally = ProxyTally()  # empty while the proxy is off
