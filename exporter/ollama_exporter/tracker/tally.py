"""One model's counts."""

import math
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate, islice

from ollama_exporter.records.events.kills import Killer
from ollama_exporter.records.history import Kind, Occurrences, Trouble
from ollama_exporter.records.request import Loss, Request, Traffic
from ollama_exporter.records.snapshot import CONTEXT_TOKENS, FILL_RATIOS, Count, Cut, ModelTally
from ollama_exporter.records.thresholds import NEARLY_FULL, WINDOW
from ollama_exporter.sizing.cache import round_up
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.buckets import Buckets

_SLICE = 120  # seconds of the window that expire together
_MAX_CLIENTS = 256
_MAX_CUTS = 64
_DIGITS = 3  # that are kept of each request's size


class Tally:
    def __init__(self, windowed: bool) -> None:
        """A live server's troubles expire. A saved log's all count."""
        self._windowed = windowed
        self.counts: defaultdict[Count | Loss, float] = defaultdict(float)
        self.last_kills: dict[Killer, float] = {}
        self.since = time.monotonic()
        self.frozen: ModelTally | None = None
        self._fill, self._needed = Buckets(FILL_RATIOS), Buckets(CONTEXT_TOKENS)
        self._sizes: Counter[int] = Counter()
        self._most = self._unmeasured = 0
        self._last_cut: Cut | None = None
        self._longest_cuts: list[Cut] = []
        self._last_losses: dict[Loss, float] = {}
        self._troubles: dict[tuple[Kind, float], Occurrences] = {}
        self._clients: Counter[tuple[Kind, float, str]] = Counter()

    def add(self, request: Request, counted: bool, fill: float | None) -> None:
        """A request that has ended."""
        if fill and NEARLY_FULL < fill <= 1 and not request.losses:
            self.note(Trouble.NEARLY_FULL, request.time, request.kept or 0, request.context)
        if not counted:
            return
        counts, needed = self.counts, request.needed_tokens
        counts[Count.REQUESTS] += 1
        counts[Count.PROMPT_TOKENS] += request.evaluated
        counts[Count.CACHED_TOKENS] += request.cached
        counts[Count.PREFILL_SECONDS] += request.prefill_seconds
        counts[Count.GENERATED_TOKENS] += request.generated
        counts[Count.GENERATION_SECONDS] += request.generation_seconds
        if fill:
            self._fill.add(fill)
        if needed:
            self._needed.add(needed)
            self._sizes[_rounded(needed)] += 1
            self._most = max(self._most, needed)
            self._unmeasured += request.is_unmeasured

    def add_fill(self, fill: float) -> None:
        self._fill.add(fill)

    def lose(
        self, loss: Loss, when: float | None, counted: bool, sent: int | None, limit: int | None
    ) -> None:
        self.counts[loss] += counted
        if when:
            self._last_losses[loss] = max(self._last_losses.get(loss, 0), when)
        self.note(loss, when, sent or 0, limit)

    def cut(self, cut: Cut) -> None:
        request = cut.request
        if not self._last_cut or (request.time or 0) >= (self._last_cut.request.time or 0):
            self._last_cut = cut
        if request.sent:
            cuts = sorted([*self._longest_cuts, cut], key=lambda each: -(each.request.time or 0))
            self._longest_cuts = []
            for each in cuts:
                if not self._longest_cuts or (each.request.sent or 0) > (
                    self._longest_cuts[0].request.sent or 0
                ):
                    self._longest_cuts.insert(0, each)
            del self._longest_cuts[1:-_MAX_CUTS]

    def killed(self, killer: Killer, when: float) -> None:
        self.last_kills[killer] = max(self.last_kills.get(killer, 0), when)

    def note(self, kind: Kind, when: float | None, value: float = 0, limit: int | None = None) -> None:
        self._extend((kind, self._slice(when)), Occurrences(1, value, limit, when))

    def note_client(self, kind: Kind, when: float | None, client: str) -> None:
        key = (kind, self._slice(when), client)
        if key not in self._clients and len(self._clients) >= _MAX_CLIENTS:
            current = (each for each in self._clients.most_common() if self._is_current(each[0][1]))
            self._clients = Counter(dict(islice(current, _MAX_CLIENTS // 2)))
        self._clients[key] += 1

    def absorb(self, other: "Tally") -> None:
        for count, amount in other.counts.items():
            self.counts[count] += amount
        self._fill.absorb(other._fill)
        self._needed.absorb(other._needed)
        self._sizes += other._sizes
        self._clients += other._clients
        self._most, self._unmeasured = max(self._most, other._most), self._unmeasured + other._unmeasured
        for cut in filter(None, (*other._longest_cuts, other._last_cut)):
            self.cut(cut)
        for loss, when in other._last_losses.items():
            self._last_losses[loss] = max(self._last_losses.get(loss, 0), when)
        for killer, when in other.last_kills.items():
            self.killed(killer, when)
        for key, events in other._troubles.items():
            self._extend(key, events)

    def freeze(self) -> ModelTally:
        self.frozen = self.frozen or ModelTally(
            counts=frozen(self.counts),
            fill=self._fill.frozen() if self._fill else None,
            needed=self._needed.frozen() if self._needed else None,
            last_cut=self._last_cut,
            longest_cuts=tuple(self._longest_cuts),
            last_losses=frozen(self._last_losses),
            last_kills=frozen(self.last_kills),
        )
        return self.frozen

    def troubles(self) -> dict[Kind, Occurrences]:
        troubles: dict[Kind, Occurrences] = {}
        for (kind, start), events in self._troubles.items():
            if self._is_current(start):
                troubles[kind] = troubles[kind].joined(events) if kind in troubles else events
        return troubles

    def clients(self) -> dict[Kind, tuple[tuple[str, int], ...]]:
        clients: defaultdict[Kind, Counter[str]] = defaultdict(Counter)
        for (kind, start, client), times in self._clients.items():
            if self._is_current(start):
                clients[kind][client] += times
        return {kind: tuple(each.most_common()) for kind, each in clients.items()}

    def traffic(self) -> Traffic | None:
        if not (requests := self._sizes.total()):
            return None
        sizes = sorted(self._sizes)
        ranks = list(accumulate(map(self._sizes.__getitem__, sizes)))
        p50, p99 = (min(sizes[bisect_left(ranks, math.ceil(requests * q))], self._most) for q in (0.5, 0.99))
        return Traffic(requests, p50, p99, self._most, self._unmeasured)

    def _slice(self, when: float | None) -> float:
        return (when or 0) // _SLICE * _SLICE if self._windowed else 0

    def _is_current(self, slice_start: float) -> bool:
        return not self._windowed or -WINDOW < time.time() - slice_start < WINDOW + _SLICE

    def _extend(self, key: tuple[Kind, float], events: Occurrences) -> None:
        if key in self._troubles:
            events = self._troubles[key].joined(events)
        else:
            self._troubles = {old: each for old, each in self._troubles.items() if self._is_current(old[1])}
        self._troubles[key] = events


def _rounded(tokens: int) -> int:
    """Up, so that the sizes take little room, but never past the power of two that holds them."""
    step: int = 10 ** max(len(str(tokens)) - _DIGITS, 0)
    return min(round_up(tokens, step), 1 << (tokens - 1).bit_length())
