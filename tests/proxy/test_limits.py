"""Many streams at once, under the usual limit on open files."""

import contextlib
import json
import resource
from functools import partial

import pytest

from ollama_exporter.proxy.connections import MAX_REQUESTS
from tests.proxy.scripted import MODEL, proxied, send, send_raw
from tests.proxy.streams import STREAMS

CHAT = STREAMS[0]
USUAL = 1024
HARD = resource.getrlimit(resource.RLIMIT_NOFILE)[1]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def enough_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (HARD, HARD))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def limited(directory, upstream, hard):
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (USUAL, hard))
    return proxied(directory, upstream.url, preexec_fn=limit)


def open_stream(upstream, proxy):
    connection = send(proxy.port, CHAT.path, {"model": MODEL})
    call = upstream.next()
    call.body()
    call.stream()
    return connection, call


def is_intact(connection, call, text):
    call.chunk(CHAT.token(text) + CHAT.last)
    call.end()
    with contextlib.closing(connection):
        return connection.getresponse().read() == CHAT.token(text) + CHAT.last


@pytest.mark.parametrize(("hard", "held"), [(HARD, MAX_REQUESTS), (USUAL, 384)])
def test_streams_are_held_up_to_the_limit_and_refused_past_it(upstream, tmp_path, hard, held):
    with limited(tmp_path, upstream, hard) as proxy:
        proxy.daemon.wait_for("model_loaded", 1)
        streams = [open_stream(upstream, proxy) for _ in range(held)]
        for connection in [send(proxy.port, "/v1/messages", {"model": MODEL}) for _ in range(300)]:
            reply = connection.getresponse()
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
            assert f"limit of {held} requests" in json.load(reply)["error"]["message"]
        assert proxy.daemon.wait_for("proxy_requests_total", 300, code="503").value("up") == 1
        assert proxy.count("proxy_requests_in_flight") == held

        assert all(is_intact(*stream, str(number)) for number, stream in enumerate(streams))
        assert is_intact(*open_stream(upstream, proxy), "afterwards")
        log = proxy.daemon.log.read_text()
    assert log.count("answers further ones with 503") == 1
    assert ("raise it to" in log) == (hard == USUAL)
    assert len(log.splitlines()) < 10


def test_idle_connections_give_way_to_a_request(upstream, tmp_path):
    with limited(tmp_path, upstream, USUAL) as proxy, contextlib.ExitStack() as idle:
        earlier = open_stream(upstream, proxy)
        for _ in range(USUAL):
            idle.enter_context(send_raw(proxy.port, b""))
        assert is_intact(*open_stream(upstream, proxy), "later")
        assert is_intact(*earlier, "earlier")
        proxy.daemon.wait_for("up", 1)
