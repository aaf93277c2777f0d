"""A runner while it can still change. `frozen` gives the Runner that everything else sees."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ollama_exporter.records.readings import ModelInfo, PsRow, RunnerProcess
from ollama_exporter.records.runner import HOST, Failure, LoadTrouble, Runner, RunnerFacts
from ollama_exporter.records.settings import Engine
from ollama_exporter.records.units import GIB
from ollama_exporter.tracker.runners.placement import Placement

_SLACK = 1.3  # between the host memory that a runner logs and what it holds
_UNLOGGED = GIB  # libraries and compute buffers


class WeightsAndContext(NamedTuple):
    """All that the log has to tell models apart. Names that share weights mostly differ in context."""

    weights: str
    context: int | None


@dataclass(eq=False, slots=True)
class RunnerState:
    facts: RunnerFacts
    started: float | None
    log: str | None = None
    announced: bool = False  # Its first line is in the log.
    registered: bool = False  # The scheduler counts it as loaded, ready or not.
    name: str | None = None
    embedding: bool = False
    pid: int | None = None
    # As of the last poll that listed it.
    ps: PsRow | None = None
    info: ModelInfo | None = None
    process: RunnerProcess | None = None
    faults_per_second: float | None = None
    wanted_cache_type: str | None = None
    placement: Placement = field(default_factory=Placement)
    tried: RunnerFacts = field(default_factory=RunnerFacts)
    in_draft: bool = False
    in_window_cache: bool = False  # Its cells are not the context's.
    trouble: LoadTrouble | None = None
    cause: str | None = None  # of its failure, as Ollama stated it
    died: bool = False  # while it loaded, as far as its lines show
    last_words: str | None = None  # the error that it printed while it loaded
    after_crash: bool = False
    suspected: bool = False  # of being the victim of a kill
    ended: float | None = None
    left: float | None = None  # when the log showed that it was resident no more
    finished: bool = False
    seconds: float | None = None
    context_changed: bool = False
    failure: Failure | None = None
    prompt_cache: int | None = None
    checkpoints: int | None = None
    last_answer: float | None = None
    # On the monotonic clock, to be compared with polls.
    changed_at: float = field(default_factory=time.monotonic)
    gone_at: float | None = None

    @property
    def key(self) -> WeightsAndContext | None:
        return WeightsAndContext(self.facts.weights, self.facts.context) if self.facts.weights else None

    @property
    def has_allocated(self) -> bool:
        by_command_line = self.facts.engine is Engine.LLAMA_SERVER and self.announced
        return bool(
            self.placement.buffers or self.facts.n_ctx or (self.facts.total_context and not by_command_line)
        )

    def could_hold(self, anonymous: int) -> bool:
        """Whether the log allows it that much host memory. Weights may be mapped, and then do not count."""
        logged = self.frozen()
        least = logged.cache.get(HOST, 0) + (self.prompt_cache or 0)
        most = least + logged.weights.get(HOST, 0) + _UNLOGGED
        return not logged.weights or least / _SLACK <= anonymous <= most * _SLACK

    def is_built_again_by(self, facts: RunnerFacts) -> bool:
        """Whether these facts are about another context than the one that it has built."""
        committed_again = facts.total_context and self.facts.allocated_context
        return not self.in_draft and bool(
            committed_again or (self.facts.n_ctx and (facts.n_ctx or facts.layers_total))
        )

    def learn(self, facts: RunnerFacts) -> None:
        # A draft model's lines follow the main context's, and look just like them.
        self.in_draft |= bool(self.facts.n_ctx and (facts.has_draft or facts.n_ctx))
        if self.in_draft:
            facts = RunnerFacts(has_draft=facts.has_draft, prompt_cache_limit=facts.prompt_cache_limit)
        elif self.facts.total_context and not facts.total_context:
            facts = facts._replace(parallel=self.facts.parallel or facts.parallel)
        self.facts = self.facts.updated(facts)

    @property
    def gpu_ratio(self) -> float | None:
        return self.placement.gpu_ratio(self.facts)

    @property
    def refused(self) -> bool:
        never_began = not self.announced and not self.facts.allocated_context and not self.placement.buffers
        too_large = (
            self.failure is Failure.HOST_MEMORY and not self.placement.buffers and not self.facts.n_ctx
        )
        return self.failure is not None and (never_began or too_large)

    @property
    def ignored_cache_type(self) -> str | None:
        wanted = self.facts.refused_cache_type or self.wanted_cache_type
        dropped = self.facts.refused_cache_type or self.facts.kv_cache_type == "f16"
        return wanted if dropped and wanted != "f16" and not self.embedding else None

    def _stated_cause(self) -> str | None:
        """The scheduler's verdict can be as bare as `exit status 2`."""
        cause, words = self.cause, self.last_words
        if cause and words and self.failure is Failure.OTHER and words not in cause and cause not in words:
            return f"{cause}; {words}"
        return cause or words

    def frozen(self) -> Runner:
        runner = Runner(
            facts=self.facts,
            name=self.name,
            started=self.started,
            load_seconds=self.seconds,
            context_changed=self.context_changed,
            ignored_cache_type=self.ignored_cache_type,
            prompt_cache=self.prompt_cache,
            checkpoints=self.checkpoints,
            failure=self.failure,
            trouble=self.trouble,
            cause=self._stated_cause() if self.failure else None,
            after_crash=self.after_crash,
            refused=self.refused,
        )
        return self.placement.added_to(runner)
