"""Embedding inputs that are too long. The runner refuses one, and Ollama then sends it cut, if it may."""

import math
from collections import deque

from ollama_exporter.records.request import Loss, Request
from ollama_exporter.tracker.requests.counts import RequestCounts
from ollama_exporter.tracker.requests.trail import OpenRequest
from ollama_exporter.tracker.requests.trails import Trails
from ollama_exporter.tracker.when import When

_MAX_WAITING = 256
_SPECIAL_TOKENS = 4  # by which an input that was cut to a limit can fall short of it


class Embeddings:
    def __init__(self, counts: RequestCounts, trails: Trails) -> None:
        self._counts, self._trails = counts, trails
        self._refused: list[OpenRequest] = []  # by llama-server
        self._too_long: deque[OpenRequest] = deque(maxlen=_MAX_WAITING)  # for a runner from before 0.30
        self._failing = False

    def began(self, began: OpenRequest) -> None:
        tokens = began.request.kept or 0
        for refused in self._refused:
            is_retry = 0 <= (refused.limit or tokens) - tokens <= _SPECIAL_TOKENS
            if is_retry and refused.trail.current is began.trail.current:
                self._refused.remove(refused)
                began.limit = refused.limit or tokens
                began.set(sent=refused.request.sent)
                self._counts.lose(began, Loss.EMBEDDING_CUT_TO_BATCH)
                return

    def ended(self, ended: OpenRequest) -> None:
        request, runner = ended.request, ended.trail.current.runner
        if ended.refused:
            self._refused.append(ended)
            self._count_refusals(self._refused[:-_MAX_WAITING])
            return
        context = (runner and runner.facts.context) or request.context
        if context and (request.sent or 0) >= context - 1:
            if request.losses:  # It is counted once, as cut to the batch.
                ended.set(losses=request.losses | {Loss.EMBEDDING_CUT_TO_CONTEXT})
            else:
                self._counts.lose(ended, Loss.EMBEDDING_CUT_TO_CONTEXT)
        self._counts.add(ended)

    def too_long(self, at: When) -> None:
        """Before 0.30 only the access line tells whether it was cut."""
        # Without a poll, all that tells an embedder is that it has no cache.
        embedders = self._trails.fitting(lambda r: r.embedding if r.info else not r.frozen().cache)
        trail = self._trails.for_line(lambda runner: runner in embedders or not embedders)
        if self._failing:
            self._too_long.clear()
        self._too_long.append(OpenRequest(Request(at.time, embedding=True), trail, at))
        self._failing = False

    @property
    def awaits_retry(self) -> bool:
        return bool(self._refused)

    def answered(self, code: str) -> None:
        if served := code == "200":
            inputs = [] if self._failing else list(self._too_long)
            self._too_long.clear()
        else:
            # One refusal can be logged twice, so what is left over counts only if more requests fail.
            inputs, self._failing = [self._too_long.popleft()] if self._too_long else [], True
            self._count_refusals([each for each in self._refused if not each.trail.current.running])
        for each in inputs:
            self._counts.lose(each, Loss.EMBEDDING_CUT_TO_CONTEXT if served else Loss.REJECTED)
            self._counts.await_client(each)

    def settle(self, before: float) -> None:
        """Those that an idle runner refused before then will not be sent again."""
        idle = (each for each in self._refused if before == math.inf or not each.trail.current.running)
        self._count_refusals([each for each in idle if (each.request.time or 0) < before])

    def _count_refusals(self, refusals: list[OpenRequest]) -> None:
        for refused in refusals:
            self._refused.remove(refused)
            self._counts.lose(refused, Loss.REJECTED_BY_BATCH if refused.limit else Loss.REJECTED)
            self._counts.add(refused)
