"""What the proxy reports, and its tallies."""

import re
import time
from collections import Counter, deque
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ollama_exporter.records import routes, versions
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.names import UNKNOWN, canonical
from ollama_exporter.records.readings import ModelInfo, Observation
from ollama_exporter.records.request import Loss
from ollama_exporter.records.routes import EMBEDDING, GENERATING
from ollama_exporter.records.snapshot import (
    FILL_RATIOS,
    Count,
    Override,
    ProxiedRoute,
    ProxyTally,
    Server,
    Usage,
    Visible,
)
from ollama_exporter.records.thresholds import NEARLY_FULL
from ollama_exporter.sizing.settings import configured_context
from ollama_exporter.tracker.bounded import frozen
from ollama_exporter.tracker.buckets import Buckets
from ollama_exporter.tracker.proxy_requests import Passed, ProxyRequests
from ollama_exporter.tracker.proxy_requests import ProxyClient as ProxyClient
from ollama_exporter.tracker.runners.runner import RunnerState
from ollama_exporter.tracker.tallies import Tallies

FIRST_TOKEN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)

_LOCAL_SUFFIX = re.compile(r": *local$", re.IGNORECASE)
_MAX_WAITING = 1024
_ECHO_SECONDS = 10.0  # for which the log may still show a truncation that the proxy is counting


class ProxyLabels(NamedTuple):
    """The labels under which a running request is shown."""

    model: str
    endpoint: str


class Refuser(Enum):
    """Who found a prompt too long, to judge by the reply."""

    OLLAMA = auto()
    RUNNER = auto()


class ProxiedRequest(NamedTuple):
    """A finished request."""

    model: str | None  # as the client spelled it
    status: int
    served: bool = False  # Ollama ran the model, and so knows its name
    usage: Usage = Usage()
    first_token_seconds: float | None = None
    stream_failed: bool = False
    fills_context: bool = False  # The prompt went into one context, whose size can be known.
    num_ctx: int | None = None
    client: ProxyClient = ProxyClient()
    refused_by: Refuser | None = None
    dropped_history: bool | None = None  # None if that was not checked
    seconds: float = 0  # since it was passed on


class _Prompt(NamedTuple):
    labels: ProxyLabels
    tokens: int
    num_ctx: int | None
    ended: float  # on the monotonic clock


class _Route:
    def __init__(self) -> None:
        self.requests = Counter({"200": 0})
        self.in_flight = self.stream_errors = 0
        self.usage: list[float] = [0] * len(Usage._fields)
        self.first_token = Buckets(FIRST_TOKEN_SECONDS)
        self.fill = Buckets(FILL_RATIOS)

    def frozen(self) -> ProxiedRoute:
        return ProxiedRoute(
            requests=frozen(self.requests),
            in_flight=self.in_flight,
            stream_errors=self.stream_errors,
            usage=Usage._make(self.usage),
            first_token=self.first_token.frozen() if self.first_token else None,
            fill=self.fill.frozen() if self.fill else None,
        )


