"""Finds dropped chat history by having Ollama render the chat twice, with and without truncation.

A render goes through Ollama's scheduler like any request, and would load a model that has gone. So it is
sent only when the runner that served the client is known to be there still: while the client's own stream
holds it, or just after, if nothing that could displace it is under way.
"""

import asyncio
import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import parsedate_to_datetime

import aiohttp

from ollama_exporter.proxy import faults
from ollama_exporter.proxy.native import CHATS, as_native_chat
from ollama_exporter.proxy.overflow import may_overflow
from ollama_exporter.proxy.request import Asked, Json, as_count, as_object
from ollama_exporter.records import routes
from ollama_exporter.records.names import canonical
from ollama_exporter.records.routes import OWN_ADDRESS
from ollama_exporter.sources.endpoint import Endpoint
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.proxied import ProxyClient

# Time for the scheduler to note that a request is over, and to start an unload if one is due.
_SETTLE_SECONDS = 0.02
# An expiry this close to now means a keep-alive of zero, or an unload. The Date header is good to 1 s.
_EXPIRY_MARGIN_SECONDS = 2.0
# Rendering without truncation tokenizes nothing. If it takes longer than this it is waiting in the
# scheduler's queue, where a request that has been given up is skipped.
_GRANT_SECONDS = 1.0
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=60)


@dataclass(eq=False)
class InFlight:
    """A request for inference, from its arrival until both it and its check are over."""

    endpoint: str
    asked: Asked
    name: str | None
    # Names with the same weights share a runner, and /api/ps lists only the one that loaded it.
    runner: str | None
    client: ProxyClient
    streaming: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)
    prompt_tokens: int | None = None
    # It overlapped a request that unloads the model, or one that needs the runner restarted.
    unloaded: bool = False
    contested: bool = False
    # Our renders have been given the runner.
    granted: bool = False
    check: "asyncio.Task[None] | None" = None

    @property
    def unsafe(self) -> bool:
        return self.unloaded or (self.contested and not self.streaming and not self.granted)

    def meet(self, other: "InFlight") -> None:
        self.unloaded |= other.asked.unloads
        self.contested |= (other.name, other.asked.runner_options) != (self.name, self.asked.runner_options)
        self.stop_if_unsafe()

    def stop_if_unsafe(self) -> None:
        if self.check and self.unsafe:
            self.check.cancel()


def _key(name: str) -> str:
    return canonical(name).lower()


