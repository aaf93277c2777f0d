"""Everything known at one moment. Nothing here changes once it is made, and None is unknown."""

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.events.startup import DeviceFound, GpuRejected, ServerSettings
from ollama_exporter.records.failures import Failures
from ollama_exporter.records.history import History
from ollama_exporter.records.hosting import Hosting
from ollama_exporter.records.logs import LogCount
from ollama_exporter.records.period import ALL_TIME, Period
from ollama_exporter.records.price import Room
from ollama_exporter.records.readings import (
    Gpu,
    Installed,
    MemoryReading,
    ModelInfo,
    RunnerProcess,
    SourceState,
)
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.records.runner import Configured, Failure, Runner

FILL_RATIOS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1.0)

CONTEXT_TOKENS = tuple(float(1 << power) for power in range(8, 21))


class Histogram(NamedTuple):
    bounds: tuple[float, ...]
    counts: tuple[int, ...]  # for each bucket alone, and last for what exceeds every bound
    total: float


class Count(StrEnum):
    LOADS = auto()
    CONTEXT_CHANGES = auto()
    REQUESTS = auto()
    LOSSES_BY_NAME = auto()  # those for which the proxy saw the name that was asked for
    DROPPED_TOKENS = auto()
    PROMPT_TOKENS = auto()  # evaluated
    CACHED_TOKENS = auto()
    PREFILL_SECONDS = auto()
    GENERATED_TOKENS = auto()
    GENERATION_SECONDS = auto()


class Cut(NamedTuple):
    request: Request
    holding_context: int | None  # one that would have held it


class ModelTally(NamedTuple):
    """What outlives a model's stay in memory."""

    counts: Mapping[Count | Loss, float] = MappingProxyType({})
    fill: Histogram | None = None
    needed: Histogram | None = None
    last_cut: Cut | None = None
    longest_cuts: tuple[Cut, ...] = ()  # oldest first, each longer than any since
    last_losses: Mapping[Loss, float] = MappingProxyType({})
    last_kills: Mapping[Killer, float] = MappingProxyType({})

    def total(self, *counts: Count | Loss) -> float:
        return sum(self.counts.get(count, 0) for count in counts)


class Server(NamedTuple):
    version: str | None = None
    settings: ServerSettings | None = None
    default_context: Configured | None = None
    started: float | None = None
    resident: int | None = None
    devices: tuple[DeviceFound, ...] | None = None  # the GPUs that it says it uses
    total_vram: int | None = None
    gpu_sizes: Mapping[str, int] = MappingProxyType({})  # by the name in the log
    gpu_lost: str | None = None  # the evidence
    rejected_gpu: GpuRejected | None = None  # only if Ollama has no other
    default_prompt_cache: float | None = None

    @property
    def gpus(self) -> int | None:
        return None if self.devices is None else len(self.devices)


class Visible(NamedTuple):
    """Which events would be seen if they happened. The others have no series."""

    log: bool = False
    kills: bool = False
    chat_cuts: bool = False
    inferred_chat_cuts: bool = False
    shifts: bool = False
    refusals: bool = False
    embedding_cuts: bool = False
    prompts: bool = False  # what llama-server logs of each request: tokens, timings and context fill
    access: bool = False  # the access log, which can be there without the rest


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
    routes: Mapping[tuple[str, str], ProxiedRoute] = MappingProxyType({})  # by model and route
    overrides: Mapping[str, Mapping[str, Override]] = MappingProxyType({})  # by model, then client

    def clients_behind(self, model: Runner) -> list[str]:
        """The clients whose num_ctx explains the context that a model has now, the latest first."""
        asked = sorted(self.overrides.get(model.label, {}).items(), key=lambda item: -item[1].time)
        return [
            client
            for client, (_, tokens, _) in asked
            if tokens and model.context in (tokens, min(tokens, model.facts.trained_context or tokens))
        ]


class Snapshot(NamedTuple):
    now: float | None  # None for a saved log, all of which counts
    unit: str
    polled: float | None
    up: bool | None
    server: Server
    installed: tuple[Installed, ...]
    loaded: tuple[Runner, ...]
    orphans: tuple[RunnerProcess, ...] | None
    memory: MemoryReading | None
    gpus: tuple[Gpu, ...]
    visible: Visible
    tallies: Mapping[str, ModelTally]
    kills: Mapping[tuple[bool, Killer], int]  # by whether the victim was Ollama's
    load_failures: Mapping[Failure, int]
    last_load_failures: Mapping[Failure, float]
    load_durations: Histogram
    evictions: int
    failures: Failures
    requests: Mapping[tuple[str, str], int]  # by route and status
    request_durations: Mapping[str, Histogram]
    sources: tuple[SourceState, ...]
    log_counts: Mapping[str, LogCount]
    proxy: ProxyTally  # empty while the proxy is off
    history: History  # empty unless it was asked for
    room: Room | None = None  # for a model that is not loaded
    hosting: Hosting = Hosting()
    earlier: tuple[tuple[float, Server], ...] = ()  # before each restart, with the time of that restart

    infos: Mapping[str, ModelInfo] = MappingProxyType({})  # of the installed models, by name
    period: Period = ALL_TIME  # what `doctor` was asked about
    whole_room: Room | None = None  # for all models together, as if none were loaded
    reserve: int = 0  # the RAM that a fit leaves free

    def server_at(self, time: float | None) -> Server:
        return next((server for until, server in self.earlier if time and time < until), self.server)

    def runner(self, model: str | None) -> Runner | None:
        """The one that serves a model, or else the last that did."""
        runners = (*self.loaded, *reversed(self.history.runners), *reversed(self.history.unlisted))
        return next((runner for runner in runners if model and runner.identity == model), None)

    def requester(self, runner: Runner) -> str:
        """Who chose its context. Only the proxy sees which client it was."""
        clients = [client for client in self.proxy.clients_behind(runner) if client != "other"]
        return f"a request from {clients[0]}" if clients else "a request"
