"""Finds the runner behind a line about a request. `trail.py` says what there is to go by."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from ollama_exporter.records.events.requests import PromptBegan, PromptSaved, RunnerAsked, Task
from ollama_exporter.tracker.requests.contexts import has_slot
from ollama_exporter.tracker.requests.saves import explains, has_even_cache, has_saved, saver_among
from ollama_exporter.tracker.requests.trail import GAP, IMPOSSIBLE, POSSIBLE, Trail
from ollama_exporter.tracker.runners.known import MAX_RESIDENT, Runners
from ollama_exporter.tracker.runners.runner import RunnerState

_MAX_UNKNOWN = 32


class Trails:
    def __init__(self, runners: Runners) -> None:
        self._runners = runners
        self._known: dict[RunnerState, Trail] = {}
        self._asked: Counter[str] = Counter()  # requests that hold a runner, by its weights
        self._answered: RunnerState | None = None  # the last load whose request has been answered
        self.unknown: list[Trail] = []
        self.names_busy_slots = False
        self.knows_all = False  # The server's start is in the log, or a poll has listed its runners.
        self.incomplete = False  # Ollama has runners whose loads are not in the log.

    def __iter__(self) -> Iterator[Trail]:
        return iter([*self._known.values(), *self.unknown])

    def of(self, runner: RunnerState) -> Trail:
        if runner not in self._known:
            self._known[runner] = Trail(runner)
        return self._known[runner]

    def find(self, runner: RunnerState) -> Trail | None:
        return self._known.get(runner)

    def fitting(self, fits: Callable[[RunnerState], bool], first: bool = False) -> list[RunnerState]:
        """`first` is for a task whose number shows that its runner is new."""
        fitting = [runner for runner in self._runners.resident.values() if fits(runner)]
        # A poll can see a model go before its last lines have been read.
        fitting = [runner for runner in fitting if runner.gone_at is None] or fitting
        if not fitting and (first or self.knows_all) and (loading := self._runners.loading) and fits(loading):
            return [loading]  # The line that ends its load was lost.
        return fitting

    def embeds(self, runner: RunnerState) -> bool | None:
        if runner.facts.embedding is not None:
            return runner.facts.embedding
        trail = self._known.get(runner)
        return runner.embedding if runner.info or runner.embedding else trail.embeds if trail else None

    def generates(self, runner: RunnerState) -> bool:
        return not self.embeds(runner)

    def for_line(self, fits: Callable[[RunnerState], bool]) -> Trail:
        """For a line that has no task."""
        return self._among(self.fitting(fits))

    def for_task(self, began: PromptBegan, last_used: int | None) -> Trail:
        """`last_used` is when the task's slot was, if that was logged."""

        def fits(runner: RunnerState) -> bool:
            return has_slot(runner, began.cells) and (began.embedding or not self.embeds(runner))

        task = began.task
        fitting = self.fitting(fits, first=not task or task[1] <= 1)
        if began.embedding:
            # A chat with num_keep 0 looks the same, so a runner that generates stays in if its numbers fit.
            likely = (
                r for r in fitting if self.embeds(r) is not False or (task and self.of(r).expects(task))
            )
            fitting = list(likely) or fitting
        if not task:
            return self._among(fitting)
        fitting = [r for r in fitting if task[0] < (r.facts.parallel or task[0] + 1)] or fitting
        alike = (t for t in self.unknown if (t.cells, t.embeds) == (began.cells, began.embedding))
        fits_by_trail = {
            trail: trail.fit(task, self.names_busy_slots) for trail in (*map(self.of, fitting), *alike)
        }
        if new := next(filter(self._is_new, fitting), None):
            # The request that caused the last load is about to run.
            fits_by_trail[self.of(new)] += task[1] == 0
        best = max(fits_by_trail.values(), default=IMPOSSIBLE)
        likeliest = [trail for trail, fit in fits_by_trail.items() if fit == best]
        # A runner that has left no trail yet fits anything, and so does a busy one.
        if len(likeliest) == 1 and (best > POSSIBLE or (best == POSSIBLE and self._is_only(likeliest[0]))):
            trail = likeliest[0]
        else:
            possible = [runner for runner in fitting if fits_by_trail[self.of(runner)] >= GAP]
            tied = (
                runner for each in likeliest for runner in ([each.runner] if each.runner else each.suspects)
            )
            trail = self._among([r for r in tied if r] if best > POSSIBLE else possible or fitting)
            if (
                best > POSSIBLE
                and not trail.runner
                and all(each.runner and each.released for each in likeliest)
            ):
                trail.tied = tuple(t.runner for t in sorted(likeliest, key=lambda t: t.released) if t.runner)
        self._follow(trail, began, task)
        if trail.tied and last_used and not trail.last_used and task[0] not in trail.lengths:
            trail.last_used = last_used
            self._break_tie(trail.tied)
        return trail.current

    def saved(self, event: PromptSaved) -> Trail | None:
        """A runner saves a slot's prompt just before it starts a task."""
        holders = [
            t for t in self if any(n == event.tokens and s not in t.running for s, n in t.lengths.items())
        ]
        if len(holders) > 1:
            holders = [t for t in holders if not (t.runner and self._rules_out(t.runner, event))]
        if len(holders) != 1:
            return None
        trail = holders[0]
        if (runner := trail.runner) and self._rules_out(runner, event):
            # This trail has strayed to another runner.
            self._known[runner] = Trail(runner, whole=False)
            others = self.fitting(lambda other: other is not runner and has_slot(other, trail.cells))
            trail.runner, trail.suspects = None, dict.fromkeys([*others, *[None] * self.incomplete])
            trail.saves.clear()
            self.unknown.append(trail)
        trail.expected = True
        if event not in trail.saves:
            trail.saves.append(event)
        if not trail.runner:
            left = [s for s in trail.suspects if not (s and self._rules_out(s, event))]
            saver = saver_among(left, trail.saves)
            self.narrow(trail, [saver] if saver else left)
        return trail.current

    def _rules_out(self, runner: RunnerState, saved: PromptSaved) -> bool:
        """Only a model whose cache is the same for each token has a size to go by."""
        # Where runners are missing from the log, a trail can stray before it has shown any size.
        has_size = explains(runner, self.of(runner).saves) or (self.incomplete and has_even_cache(runner))
        return has_size and not has_saved(runner, saved)

    def asked(self, event: RunnerAsked) -> None:
        self._asked[event.weights] = max(self._asked[event.weights] + (-1 if event.done else 1), 0)
        if runner := self._runners.resident.get(event.weights):
            trail = self.of(runner)
            trail.expected = self._asked[event.weights] > (0 if event.done else len(trail.running))
        if len(self._asked) > MAX_RESIDENT:
            self._asked.clear()

    def answered(self) -> None:
        history = self._runners.history
        if history and history[-1].finished:
            self._answered = history[-1]

    def narrow(self, trail: Trail, left: Collection[RunnerState | None]) -> None:
        """Evidence that rules out every suspect is at fault itself."""
        if not trail.runner and left:
            trail.suspects = {suspect: trail.suspects[suspect] for suspect in left}
            if len(left) == 1 and (runner := next(iter(left))):
                self.identify(trail, runner)

    def identify(self, trail: Trail, runner: RunnerState) -> None:
        if trail in self.unknown:
            self.unknown.remove(trail)
        self.of(runner).absorb(trail)

    def join(self, earlier: Trail, task: Trail) -> bool:
        """Takes a line without a task to be about a task, unless they are known to be of two runners."""
        earlier, task = earlier.current, task.current
        if earlier.runner and not task.runner and earlier.runner in task.suspects:
            self.identify(task, earlier.runner)
        elif not earlier.runner and (
            task.runner in earlier.suspects or not task.runner or not earlier.suspects
        ):
            if earlier in self.unknown:
                self.unknown.remove(earlier)
            task.absorb(earlier)
        return earlier.current is task.current

    def drop_ended(self) -> list[Trail]:
        """Forgets the trails of runners that have gone, and returns them."""
        alive = {*self._runners.resident.values(), self._runners.loading}
        ended = [self._known.pop(runner) for runner in list(self._known) if runner not in alive]
        for position, trail in enumerate(reversed(self.unknown)):
            gone = any(trail.suspects) and alive.isdisjoint(filter(None, trail.suspects))
            if gone or position >= _MAX_UNKNOWN or (trail.last < 0 and not trail.waiting):
                ended.append(trail)
        if dropped := set(ended):
            self.unknown = [trail for trail in self.unknown if trail not in dropped]
        return ended

    def clear(self) -> None:
        self._known, self.unknown, self.incomplete, self.knows_all = {}, [], False, True
        self._asked.clear()

    def _break_tie(self, tied: tuple[RunnerState, ...]) -> None:
        """Runners that were warmed up alike go on alike, but their slots were last used in a known order."""
        trails = [trail for trail in self.unknown if trail.last_used and set(tied) <= set(trail.tied)]
        if len(trails) == len(tied):
            for trail, runner in zip(sorted(trails, key=lambda t: t.last_used or 0), tied, strict=True):
                self.narrow(trail, [runner] if runner in trail.suspects else [])

    def _is_new(self, runner: RunnerState) -> bool:
        history = self._runners.history
        return bool(history) and runner is history[-1] and runner is not self._answered

    def _is_only(self, trail: Trail) -> bool:
        return not self.incomplete and bool(trail.runner)

    def _among(self, runners: Sequence[RunnerState]) -> Trail:
        if self._asked:
            runners = [r for r in runners if self._asked[r.facts.weights or ""] or self._is_new(r)] or runners
        if len(set(runners)) == 1 and not self.incomplete:
            return self.of(runners[0])
        trail = Trail(None, [*runners, None] if self.incomplete else runners)
        self.unknown.append(trail)
        return trail

    def _follow(self, trail: Trail, began: PromptBegan, task: Task) -> None:
        unbroken = trail.goes_on_with(task)
        trail.breaks += not unbroken and not trail.running
        if task[1] <= trail.last and not trail.running:
            trail.last, trail.next = -1, None  # It was reloaded unseen.
        trail.cells, trail.embeds, trail.expected = began.cells, began.embedding, False
        trail.last = max(trail.last, task[1])
        for suspect in trail.suspects:
            own = self.of(suspect) if suspect else None
            if own and not own.running and own.next is not None:
                trail.suspects[suspect] = own.breaks
        self.narrow(trail, [s for s in trail.suspects if not s or self.of(s).fit(task, False) != IMPOSSIBLE])
        if trail.merged_into or not trail.runner or not unbroken:
            return
        # Its numbers have gone on as they should, so a task that began while it was idle was another's.
        for other in list(self.unknown):
            if other.suspects.get(trail.runner) == trail.breaks:
                self.narrow(other, [suspect for suspect in other.suspects if suspect is not trail.runner])
