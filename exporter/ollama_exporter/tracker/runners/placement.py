"""Where a runner's bytes are, as its load logged them."""

from ollama_exporter.records.events.placement import (
    Buffer,
    Described,
    FreeRam,
    Holds,
    Overflow,
    PlacementEvent,
    PlacementStep,
    WindowCells,
)
from ollama_exporter.records.logged import FreeVram, Logged
from ollama_exporter.records.runner import HOST, Runner, RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.units import GIB
from ollama_exporter.records.values import size as parse_size
from ollama_exporter.tracker.bounded import frozen

# Embeddings stay in RAM even when every layer is offloaded. More than this is not embeddings alone.
_EMBEDDINGS_SIZE, _EMBEDDINGS_SHARE = 3.75 * GIB, 0.1
_PER_LAYER_EMBEDDINGS = dict.fromkeys(("gemma3n", "gemma4"), 7 * GIB)  # unquantised
_TOKEN_EMBEDDINGS = 1.5 * GIB
_MAX_BUFFERS = 128
_MAX_GPUS = 64


class Placement:
    def __init__(self) -> None:
        self.buffers: dict[tuple[Holds, str], int] = {}  # as llama.cpp allocated them
        self._summary: dict[tuple[Holds, str], int] = {}  # as Ollama sums them up
        self._summary_ended = False
        self._logged = Logged()
        self._gpus: dict[tuple[str, str], FreeVram] = {}
        self._metadata: dict[str, str] = {}
        self._overflows = False

    def apply(self, event: PlacementEvent, in_draft: bool) -> None:
        match event:
            case PlacementStep.SUMMARY_ENDED:
                self._summary_ended = True
            case PlacementStep.TRIALS_ENDED:
                self.buffers = {}
                self._logged = self._logged._replace(window_cells=0, window_cache=0, draft_cache=0)
            case Buffer() if len(self.buffers) + len(self._summary) <= _MAX_BUFFERS:
                self._add(event, in_draft)
            case FreeRam(free, total):
                self._logged, self._gpus = self._logged._replace(free_ram=free, total_ram=total), {}
            case FreeVram(library, name) if len(self._gpus) < _MAX_GPUS:
                self._gpus[library, name] = event
            case Described(name, value) if not in_draft:
                self._metadata.setdefault(name, value)
            case WindowCells(cells) if not in_draft:
                self._logged = self._logged._replace(window_cells=cells, window_cache=0)
            case Overflow(layers):
                self._overflows |= layers > 0

    def _add(self, buffer: Buffer, in_draft: bool) -> None:
        holds, device, size, from_llama_cpp = buffer
        logged = self._logged
        if not from_llama_cpp:
            if self._summary_ended:
                self._summary, self._summary_ended = {}, False
            self._summary[holds, device] = size
        elif in_draft and holds in (Holds.CACHE, Holds.STATE):
            self._logged = logged._replace(draft_cache=logged.draft_cache + size)
        elif size:
            # The sliding-window cache is announced, and is a device's second.
            if holds is Holds.CACHE and (logged.window_cells or (holds, device) in self.buffers):
                self._logged = logged._replace(window_cache=logged.window_cache + size)
            self.buffers[holds, device] = size + self.buffers.get((holds, device), 0)

    def added_to(self, runner: Runner) -> Runner:
        facts = runner.facts
        weights, ratio = self._weights(facts), self.gpu_ratio(facts)
        logged = self._logged._replace(
            gpus=tuple(self._gpus.values()),
            file_size=parse_size(self._metadata.get("file size")),
            host_weights=weights.get(HOST, 0) if ratio == 1 else None,
            metadata=tuple(self._metadata.items()),
            recurrent=sum(self._by_device(facts, Holds.STATE).values()),
        )
        cache = self._by_device(facts, Holds.CACHE, Holds.STATE)
        return runner._replace(weights=frozen(weights), cache=frozen(cache), gpu_ratio=ratio, logged=logged)

    def gpu_ratio(self, facts: RunnerFacts) -> float | None:
        """From the buffers' devices. `offloaded 29/29` is printed even when there is no GPU."""
        weights, cache = self._weights(facts), self._by_device(facts, Holds.CACHE, Holds.STATE)
        total = sum(weights.values()) + sum(cache.values())
        if not total or not weights:
            return None
        on_host = weights.get(HOST, 0) + cache.get(HOST, 0)
        if on_host < total and not cache.get(HOST) and self._only_embeddings(on_host, total, facts):
            return 1.0
        return 1 - on_host / total

    def _only_embeddings(self, on_host: int, total: int, facts: RunnerFacts) -> bool:
        if facts.layers_offloaded != facts.layers_total or self._overflows:
            return False
        tables = _PER_LAYER_EMBEDDINGS.get(self._metadata.get("arch", ""), _EMBEDDINGS_SIZE)
        if not facts.layers_total:  # Nothing says that the host has no layers.
            tables = _TOKEN_EMBEDDINGS
        return on_host <= max(tables, _EMBEDDINGS_SHARE * total)

    def _weights(self, facts: RunnerFacts) -> dict[str, int]:
        weights = self._by_device(facts, Holds.WEIGHTS, Holds.MAPPED_WEIGHTS)
        mapped = self.buffers.get((Holds.MAPPED_WEIGHTS, HOST), 0)
        on_gpus = sum(weights.values()) - weights.get(HOST, 0)
        if mapped and on_gpus and not self._only_embeddings(mapped, mapped + on_gpus, facts):
            weights[HOST] -= self._overlap(mapped, on_gpus, facts)
        return weights

    def _overlap(self, mapped: int, on_gpus: int, facts: RunnerFacts) -> int:
        """What the host's span of the file covers of the weights that are on GPUs."""
        if file_size := parse_size(self._metadata.get("file size")):
            return min(max(mapped + on_gpus - file_size, 0), mapped, on_gpus)
        if mapped < on_gpus or not facts.layers_total or facts.layers_offloaded in (None, facts.layers_total):
            return 0
        # The span is either the whole file or the host's layers alone, and their number tells which.
        share = (facts.layers_offloaded or 0) / facts.layers_total
        return on_gpus if abs(on_gpus / mapped - share) < abs(on_gpus / (mapped + on_gpus) - share) else 0

    def _by_device(self, facts: RunnerFacts, *kinds: Holds) -> dict[str, int]:
        sizes = self.buffers if self.buffers or facts.engine is Engine.LLAMA_CPP else self._summary
        found: dict[str, int] = {}
        for (kind, device), size in sizes.items():
            if kind in kinds:
                found[device] = found.get(device, 0) + size
        return found
