"""The lines of one failure, gathered before they are judged."""

import time
from dataclasses import dataclass, field

from ollama_exporter.records.events.failures import ErrorPrinted, Noticed, Panic, Reason, RunnerLost
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.when import When

QUIET = 6.0  # seconds without a line that end one. Ollama can wait 5 for GPU memory before it reloads.
_RANK = {reason: rank for rank, reason in enumerate(Reason)}


@dataclass(eq=False, slots=True)
class Incident:
    at: When
    load: RunnerState | None  # that was under way
    suspects: list[RunnerState]
    requests: list[tuple[RunnerState | None, int]]  # that were open, with their prompt tokens
    words: ErrorPrinted | None = None  # the bare line that says most
    fatal: bool = False
    panic: Panic | None = None
    loss: RunnerLost | None = None  # the server's line that says most
    noticed: set[Noticed] = field(default_factory=set)
    port: int | None = None
    weights: str | None = None
    latest: float | None = None
    seen: float = field(default_factory=time.monotonic)

    def add(self, line: ErrorPrinted | RunnerLost, at: When) -> None:
        self.latest = at.exact
        if at.exact and not self.at.exact:
            self.at = at
        if isinstance(line, ErrorPrinted):
            self.fatal |= line.fatal
            self.panic = line.panic or self.panic
            if not self.words or _RANK[line.reason] < _RANK[self.words.reason]:
                self.words = line
            return
        self.noticed.add(line.noticed)
        self.port, self.weights = self.port or line.port, self.weights or line.weights
        if line.reason and not (
            self.loss and self.loss.reason and _RANK[self.loss.reason] <= _RANK[line.reason]
        ):
            self.loss = line

    def blame_panic_on_runner(self) -> None:
        self.fatal |= self.panic is Panic.UNCAUGHT

    def is_over(self, at: When) -> bool:
        return bool(at.exact and self.latest and abs(at.exact - self.latest) > QUIET)

    def is_another_runners(self, line: ErrorPrinted | RunnerLost) -> bool:
        return isinstance(line, RunnerLost) and bool(line.port and self.port and line.port != self.port)

    @property
    def is_death(self) -> bool:
        return bool(self.fatal or self.loss)

    @property
    def was_serving(self) -> bool:
        """Whether it is about a runner that had loaded, whatever else is loading."""
        return Noticed.IN_REQUEST in self.noticed

    @property
    def may_be_of_a_load(self) -> bool:
        return not (self.load or self.was_serving or (self.is_death and self.suspects))

    @property
    def cause(self) -> tuple[Reason, str]:
        """The runner's own words, unless the server knows better."""
        said = [(line.reason, line.text) for line in (self.words, self.loss) if line and line.reason]
        return min(said, key=lambda cause: _RANK[cause[0]])

    @property
    def is_unexplained(self) -> bool:
        """The runner just went, as it does when it is killed or its server is stopped."""
        hung_up = self.loss and self.loss.noticed is Noticed.IN_REQUEST
        return not self.words and self.cause[0] is (Reason.OTHER if hung_up else Reason.KILLED)
