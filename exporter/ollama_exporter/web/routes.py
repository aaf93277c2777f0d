"""What the daemon serves, and where."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from ollama_exporter.metrics.exposition import OPENMETRICS, TEXT, Exposition
from ollama_exporter.metrics.families import FAMILIES
from ollama_exporter.tracker import Tracker
from ollama_exporter.web.messages import Request, Response

_NEGOTIATED = (("Vary", "Accept, Accept-Encoding"),)
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def routes(
    tracker: Tracker,
    unit: str,
    ollama_url: str,
    metrics_path: str,
    is_ready: Callable[[], bool],
    is_alive: Callable[[], bool],
) -> Mapping[str, Callable[[Request], Response]]:
    exposition = Exposition(FAMILIES)

    def metrics(request: Request) -> Response:
        content_type, gzip = _negotiate(
            request.headers.get("accept", ""), request.headers.get("accept-encoding", "")
        )
        body = exposition.render(tracker.snapshot(), content_type, gzip)
        return Response(
            body, content_type, headers=(*_NEGOTIATED, ("Content-Encoding", "gzip")) if gzip else _NEGOTIATED
        )

    def page(_: Request) -> Response:
        from ollama_exporter.web.page import render

        html = render(tracker.snapshot(), tracker.history(), unit, ollama_url, metrics_path)
        headers = (("Content-Security-Policy", _PAGE_POLICY), ("Cache-Control", "no-store"))
        return Response(html.encode(), "text/html; charset=utf-8", headers=headers)

    return {
        "/": page,
        "/-/healthy": lambda _: (
            Response(b"Healthy\n") if is_alive() else Response(b"Polling has stalled\n", status=503)
        ),
        "/-/ready": lambda _: Response(b"Ready\n") if is_ready() else Response(b"Starting\n", status=503),
        metrics_path: metrics,
    }


@lru_cache(maxsize=16)
def _negotiate(accept: str, accept_encoding: str) -> tuple[str, bool]:
    types = _preferences(accept)
    openmetrics = types.get("application/openmetrics-text", 0)
    prefers_openmetrics = openmetrics > 0 and openmetrics >= types.get("text/plain", 0)
    return OPENMETRICS if prefers_openmetrics else TEXT, _preferences(accept_encoding).get("gzip", 0) > 0


def _preferences(header: str) -> dict[str, float]:
    weights: dict[str, float] = {}
    for choice in header.lower().replace(" ", "").split(","):
        name, *parameters = choice.split(";")
        weight = next((p[2:] for p in parameters if p.startswith("q=")), "1")
        weights[name] = max(
            weights.get(name, 0), float(weight) if weight.replace(".", "", 1).isdecimal() else 0
        )
    return weights
