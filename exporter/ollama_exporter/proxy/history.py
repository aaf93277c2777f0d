"""Finds dropped chat history by having Ollama render the chat twice, with and without truncation.

A render goes through Ollama's scheduler, which loads a model that has gone and restarts its expiry. So a
check lives only while its chat waits for a reply, and asks for the very runner that the chat needs. Whatever
happens to the model meanwhile, the chat is the last to use it. When the reply begins, the check's connections
are closed, and the scheduler skips a request whose connection has closed.
"""

import asyncio
import json
import math
import time
from collections.abc import Mapping

import aiohttp
from multidict import CIMultiDict

from ollama_exporter.proxy import faults
from ollama_exporter.proxy.headers import for_render
from ollama_exporter.proxy.native import CHATS, as_native_chat
from ollama_exporter.proxy.overflow import Overflow
from ollama_exporter.proxy.request import Asked, Json, as_count, as_object
from ollama_exporter.records import routes
from ollama_exporter.records.names import canonical
from ollama_exporter.sources.endpoint import Endpoint
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.bounded import remember
from ollama_exporter.tracker.proxied import ProxyClient

# The longest that a chat waits for its check. Without it, a very short reply could begin first.
_HEAD_START_SECONDS = 0.1
# While a chat's model is not loaded, /api/ps is asked less and less often, between these pauses.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1
_MAX_RUNNERS = 256


class LoadedModels:
    """Asks /api/ps, once for all the chats that want to know."""

    def __init__(self, session: aiohttp.ClientSession, upstream: Endpoint, tracker: Tracker) -> None:
        self._session, self._tracker = session, tracker
        self._url = upstream.url.rstrip("/") + routes.PS
        self._headers = {"X-Forwarded-For": routes.OWN_ADDRESS}
        if upstream.authorization:
            self._headers["Authorization"] = upstream.authorization
        self._asking = asyncio.Lock()
        self.answered = -math.inf
        self._models: list[Json] = []

    async def context(self, model: str, since: float) -> int | None:
        """That of the model's runner, if it is loaded. A cloud model never is."""
        async with self._asking:
            if self.answered < since:
                async with self._session.get(self._url, headers=self._headers) as reply:
                    self._models = (await reply.json()).get("models") or []
                self.answered = time.monotonic()
        runner = self.runner(model)
        listed = (each for each in self._models if self.runner(each["name"]) == runner)
        return as_count(next(listed, {}).get("context_length"))

    def runner(self, model: str) -> str:
        """Names with the same weights share a runner, and /api/ps lists only the one that loaded it."""
        return self._tracker.proxy_weights(model) or canonical(model).lower()


class Check:
    """One chat's. `dropped` stays None unless both renders were answered."""

    def __init__(self, chat: Json) -> None:
        self.chat = chat
        self.dropped: bool | None = None
        self.task: asyncio.Task[None] | None = None
        self.ready = asyncio.Event()  # The chat need not wait any longer.

    async def head_start(self) -> None:
        if self.task:
            timer = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self.ready.set)
            await self.ready.wait()
            timer.cancel()

    def stop(self) -> None:
        if self.task:
            self.task.cancel()


class HistoryChecks:
    def __init__(self, session: aiohttp.ClientSession, upstream: Endpoint, tracker: Tracker) -> None:
        self._session, self._tracker = session, tracker
        self._url = upstream.url.rstrip("/") + routes.CHAT
        self._loaded = LoadedModels(session, upstream, tracker)
        self._options: dict[int, int] = {}  # that each runner was last asked for, both as hashes
        self.overflow = Overflow()

    def begin(
        self, endpoint: str, asked: Asked, client: ProxyClient, headers: CIMultiDict[str]
    ) -> Check | None:
        """None for a request that has no history for Ollama to drop."""
        if not asked.model:
            return None
        runner = hash(self._loaded.runner(asked.model))
        restarts = self._options.get(runner, asked.runner_options) != asked.runner_options
        remember(self._options, runner, asked.runner_options, _MAX_RUNNERS)
        forbidden = endpoint == routes.CHAT and asked.document.get("truncate") is False
        if endpoint not in CHATS or forbidden:
            return None
        try:
            check = Check(as_native_chat(endpoint, asked.document))
        except (ValueError, TypeError):
            return None  # It is malformed, and Ollama will say so.
        context = self._tracker.proxy_context(asked.model, asked.num_ctx)
        if self.overflow.is_possible(check.chat, context or 0) and self._tracker.wants_history_check():
            if restarts:
                check.ready.set()
            check.task = asyncio.create_task(self._run(check, context, client, for_render(headers)))
        return check

    async def _run(
        self, check: Check, expected: int | None, client: ProxyClient, headers: Mapping[str, str]
    ) -> None:
        chat = check.chat
        try:
            context = await self._await_runner(check, expected)
            if self.overflow.is_possible(chat, context) and self._tracker.wants_history_check(rendering=True):
                async with asyncio.TaskGroup() as renders:
                    kept = renders.create_task(self._render(chat, headers, truncate=True))
                    whole = renders.create_task(self._render(chat, headers, truncate=False))
                # Lengths, because a template may print the time.
                if kept.result() and whole.result():
                    check.dropped = kept.result() < whole.result()
                if check.dropped:
                    self._tracker.proxy_dropped_history(chat["model"], context, client)
        except* (aiohttp.ClientError, OSError):
            pass  # The chat meets the same fault, and its client is told.
        except* Exception as errors:
            faults.report(errors.exceptions[0])
        finally:
            check.ready.set()

    async def _await_runner(self, check: Check, expected: int | None) -> int:
        """Returns its context. Loading is left to the chat."""
        began = since = time.monotonic()
        while True:
            if check.ready.is_set():
                pause = min(max((since - began) / 40, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                await asyncio.sleep(max(self._loaded.answered, began) + pause - time.monotonic())
            context = await self._loaded.context(check.chat["model"], since)
            if context and expected in (None, context):
                return context
            check.ready.set()
            since = time.monotonic()

    async def _render(self, chat: Json, headers: Mapping[str, str], truncate: bool) -> int:
        """The length of the rendered prompt, or 0 if the reply has none."""
        body = json.dumps(chat | {"stream": False, "truncate": truncate, "_debug_render_only": True})
        async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as reply:
            return len(as_object((await reply.json()).get("_debug_info")).get("rendered_template", ""))
