"""What the server said about itself when it last started."""

from collections.abc import Sequence

from ollama_exporter.grammar.settings import from_environment
from ollama_exporter.records import versions
from ollama_exporter.records.events.startup import (
    DefaultContext,
    DeviceFound,
    GpuRejected,
    Notice,
    Rejection,
    ServerEvent,
    ServerSettings,
    ServerStarted,
)
from ollama_exporter.records.readings import Gpu, Observation
from ollama_exporter.records.runner import Configured
from ollama_exporter.records.snapshot import Server
from ollama_exporter.sizing.fit import DEFAULT_PROMPT_CACHE
from ollama_exporter.sizing.settings import default_context
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.when import When

_GPU_MISSED_FOR = 7 * 86400  # seconds after which a GPU that has gone is taken to have been removed
_MAX_DEVICES = 64


class ServerLog:
    def __init__(self) -> None:
        self._had_gpus_until: float | None = None
        self._had_gpus: list[DeviceFound] = []
        self._starting = False
        self._version: str | None = None
        self._started: float | None = None
        self._default_context: int | None = None
        self._discovery_timed_out = False
        self._devices: list[DeviceFound] = []
        self._rejected: GpuRejected | None = None
        self.settings: ServerSettings | None = None

    @property
    def gpus(self) -> list[DeviceFound] | None:
        return [device for device in self._devices if device.library != "cpu"] if self._devices else None

    def apply(self, event: ServerEvent, at: When) -> bool:
        """True if this is the first line of a new server."""
        # The settings are logged just before `Listening on`, but an extract may have only one of them.
        restarted = isinstance(event, ServerSettings) or (
            isinstance(event, ServerStarted) and not self._starting
        )
        if restarted:
            self._forget(at)
        match event:
            case ServerSettings():
                self.settings, self._starting = event, True
            case ServerStarted(version):
                self._version, self._starting = version, False
            case DeviceFound() if len(self._devices) < _MAX_DEVICES:
                self._devices.append(event)
            case GpuRejected(why) if (
                why.is_integrated and self.settings and self.settings.integrated_gpu is False
            ):
                pass
            case GpuRejected(why) if not self._rejected or why.value < self._rejected.why.value:
                self._rejected = event
            case DefaultContext(tokens):
                self._default_context = tokens
            case Notice.GPU_DISCOVERY_TIMED_OUT:
                self._discovery_timed_out = True
        return restarted

    def describe(self, seen: Observation | None, last_load: RunnerState | None) -> Server:
        process = seen.processes.server if seen and seen.processes else None
        version = (seen.api.version if seen and seen.api else None) or self._version
        settings, prompt_cache = self.settings, None
        if process and process.environment is not None:
            own = from_environment(process.environment)
            # The log has neither the prompt cache's limit nor an explicit "flash attention off".
            flash_attention = (settings and settings.flash_attention) or own.flash_attention
            settings = (settings or own)._replace(
                flash_attention=flash_attention,
                prompt_cache_limit=own.prompt_cache_limit,
                checkpoints=own.checkpoints,
            )
            prompt_cache = DEFAULT_PROMPT_CACHE if own.prompt_cache_limit is None else own.prompt_cache_limit
        host_gpus = [gpu for gpu in (seen and seen.gpus) or () if not gpu.integrated]
        gpus = self.gpus
        overhead = settings.gpu_overhead if settings else 0
        vram = None if gpus is None else sum(max((gpu.total or 0) - overhead, 0) for gpu in gpus)
        if last_load and (last_load.started or 0) < (self._started or 0):
            last_load = None
        is_meant = bool(settings and settings.gpus_hidden)
        lost = None if is_meant else self._gpu_lost(seen, host_gpus, last_load)
        rejected = None if is_meant else self._rejected_gpu(seen, host_gpus, last_load)
        if rejected and rejected.why is not Rejection.BASIC_GRAPHICS:
            lost = "Ollama found a GPU and rejected it"
        return Server(
            version=version,
            settings=settings,
            default_context=self._default(version, settings, vram),
            started=process.started if process else self._started,
            resident=process.resident if process else None,
            devices=None if gpus is None else tuple(gpus),
            total_vram=vram,
            gpu_sizes=frozen(
                {f"{gpu.library}{n}": gpu.total for n, gpu in enumerate(gpus or ()) if gpu.total}
            ),
            default_prompt_cache=prompt_cache,
            gpu_lost=lost,
            rejected_gpu=rejected,
        )

    def _forget(self, at: When) -> None:
        if gpus := self.gpus:
            self._had_gpus, self._had_gpus_until = gpus, at.time
        self._started, self._discovery_timed_out, self._devices = at.time, False, []
        self._version = self._default_context = self.settings = self._rejected = None

    def _default(
        self, version: str | None, settings: ServerSettings | None, vram: int | None
    ) -> Configured | None:
        if not settings:
            return None
        release = versions.parse_version(version)
        default = self._default_context or default_context(release, vram)
        # Older servers log their built-in default as if the variable had been set to it.
        is_builtin = release < versions.DEFAULT_CONTEXT_BY_VRAM and settings.context == default
        if settings.context and not is_builtin:
            return Configured(settings.context, "server")
        return Configured(default, "default") if default else None

    def _recent_gpus(self, seen: Observation | None) -> list[DeviceFound]:
        since = seen.time - self._had_gpus_until if seen and self._had_gpus_until else 0
        return self._had_gpus if since < _GPU_MISSED_FOR else []

    def _rejected_gpu(
        self, seen: Observation | None, host_gpus: Sequence[Gpu], runner: RunnerState | None
    ) -> GpuRejected | None:
        """It matters only when Ollama is left with no other."""
        if not self._rejected or self.gpus or (runner and runner.gpu_ratio):
            return None
        if self.gpus is None:
            # A live server is about to list its devices. Later searches reject those that it does without.
            is_telling = self._version or self._rejected.why is Rejection.OLD_DRIVER
            return self._rejected if is_telling and not seen else None
        # Integrated graphics are no substitute for a card that has gone missing.
        had_card = any(not gpu.integrated for gpu in self._recent_gpus(seen))
        lacks_card = had_card or host_gpus or self._discovery_timed_out
        return None if self._rejected.why.is_integrated and lacks_card else self._rejected

    def _gpu_lost(
        self, seen: Observation | None, host_gpus: Sequence[Gpu], runner: RunnerState | None
    ) -> str | None:
        if self.gpus == []:
            if had := self._recent_gpus(seen):
                return f"Ollama found no GPU when it started, but had {len(had)} before"
            if host_gpus:
                return f"this host has a GPU ({host_gpus[0].id}), but Ollama found none when it started"
            if self._discovery_timed_out:
                return "GPU discovery timed out when Ollama started, and it went on with the CPU alone"
        elif runner and runner.gpu_ratio == 0 and (offloaded := runner.facts.layers_offloaded):
            claim = f"{offloaded}/{runner.facts.layers_total} layers offloaded"
            return f"the last load says {claim}, but all its buffers are in host memory"
        elif runner and runner.gpu_ratio == 0 and runner.facts.gpu_failed and self.gpus:
            return "the GPU failed to initialise in the last load, which ran on the CPU alone"
        return None
