"""Where a runner's bytes are, as its load logged them."""

from ollama_exporter.records.events.placement import Buffer, Holds, PlacementEvent, PlacementStep
from ollama_exporter.records.runner import HOST, Runner, RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.units import GIB
from ollama_exporter.tracker.bounded import frozen

# Token embeddings stay in host memory even when every layer is offloaded.
_EMBEDDINGS_SIZE, _EMBEDDINGS_SHARE = 1.5 * GIB, 0.1
_MAX_BUFFERS = 128


class Placement:
    def __init__(self) -> None:
        self.buffers: dict[tuple[Holds, str], int] = {}  # as llama.cpp allocated them
        self._summary: dict[tuple[Holds, str], int] = {}  # as Ollama sums them up
        self._summary_ended = False

    def apply(self, event: PlacementEvent, in_draft: bool) -> None:
        match event:
            case PlacementStep.SUMMARY_ENDED:
                self._summary_ended = True
            case PlacementStep.TRIALS_ENDED:
                self.buffers = {}
            case Buffer(holds, device, size) if len(self.buffers) + len(self._summary) <= _MAX_BUFFERS:
                if not event.from_llama_cpp:
                    if self._summary_ended:
                        self._summary, self._summary_ended = {}, False
                    self._summary[holds, device] = size
                elif size and not (in_draft and holds is Holds.CACHE):
                    self.buffers[holds, device] = size + self.buffers.get((holds, device), 0)

    def added_to(self, runner: Runner) -> Runner:
        return runner._replace(
            weights=frozen(self._by_device(Holds.WEIGHTS, runner.facts)),
            cache=frozen(self._by_device(Holds.CACHE, runner.facts)),
            gpu_ratio=self.gpu_ratio(runner.facts),
        )

    def gpu_ratio(self, facts: RunnerFacts) -> float | None:
        """From the buffers' devices. `offloaded 29/29` is printed even when there is no GPU."""
        weights, cache = self._by_device(Holds.WEIGHTS, facts), self._by_device(Holds.CACHE, facts)
        total = sum(weights.values()) + sum(cache.values())
        if not total or not weights:
            return None
        on_host = weights.get(HOST, 0) + cache.get(HOST, 0)
        all_layers = facts.layers_offloaded == facts.layers_total
        only_embeddings = on_host <= max(_EMBEDDINGS_SIZE, _EMBEDDINGS_SHARE * total) and not cache.get(HOST)
        return 1.0 if all_layers and only_embeddings and on_host < total else 1 - on_host / total

    def _by_device(self, holds: Holds, facts: RunnerFacts) -> dict[str, int]:
        sizes = self.buffers if self.buffers or facts.engine is Engine.LLAMA_CPP else self._summary
        return {device: size for (kind, device), size in sizes.items() if kind is holds}