class Proxied:
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._routes: dict[ProxyLabels, _Route] = {}
        self._overrides: dict[str, dict[str, Override]] = {}
        # The first prompt to a model can end before a poll has learnt the model's context.
        self._waiting: deque[_Prompt] = deque(maxlen=_MAX_WAITING)
        self._names: dict[str, str] = {}  # by their lower case
        self._infos: dict[str, ModelInfo] = {}
        self._loaded: dict[str, RunnerState] = {}
        self._server = Server()
        self._visible = Visible()
        self._echoes_until = 0.0
        self.requests = ProxyRequests(self.weights)
        self.is_on = self.can_render = False

    def observe(
        self, seen: Observation, server: Server, loaded: Sequence[RunnerState], visible: Visible
    ) -> None:
        self._server, self._visible = server, visible
        self._loaded = {runner.ps.name: runner for runner in loaded if runner.ps}
        if api := seen.api:
            models = [(m.name, m.digest) for m in api.installed] + [(m.name, m.digest) for m in api.loaded]
            self._names = {name.lower(): name for name, _ in models}
            self._infos = {name: api.infos[digest] for name, digest in models if digest in api.infos}
            if api.version:
                # A build that calls itself 0.0.0 could be of any age, and an old one would generate.
                version = versions.parse_version(api.version)
                self.can_render = versions.RENDERS_UNTRUNCATED <= version < versions.NEWEST
        for name, runner in self._loaded.items():
            for endpoint in EMBEDDING if runner.embedding else GENERATING:
                self._route(ProxyLabels(name, endpoint))
        for _ in range(len(self._waiting)):
            prompt = self._waiting.popleft()
            if not self._fill(prompt, polled_since=prompt.ended < seen.began) and prompt.ended >= seen.began:
                self._waiting.append(prompt)
        for passed in self.requests.unlogged_refusals():
            self._lose(Loss.REJECTED, passed.model, passed.context, passed.client, passed.ended)
        self._forget(seen.time - (time.monotonic() - seen.began))

    def started(self, model: str | None, endpoint: str, client: ProxyClient) -> ProxyLabels:
        labels = ProxyLabels(self._label(model, served=False), endpoint)
        self._route(labels).in_flight += 1
        if endpoint in routes.INFERENCE:
            self.requests.began(labels.model, client)
        return labels

    def finished(self, labels: ProxyLabels, exchange: ProxiedRequest) -> None:
        self._routes[labels].in_flight -= 1
        began_as = labels.model
        labels = labels._replace(model=self._label(exchange.model, exchange.served))
        self._tallies.named(labels.model)
        route = self._route(labels)
        route.requests[str(exchange.status)] += 1
        route.stream_errors += exchange.stream_failed
        if labels.endpoint in routes.INFERENCE:
            self._passed(began_as, labels.model, exchange)
        route.usage = [total + (added or 0) for total, added in zip(route.usage, exchange.usage, strict=True)]
        if exchange.first_token_seconds is not None:
            route.first_token.add(exchange.first_token_seconds)
        if exchange.num_ctx and labels.model != UNKNOWN:
            self._overridden(labels.model, exchange.client.product, exchange.num_ctx)
        if exchange.fills_context and exchange.usage.prompt_tokens:
            prompt = _Prompt(labels, exchange.usage.prompt_tokens, exchange.num_ctx, time.monotonic())
            if not self._fill(prompt, polled_since=False):
                self._waiting.append(prompt)

    def context(self, model: str, num_ctx: int | None, polled_since: bool = False) -> int | None:
        """What a request gets. The last poll's figure will not do once clients choose their own."""
        model = self._label(model, served=True)
        info, runner = self._infos.get(model), self._loaded.get(model)
        facts = runner.facts if runner else None
        if info and info.mlx:
            return info.model.trained_context  # MLX cuts nothing at its context.
        if info and (num_ctx or not (facts and facts.context_reduced)):
            asked = info._replace(num_ctx=num_ctx or info.num_ctx)
            if configured := configured_context(asked, self._server):
                return configured.tokens
        return (
            facts.context
            if facts and not num_ctx and (polled_since or model not in self._overrides)
            else None
        )

    def weights(self, model: str) -> str | None:
        info = self._infos.get(self._label(model, served=True))
        return info.weights if info else None

    def expect_echoes(self) -> None:
        self._echoes_until = time.monotonic() + _ECHO_SECONDS

    def is_echo(self) -> bool:
        """Whether a truncation in the log may be one that the proxy counts, or one of its renders."""
        return time.monotonic() < self._echoes_until

    def dropped_history(self, model: str, context: int | None, client: ProxyClient) -> None:
        self.expect_echoes()
        model = self._label(model, served=True)
        self.requests.dropped_history(model)
        self._lose(Loss.HISTORY_DROPPED, model, context, client, time.time())

    def frozen(self) -> ProxyTally:
        return ProxyTally(
            routes=frozen({labels: route.frozen() for labels, route in sorted(self._routes.items())}),
            overrides=frozen({model: frozen(clients) for model, clients in self._overrides.items()}),
        )

    def _label(self, model: str | None, served: bool) -> str:
        """A model can be served before a poll has listed it, and a cloud model need not be listed."""
        if not model:
            return UNKNOWN
        # Ollama ignores a scheme, which can be any text. Newer versions also ignore `:local`, which older
        # ones take for a tag.
        spelled = model.strip().rpartition("://")[2]
        name, plain = canonical(spelled), canonical(_LOCAL_SUFFIX.sub("", spelled))
        listed = self._names.get(name.lower()) or self._names.get(plain.lower())
        return listed or (name if served else UNKNOWN)

    def _route(self, labels: ProxyLabels) -> _Route:
        if labels not in self._routes:
            self._forget(polled=0)
            self._routes[labels] = _Route()
        return self._routes[labels]

    def _passed(self, began_as: str, model: str, exchange: ProxiedRequest) -> None:
        now, tokens = time.time(), exchange.usage.prompt_tokens if exchange.fills_context else None
        passed = Passed(model, exchange.client, now - exchange.seconds, now, tokens)
        passed.checked = exchange.dropped_history is not None
        self.requests.ended(began_as, passed, bool(exchange.dropped_history))
        if exchange.refused_by:
            passed.context = self.context(model, exchange.num_ctx)
            if exchange.refused_by is Refuser.RUNNER and self._visible.log:
                self.requests.refused(passed)
            else:
                self._lose(Loss.REJECTED, model, passed.context, passed.client, now)

    def _lose(self, loss: Loss, model: str, context: int | None, client: ProxyClient, when: float) -> None:
        tally = self._tallies.named(model)
        tally.lose(loss, when, True, None, context)
        tally.counts[Count.LOSSES_BY_NAME] += 1
        tally.note_client(loss, when, str(client))

    def _is_configured(self, model: str, num_ctx: int) -> bool:
        """Whether a request gets the same context as it would without its num_ctx."""
        info = self._infos.get(model)
        configured = configured_context(info, self._server) if info else None
        return configured is not None and configured.tokens == self.context(model, num_ctx)

    def _overridden(self, model: str, client: str, tokens: int) -> None:
        if self._is_configured(model, tokens):
            if earlier := self._overrides.get(model, {}).get(client):
                self._overrides[model][client] = earlier._replace(tokens=None)
            return
        clients = self._overrides.setdefault(model, {})
        requests = clients[client].requests if client in clients else 0
        clients[client] = Override(requests + 1, tokens, time.time())
        # The next poll will show this request's context, not theirs.
        for prompt in [p for p in self._waiting if p.labels.model == model and not p.num_ctx]:
            self._waiting.remove(prompt)

    def _fill(self, prompt: _Prompt, polled_since: bool) -> bool:
        if context := self.context(prompt.labels.model, prompt.num_ctx, polled_since):
            fill = prompt.tokens / context
            self._route(prompt.labels).fill.add(fill)
            if NEARLY_FULL < fill <= 1 and prompt.labels.endpoint in GENERATING and not self._visible.prompts:
                self._tallies.named(prompt.labels.model).note(
                    Trouble.NEARLY_FULL, time.time(), prompt.tokens, context
                )
        return bool(context)

    def _forget(self, polled: float) -> None:
        """Series go when the ledger forgets their model, and a requested context when its model unloads."""
        keeps = self._tallies.remembers
        self._routes = {f: route for f, route in self._routes.items() if route.in_flight or keeps(f.model)}
        self._overrides = {model: clients for model, clients in self._overrides.items() if keeps(model)}
        for model, clients in self._overrides.items():
            for client, override in clients.items():
                if model not in self._loaded and override.time < polled:
                    clients[client] = override._replace(tokens=None)
