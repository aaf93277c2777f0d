"""The proxy and the tracker in one process: bounds, races and injected faults."""

import contextlib
import http.client
import socket
import time

import pytest

from ollama_exporter.proxy import accounting, faults, usage
from ollama_exporter.proxy.headers import for_upstream
from ollama_exporter.proxy.server import Proxy
from ollama_exporter.records.events.requests import ChatCut
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.logs import Decoded
from ollama_exporter.records.readings import ApiReading, Installed, Observation, PsRow
from ollama_exporter.records.request import Loss
from ollama_exporter.records.snapshot import Usage
from ollama_exporter.sources.endpoint import Endpoint
from ollama_exporter.tracker import Tracker
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyClient
from ollama_exporter.tracker.tallies import MAX_REMOVED
from tests.proxy.scripted import MODEL, send
from tests.proxy.streams import STREAMS

CHAT = STREAMS[0]


def poll(tracker, context=None):
    loaded = (PsRow(MODEL, "d", "", "", 1, 0, context, None),) if context else ()
    api = ApiReading("0.24.0", (Installed(MODEL, "d", 1, False),), loaded, {}, False)
    tracker.observe(Observation(time.time(), time.monotonic(), api))


@pytest.fixture
def tracker():
    tracker = Tracker("ollama.service")
    tracker.enable_proxy()
    poll(tracker)
    return tracker


def served(tracker, model=MODEL, **fields):
    client = fields.get("client", ProxyClient())
    tracker.proxy_finished(
        tracker.proxy_started(model, "/api/chat", client), ProxiedRequest(model, 200, True, **fields)
    )


def test_series_are_bounded_and_a_running_request_keeps_its_own(tracker):
    labels = tracker.proxy_started("M", "/api/chat", ProxyClient())
    for number in range(1000):
        served(tracker, f"m{number}:cloud", num_ctx=1)
    proxy = tracker.snapshot().proxy
    assert max(len(proxy.routes), len(proxy.overrides)) <= 2 * MAX_REMOVED + 3
    assert proxy.routes[labels].in_flight == 1
    assert labels.model == MODEL


def test_the_fill_of_a_first_prompt_waits_for_the_context(tracker):
    served(tracker, usage=Usage(prompt_tokens=95), fills_context=True)
    assert tracker.snapshot().proxy.routes[MODEL, "/api/chat"].fill is None
    poll(tracker, context=100)
    assert tracker.snapshot().proxy.routes[MODEL, "/api/chat"].fill.total == 0.95
    assert (Trouble.NEARLY_FULL, MODEL) in tracker.snapshot(with_history=True).history.troubles


def test_the_client_behind_a_context_is_named_until_the_model_unloads(tracker):
    served(tracker, num_ctx=512, client=ProxyClient("curl"))
    served(tracker, num_ctx=256, client=ProxyClient("aiohttp"))
    poll(tracker, context=512)
    snapshot = tracker.snapshot()
    assert snapshot.proxy.clients_behind(snapshot.loaded[0]) == ["curl"]
    poll(tracker)
    assert tracker.snapshot().proxy.overrides[MODEL]["curl"][:2] == (1, None)


@pytest.mark.parametrize("lines_before_the_result", [0, 1, 2])
def test_a_debug_log_that_shows_itself_during_a_check_adds_nothing(tracker, lines_before_the_result):
    def log(lines):
        tracker.consume("file", "log", Decoded([(time.time(), ChatCut())] * lines, lines, 0), counted=True)

    assert tracker.wants_history_check(rendering=True)
    log(lines_before_the_result)
    tracker.proxy_dropped_history("m", 256, ProxyClient())
    log(2 - lines_before_the_result)
    assert (
        sum(tally.counts.get(Loss.HISTORY_DROPPED, 0) for tally in tracker.snapshot().tallies.values()) == 1
    )
    assert not tracker.wants_history_check()


@pytest.mark.parametrize(
    ("host", "replaced"),
    [
        *((host, True) for host in ("localhost:1", "127.0.0.1", "[::1]:1", "192.168.1.5:1")),
        *((host, False) for host in ("site.example", "8.8.8.8", "a@localhost", "localhost/x", "[")),
    ],
)
def test_a_gateway_gets_its_own_name_only_for_a_host_that_ollama_accepts(host, replaced):
    assert ("Host" not in for_upstream({"Host": host}, None, virtual_host=True)) is replaced
    assert for_upstream({"Host": host}, None, virtual_host=False)["Host"] == host


@contextlib.contextmanager
def in_process(upstream, tracker, **options):
    sock = socket.create_server(("127.0.0.1", 0))
    with contextlib.closing(Proxy(sock, Endpoint(upstream.url), tracker, **options)) as proxy:
        proxy.start()
        yield proxy, sock.getsockname()[1]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (accounting, "read_request"),
        (accounting, "reader_for"),
        (usage.StreamReader, "feed"),
        (usage.Reader, "usage"),
        (Tracker, "proxy_started"),
        (Tracker, "proxy_finished"),
    ],
)
def test_a_fault_in_accounting_harms_no_request_and_quotes_none(
    upstream, tracker, monkeypatch, caplog, owner, name
):
    def broken(*_):
        raise RuntimeError("a secret prompt")

    faults._report_once.cache_clear()
    monkeypatch.setattr(owner, name, broken)
    with in_process(upstream, tracker) as (_, port):
        connection = send(port, body=b'{"model":"m"}')
        call = upstream.next()
        assert call.body() == b'{"model":"m"}'
        call.stream()
        call.chunk(CHAT.last)
        call.end()
        assert connection.getresponse().read() == CHAT.last
    assert caplog.text.count("RuntimeError") == 1
    assert "secret" not in caplog.text


def test_shutdown_cuts_a_stream_that_outlasts_the_limit(upstream, tracker):
    with in_process(upstream, tracker, drain_seconds=0.05) as (proxy, port):
        connection = send(port, body={"model": MODEL})
        call = upstream.next()
        call.body()
        call.stream()
        reply = connection.getresponse()
        proxy.close()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            reply.read()
        assert call.peer_left()
        call.hang_up()