class HistoryCheck:
    def __init__(self, session: aiohttp.ClientSession, upstream: Endpoint, tracker: Tracker) -> None:
        self._session = session
        self._url = upstream.url.rstrip("/")
        self._headers = {"X-Forwarded-For": OWN_ADDRESS, "Content-Type": "application/json"}
        if upstream.authorization:
            self._headers["Authorization"] = upstream.authorization
        self._tracker = tracker
        self._in_flight: set[InFlight] = set()
        self._listing = asyncio.Lock()

    def arrive(self, endpoint: str, asked: Asked, client: ProxyClient) -> InFlight:
        name = asked.model and _key(asked.model)
        runner = name and (self._tracker.proxy_weights(name) or name)
        request = InFlight(endpoint, asked, name, runner, client, unloaded=asked.unloads)
        for other in self._in_flight:
            if other.runner == runner or other.name == name:
                other.meet(request)
                if not other.over.is_set():
                    request.meet(other)
        self._in_flight.add(request)
        return request

    def streams(self, request: InFlight) -> None:
        request.streaming = True
        self._begin(request)

    def leave(self, request: InFlight, served: bool, prompt_tokens: int | None) -> None:
        request.streaming, request.prompt_tokens = False, prompt_tokens
        request.over.set()
        request.stop_if_unsafe()
        try:
            if served and not request.check:
                self._begin(request)
        finally:
            if request.check:
                request.check.add_done_callback(lambda _: self._in_flight.discard(request))
            else:
                self._in_flight.discard(request)

    def _begin(self, request: InFlight) -> None:
        truncates = request.endpoint != routes.CHAT or request.asked.document.get("truncate") is not False
        if request.endpoint in CHATS and request.name and truncates and not request.unsafe:
            request.check = asyncio.create_task(self._check(request))

    async def _check(self, request: InFlight) -> None:
        try:
            await asyncio.sleep(_SETTLE_SECONDS)
            if not self._tracker.wants_history_check():
                return
            chat = as_native_chat(request.endpoint, request.asked.document)
            if request.streaming:
                if await self._attempt(request, chat):
                    return
                await request.over.wait()
                await asyncio.sleep(_SETTLE_SECONDS)
            await self._attempt(request, chat)
        except (aiohttp.ClientError, OSError):
            pass  # Ollama is away, which the poll reports.
        except Exception as error:
            faults.report(error)

    async def _attempt(self, request: InFlight, chat: Json) -> bool:
        """Whether the renders were sent."""
        known = self._tracker.proxy_context(chat["model"], request.asked.num_ctx)
        if not may_overflow(chat, known or 0, request.prompt_tokens):
            return False
        async with self._listing:
            loaded, now = await self._loaded()
        # A cloud model is never listed. Its server might ignore the render flag, and generate.
        if not (entry := loaded.get(request.runner)) or not self._stays(request, loaded, now):
            return False
        context = as_count(entry.get("context_length"))
        if not may_overflow(chat, context or 0, request.prompt_tokens):
            return False
        if self._tracker.wants_history_check(rendering=True) and await self._drops(request, chat):
            self._tracker.proxy_dropped_history(chat["model"], context, request.client)
        return True

    async def _loaded(self) -> tuple[dict[str | None, Json], float]:
        """The loaded models by name and by weights, and the time on Ollama's clock."""
        async with self._session.get(
            self._url + routes.PS, headers=self._headers, timeout=_CALL_TIMEOUT, raise_for_status=True
        ) as reply:
            models = (await reply.json()).get("models") or ()
            date = reply.headers.get("Date")
        now = parsedate_to_datetime(date).timestamp() if date else time.time()
        named = {_key(model["name"]): model for model in models}
        return {
            key: named[name] for name in named for key in (name, self._tracker.proxy_weights(name) or name)
        }, now

    def _stays(self, request: InFlight, loaded: dict[str | None, Json], now: float) -> bool:
        others = [other for other in self._in_flight if other is not request and not other.over.is_set()]
        # A model that is waiting to be loaded may have had this one marked for eviction.
        if not request.streaming and any(
            not other.streaming and other.runner not in loaded for other in others
        ):
            return False
        left = datetime.fromisoformat(loaded[request.runner]["expires_at"]).timestamp() - now
        # The expiry moves only when the runner goes idle, so a busy one can show a time long past.
        busy = request.streaming or any(other.runner == request.runner for other in others)
        return left > _EXPIRY_MARGIN_SECONDS or (busy and left < -_EXPIRY_MARGIN_SECONDS)

    async def _drops(self, request: InFlight, chat: Json) -> bool:
        kept = asyncio.create_task(self._render(chat, truncate=True))
        try:
            whole = await asyncio.wait_for(self._render(chat, truncate=False), _GRANT_SECONDS)
            request.granted = True
            # Lengths, because a template may print the time.
            return 0 < await kept < whole
        finally:
            kept.cancel()
            await asyncio.gather(kept, return_exceptions=True)

    async def _render(self, chat: Json, truncate: bool) -> int:
        """The length of the rendered prompt, or 0 if the reply has none."""
        body = json.dumps(chat | {"stream": False, "truncate": truncate, "_debug_render_only": True})
        async with self._session.post(
            self._url + routes.CHAT,
            data=body,
            headers=self._headers,
            timeout=_CALL_TIMEOUT,
            raise_for_status=True,
        ) as reply:
            return len(as_object((await reply.json()).get("_debug_info")).get("rendered_template", ""))
