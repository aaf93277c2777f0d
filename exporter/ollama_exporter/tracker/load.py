"""One load of one model, as far as the log and the polls have shown it."""

import time
from dataclasses import dataclass, field

from ollama_exporter.grammar.events import HOST, Failure, Holds, LoadFacts, LoadTrouble
from ollama_exporter.history import PastLoad
from ollama_exporter.sizing import Runner
from ollama_exporter.units import GIB

Placement = dict[tuple[Holds, str], int]

# Token embeddings stay in host memory even when every layer is offloaded.
_EMBEDDINGS_SIZE, _EMBEDDINGS_SHARE = 1.5 * GIB, 0.1
_MAX_DEVICES = 64


@dataclass(eq=False, slots=True)
class Load:
    facts: LoadFacts
    started: float | None
    announced: bool = False  # Its first line is in the log.
    model: str | None = None
    embedding: bool = False
    pid: int | None = None
    wanted_cache_type: str | None = None
    buffers: Placement = field(default_factory=dict)  # as llama.cpp allocated them
    summary: Placement = field(default_factory=dict)  # as Ollama sums them up
    summary_ended: bool = False
    tried: LoadFacts = field(default_factory=LoadFacts)
    in_draft: bool = False
    trouble: LoadTrouble | None = None
    suspected: bool = False  # of being the victim of a kill
    ended: float | None = None
    finished: bool = False
    seconds: float | None = None
    context_changed: bool = False
    failure: Failure | None = None
    prompt_cache: int | None = None
    last_answer: float | None = None
    # On the monotonic clock, to be compared with polls.
    changed_at: float = field(default_factory=time.monotonic)
    gone_at: float | None = None

    def place(self, placement: Placement, holds: Holds, device: str, size: int) -> None:
        if (holds, device) in placement or len(placement) < _MAX_DEVICES:
            placement[holds, device] = size

    def by_device(self, holds: Holds) -> dict[str, int]:
        allocated = self.buffers or self.facts.runner is Runner.LLAMA_CPP
        placement = self.buffers if allocated else self.summary
        return {device: size for (kind, device), size in placement.items() if kind is holds}

    @property
    def refused(self) -> bool:
        never_began = not self.announced and not self.facts.allocated_context and not self.buffers
        too_large = self.failure is Failure.HOST_MEMORY and not self.buffers and not self.facts.n_ctx
        return self.failure is not None and (never_began or too_large)

    @property
    def ignored_cache_type(self) -> str | None:
        wanted = self.facts.refused_cache_type or self.wanted_cache_type
        dropped = self.facts.refused_cache_type or self.facts.kv_cache_type == "f16"
        return wanted if dropped and wanted != "f16" and not self.embedding else None

    @property
    def gpu_ratio(self) -> float | None:
        """From the buffers' devices. `offloaded 29/29` is printed even when there is no GPU."""
        weights, cache = self.by_device(Holds.WEIGHTS), self.by_device(Holds.CACHE)
        total = sum(weights.values()) + sum(cache.values())
        if not total or not weights:
            return None
        on_host = weights.get(HOST, 0) + cache.get(HOST, 0)
        all_layers = self.facts.layers_offloaded == self.facts.layers_total
        only_embeddings = on_host <= max(_EMBEDDINGS_SIZE, _EMBEDDINGS_SHARE * total) and not cache.get(HOST)
        return 1.0 if all_layers and only_embeddings and on_host < total else 1 - on_host / total

    def frozen(self) -> PastLoad:
        return PastLoad(
            time=self.started,
            model=self.model,
            facts=self.facts,
            weights=self.by_device(Holds.WEIGHTS),
            cache=self.by_device(Holds.CACHE),
            gpu_ratio=self.gpu_ratio,
            ignored_cache_type=self.ignored_cache_type,
            prompt_cache=self.prompt_cache,
            seconds=self.seconds,
            context_changed=self.context_changed,
            failure=self.failure,
            trouble=self.trouble,
            refused=self.refused,
        )
