"""What the daemon serves, and where."""

import gzip
from collections.abc import Callable, Mapping

from prometheus_client.exposition import choose_encoder

from ollama_exporter.metrics import exposition
from ollama_exporter.tracker import Tracker
from ollama_exporter.web.messages import HttpRequest, Response

_VARY = ("Vary", "Accept, Accept-Encoding")
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def routes(
    tracker: Tracker,
    ollama_url: str,
    metrics_path: str,
    is_ready: Callable[[], bool],
    is_alive: Callable[[], bool],
) -> Mapping[str, Callable[[HttpRequest], Response]]:
    def metrics(request: HttpRequest) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        body = exposition.render(tracker.snapshot(), encode)
        # Debian 12's gzip_accepted() takes the refusal `gzip;q=0` for consent.
        if "gzip" not in map(str.strip, request.headers.get("accept-encoding", "").split(",")):
            return Response(body, content_type, headers=(_VARY,))
        return Response(gzip.compress(body, 1), content_type, headers=(_VARY, ("Content-Encoding", "gzip")))

    def page(_: HttpRequest) -> Response:
        from ollama_exporter.web.page import SCRIPT_HASH, render

        html = render(tracker.snapshot(with_history=True), ollama_url, metrics_path)
        policy = f"{_PAGE_POLICY}; script-src '{SCRIPT_HASH}'; connect-src 'self'"
        headers = (("Content-Security-Policy", policy), ("Cache-Control", "no-store"))
        return Response(html.encode(), "text/html; charset=utf-8", headers=headers)

    def runbooks(_: HttpRequest) -> Response:
        from ollama_exporter.web.runbooks import render

        headers = (("Content-Security-Policy", _PAGE_POLICY),)
        return Response(render().encode(), "text/html; charset=utf-8", headers=headers)

    return {
        "/": page,
        "/runbooks": runbooks,
        "/-/healthy": lambda _: (
            Response(b"Healthy\n") if is_alive() else Response(b"Polling has stalled\n", status=503)
        ),
        "/-/ready": lambda _: Response(b"Ready\n") if is_ready() else Response(b"Starting\n", status=503),
        metrics_path: metrics,
    }
