"""Metrics of the requests that pass through the proxy. While it is off they have no series."""

from collections.abc import Callable, Container

from ollama_exporter.metrics.family import Family, Kind, Series, Value
from ollama_exporter.records import routes
from ollama_exporter.records.routes import EMBEDDING, GENERATING
from ollama_exporter.records.snapshot import Override, ProxiedRoute, Snapshot

# The /v1 routes report no durations.
_TIMED = (routes.CHAT, routes.GENERATE)


def _per_route(
    kind: Kind, name: str, text: str, read: Callable[[ProxiedRoute], Value], only: Container[str] = ()
) -> Family:
    def series(snapshot: Snapshot) -> list[Series]:
        proxied = snapshot.proxy.routes.items()
        return [(labels, read(route)) for labels, route in proxied if not only or labels[1] in only]

    return Family(kind, f"proxy_{name}", ("model", "endpoint"), text, series)


def _per_client(kind: Kind, name: str, text: str, read: Callable[[Override], Value]) -> Family:
    def series(snapshot: Snapshot) -> list[Series]:
        overrides = snapshot.proxy.overrides.items()
        return [((m, client), read(each)) for m, clients in overrides for client, each in clients.items()]

    return Family(kind, f"proxy_{name}", ("model", "client"), text, series)


def _requests(snapshot: Snapshot) -> list[Series]:
    proxied = snapshot.proxy.routes.items()
    return [((*labels, code), count) for labels, route in proxied for code, count in route.requests.items()]


PROXY = [
    Family(
        "counter",
        "proxy_requests_total",
        ("model", "endpoint", "code"),
        "Finished requests. 499 is a client that left, 502 no reply, and 503 can be the proxy's own limit.",
        _requests,
    ),
    _per_route("gauge", "requests_in_flight", "Requests that are queued or running.", lambda r: r.in_flight),
    _per_route(
        "counter",
        "stream_errors_total",
        "Streams that began with status 200, then carried an error or broke off.",
        lambda r: r.stream_errors,
        GENERATING,
    ),
    _per_route(
        "counter",
        "prompt_tokens_total",
        "Prompt tokens as the replies give them: after any cut, cached ones included.",
        lambda r: r.usage.prompt_tokens,
        GENERATING + EMBEDDING,
    ),
    _per_route(
        "counter",
        "generated_tokens_total",
        "Tokens generated, as the replies give them.",
        lambda r: r.usage.generated_tokens,
        GENERATING,
    ),
    _per_route(
        "histogram",
        "time_to_first_token_seconds",
        "Time from a request to the first chunk of its stream, queueing and loading included.",
        lambda r: r.first_token,
    ),
    _per_route(
        "counter",
        "prefill_seconds_total",
        "Time spent evaluating the uncached part of prompts. Native API only.",
        lambda r: r.usage.prefill_seconds,
        _TIMED,
    ),
    _per_route(
        "counter",
        "generation_seconds_total",
        "Time spent generating. Native API only.",
        lambda r: r.usage.generation_seconds,
        _TIMED,
    ),
    _per_route(
        "counter",
        "load_seconds_total",
        "Time that requests waited for their model's runner. Native API only.",
        lambda r: r.usage.load_seconds,
        (*_TIMED, routes.EMBED),
    ),
    _per_route(
        "histogram", "context_fill_ratio", "Prompt length over context, after any cut.", lambda r: r.fill
    ),
    _per_client(
        "counter",
        "context_overrides_total",
        "Requests whose num_ctx differs from the configured context.",
        lambda o: o.requests,
    ),
    _per_client(
        "gauge",
        "context_requested_tokens",
        "The num_ctx that a client last asked for, until the model is unloaded.",
        lambda o: o.tokens,
    ),
]
