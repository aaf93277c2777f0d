"""Cuts that Ollama logs before its runner has the request. From 0.30 a task follows each."""

import math
from collections import deque

from ollama_exporter.records.events.requests import Answered, ChatCut, PromptCut
from ollama_exporter.records.request import Loss, Request
from ollama_exporter.tracker.requests.contexts import context_behind, cuts_at
from ollama_exporter.tracker.requests.counts import RequestCounts
from ollama_exporter.tracker.requests.trail import OpenRequest
from ollama_exporter.tracker.requests.trails import Trails
from ollama_exporter.tracker.when import When

_MAX_WAITING = 256


class Cuts:
    def __init__(self, counts: RequestCounts, trails: Trails) -> None:
        self._counts, self._trails = counts, trails
        self._prompts: deque[OpenRequest] = deque(maxlen=_MAX_WAITING)
        self._chats: deque[OpenRequest] = deque(maxlen=_MAX_WAITING)

    def prompt_cut(self, event: PromptCut, at: When) -> None:
        trail = self._trails.for_line(lambda runner: cuts_at(runner, event, self._trails.embeds(runner)))
        request = Request(at.time, context=context_behind(event), sent=event.prompt, kept=event.kept)
        cut = OpenRequest(request, trail, at)
        self._prompts.append(cut)
        self._counts.lose(cut, Loss.PROMPT_CUT)

    def chat_cut(self, _: ChatCut, at: When) -> None:
        chat = OpenRequest(Request(at.time), self._trails.for_line(self._trails.generates), at)
        self._chats.append(chat)
        self._counts.lose(chat, Loss.HISTORY_DROPPED)

    def task_began(self, began: OpenRequest) -> None:
        """The newest cut is taken, because an older one may be of a request that was given up."""
        tokens = began.request.kept or 0
        prompts = (
            cut for cut in reversed(self._prompts) if cut.request.kept and abs(cut.request.kept - tokens) <= 1
        )
        for waiting, alike in ((self._prompts, prompts), (self._chats, reversed(self._chats))):
            if cut := next((cut for cut in alike if self._trails.join(cut.trail, began.trail)), None):
                waiting.remove(cut)
                began.continue_from(cut)

    def answered(self, line: Answered, at: When, tasks_follow: bool) -> None:
        """The access line is all there is of a request's end before 0.30, and of one that was given up."""
        if line.code not in (("499",) if tasks_follow else ("200", "499", "500")):
            return
        began = (at.time or 0) - line.seconds
        for waiting in (self._prompts, self._chats):
            if cut := next((cut for cut in waiting if began <= (cut.at.time or math.inf)), None):
                waiting.remove(cut)
                self._counts.tell_client(cut, line)

    def clear(self) -> None:
        self._prompts.clear()
        self._chats.clear()
