"""What crosses the proxy, byte for byte, and what happens when either side goes away."""

import gzip
import http.client
import json
import signal
import socket
import threading

import psutil
import pytest

from ollama_exporter.proxy.routes import EXAMINED_BYTES
from ollama_exporter.records.routes import OWN_ADDRESS
from tests.bench.proxy import CONCURRENT, intact_streams
from tests.proxy.scripted import MODEL, SSE, encoded, proxied, send, send_raw
from tests.proxy.streams import PROMPT_TOKENS, STREAMS
from tests.support.exporter import exporter, run
from tests.support.programs import free_port

CHAT = STREAMS[0]
REQUEST = {"model": MODEL, "stream": True}


def started(upstream, port, stream=CHAT):
    """A stream whose first chunk has reached the client."""
    connection = send(port, stream.path, REQUEST)
    call = upstream.next()
    call.body()
    call.stream(stream.content_type)
    call.chunk(stream.token("a"))
    reply = connection.getresponse()
    assert reply.read1() == stream.shown_token("a")
    return connection, call, reply


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"])
@pytest.mark.parametrize("target", ["/", "/api/chat?a=%2F&b=c+d&a", "/x//y/%2e%2E/../%0Az%20"])
def test_request_and_reply_are_unchanged(upstream, proxy, method, target):
    headers = {"Host": "some.name:1", "Origin": "http://site", "Authorization": "Bearer t", "Cookie": "a=b"}
    connection = send(proxy.port, target, b"\xff{", headers, method)
    call = upstream.next()
    assert (call.command, call.requestline.split()[1], call.body()) == (method, target, b"\xff{")
    added = {"Accept-Encoding": "identity", "Content-Length": "2", "X-Forwarded-For": "127.0.0.1"}
    assert dict(call.headers) == headers | added

    sent = [("Location", "/elsewhere"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Date", "then")]
    call.reply(b"\x00moved", "307 Go Away", sent)
    reply = connection.getresponse()
    assert (reply.status, reply.reason, reply.read()) == (307, "Go Away", b"\x00moved")
    assert reply.getheaders() == [("Content-Length", "6"), *sent]


def test_compressed_bodies_stay_compressed(upstream, proxy):
    body = gzip.compress(encoded(REQUEST))
    connection = send(proxy.port, "/v1/responses", body, {"Content-Encoding": "gzip"})
    call = upstream.next()
    assert call.body() == body
    call.reply(body, headers=[("Content-Encoding", "gzip")])
    assert connection.getresponse().read() == body


@pytest.mark.parametrize(
    ("method", "status", "length"),
    [("HEAD", "200 OK", None), ("HEAD", "200 OK", "17"), ("GET", "204 No", None)],
)
def test_a_reply_without_a_body_leaves_the_connection_usable(upstream, proxy, method, status, length):
    request = f"{method} / HTTP/1.1\r\nHost: x\r\n\r\n".encode()
    with send_raw(proxy.port, b"") as connection, connection.makefile("rb") as replies:
        for _ in range(2):
            connection.sendall(request)
            call = upstream.next()
            call.head(status, ("Connection", "close"), *([("Content-Length", length)] if length else []))
            call.hang_up()
            assert replies.readline().decode() == f"HTTP/1.1 {status}\r\n"
            headers = http.client.parse_headers(replies)
            assert (headers["Content-Length"], headers["Transfer-Encoding"]) == (length, None)


@pytest.mark.timeout(20)
def test_an_offer_to_upgrade_is_ignored_as_ollama_ignores_it(upstream, proxy):
    """Java's HttpClient sends one with every request."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    connection = None
    for _ in range(2):
        connection = send(proxy.port, body=REQUEST, headers=offer, connection=connection)
        call = upstream.next()
        assert (call.body(), call.headers["Upgrade"]) == (encoded(REQUEST), None)
        call.reply(b"{}")
        assert connection.getresponse().read() == b"{}"


def test_a_client_cannot_pass_for_the_exporter(upstream, proxy):
    connection = send(
        proxy.port, headers={"X-Forwarded-For": f"{OWN_ADDRESS}, 10.0.0.1", "X-Real-IP": OWN_ADDRESS}
    )
    call = upstream.next()
    assert (call.headers["X-Forwarded-For"], call.headers["X-Real-IP"]) == ("127.0.0.1", None)
    call.reply(b"")
    assert connection.getresponse().status == 200


@pytest.mark.parametrize("stream", STREAMS, ids=lambda stream: stream.path)
def test_each_chunk_is_passed_on_before_the_next_is_sent(upstream, proxy, stream):
    before = proxy.count("proxy_prompt_tokens_total", endpoint=stream.path)
    _, call, reply = started(upstream, proxy.port, stream)
    proxy.daemon.wait_for("proxy_requests_in_flight", 1, model=MODEL, endpoint=stream.path)
    call.chunk(stream.token("b"))
    assert reply.read1() == stream.shown_token("b")
    call.chunk(stream.last)
    call.end()
    assert reply.read() == stream.shown_last
    scrape = proxy.daemon.wait_for("proxy_prompt_tokens_total", before + PROMPT_TOKENS, endpoint=stream.path)
    assert scrape.value("proxy_requests_in_flight", endpoint=stream.path) == 0


def test_a_stream_with_a_length_ends_although_its_usage_is_taken_out(upstream, proxy):
    """Ollama sends one for /v1/completions with an empty prompt."""
    stream = next(stream for stream in STREAMS if stream.path == "/v1/completions")
    connection = send(proxy.port, stream.path, REQUEST)
    call = upstream.next()
    call.body()
    call.reply(stream.last, headers=[("Content-Type", SSE)])
    assert connection.getresponse().read() == stream.shown_last


def test_a_stream_that_a_gateway_compressed_is_not_held_back(upstream, proxy):
    connection = send(proxy.port, "/v1/chat/completions", REQUEST)
    call = upstream.next()
    call.body()
    call.head("200 OK", ("Content-Type", SSE), ("Content-Encoding", "gzip"), ("Transfer-Encoding", "chunked"))
    call.chunk(b"\x1f\x8b")
    assert connection.getresponse().read1() == b"\x1f\x8b"
    call.end()


def test_a_stream_to_an_http_1_0_client_ends_despite_its_keep_alive(upstream, proxy):
    """ApacheBench's -k is one."""
    request = b"POST /api/chat HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    with send_raw(proxy.port, request) as connection, connection.makefile("rb") as reply:
        call = upstream.next()
        call.stream()
        call.chunk(CHAT.last)
        call.end()
        assert reply.read().endswith(b"\r\n\r\n" + CHAT.last)


def test_concurrent_streams_are_intact(upstream, proxy):
    assert intact_streams(upstream, proxy.port, chunks=5) == CONCURRENT


@pytest.mark.parametrize("path", ["/api/blobs/sha256:0", "/api/chat"])
@pytest.mark.parametrize("sized", [True, False])
def test_an_upload_is_streamed(upstream, proxy, path, sized):
    block, blocks = b"x" * (1 << 20), 256
    process = psutil.Process(proxy.daemon.process.pid)
    before, sizes = process.memory_info().rss, []

    def upload():
        for _ in range(blocks):
            yield block
            sizes.append(process.memory_info().rss)

    def receive():
        call = upstream.next()
        call.reply(b"%d" % len(call.body()))

    threading.Thread(target=receive, daemon=True).start()
    headers = {"Content-Length": len(block) * blocks} if sized else {}
    assert int(send(proxy.port, path, upload(), headers).getresponse().read()) == len(block) * blocks
    assert max(sizes) - before < 2 * EXAMINED_BYTES


def test_a_request_past_the_limit_is_unchanged_and_counted_by_its_reply(upstream, proxy):
    labels = {"model": MODEL, "endpoint": "/v1/completions"}
    before = proxy.count("proxy_requests_total", **labels)
    body, seen = encoded(REQUEST | {"prompt": "x" * EXAMINED_BYTES}), []

    def receive():
        call = upstream.next()
        seen.append(call.body() == body)
        call.reply(encoded({"model": MODEL}))

    threading.Thread(target=receive, daemon=True).start()
    assert json.load(send(proxy.port, "/v1/completions", body).getresponse()) == {"model": MODEL}
    assert seen == [True]
    proxy.daemon.wait_for("proxy_requests_total", before + 1, **labels)


def test_a_client_that_leaves_during_prefill_is_passed_upstream(upstream, proxy):
    connection = send(proxy.port, "/api/generate", REQUEST)
    call = upstream.next()
    call.body()
    connection.close()
    assert call.peer_left()
    call.hang_up()
    proxy.daemon.wait_for("proxy_requests_total", 1, model=MODEL, endpoint="/api/generate", code="499")


def test_a_client_that_leaves_mid_stream_is_no_stream_error(upstream, proxy):
    before = proxy.count("proxy_stream_errors_total")
    connection, call, reply = started(upstream, proxy.port)
    reply.close()
    connection.close()
    assert call.peer_left()
    call.hang_up()
    assert proxy.daemon.wait_for("proxy_requests_in_flight", 0).value("proxy_stream_errors_total") == before


def test_a_stream_that_breaks_off_breaks_off_for_the_client(upstream, proxy):
    before = proxy.count("proxy_stream_errors_total")
    _, call, reply = started(upstream, proxy.port)
    call.hang_up()
    with pytest.raises(http.client.IncompleteRead):
        reply.read()
    proxy.daemon.wait_for("proxy_stream_errors_total", before + 1)


def test_nothing_of_a_request_is_logged(upstream, proxy):
    with send_raw(proxy.port, b"a secret prompt\r\n\r\n") as connection:
        assert b" 400 " in connection.recv(100)
    assert "secret" not in proxy.daemon.log.read_text()


def test_502_when_ollama_is_away(tmp_path):
    with proxied(tmp_path, f"http://127.0.0.1:{free_port()}") as proxy:
        native, v1 = (send(proxy.port, path, REQUEST).getresponse() for path in ("/api/chat", "/v1/messages"))
        assert (native.status, v1.status) == (502, 502)
        message = json.load(native)["error"]
        assert "connection refused" in message
        assert json.load(v1)["error"]["message"] == message
        proxy.daemon.wait_for("proxy_requests_total", 2, model="unknown", code="502")


def test_a_gateways_prefix_is_kept_and_its_credentials_are_not_lent(upstream, tmp_path):
    with proxied(tmp_path, upstream.url.replace("//", "//user:password@") + "/llm") as proxy:
        connection = send(proxy.port, "/api/tags", method="GET")
        call = upstream.next()
        assert (call.path, call.headers["Authorization"]) == ("/llm/api/tags", None)
        call.reply(b"", "401 Unauthorized")
        assert connection.getresponse().status == 401
        assert send(proxy.port, "/%2e%2e/admin", method="GET").getresponse().status == 400


def test_shutdown_lets_a_stream_finish_and_does_not_wait_for_idle_clients(upstream, tmp_path):
    with proxied(tmp_path, upstream.url) as proxy, send_raw(proxy.port, b"") as idle:
        _, call, reply = started(upstream, proxy.port)
        proxy.daemon.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", proxy.port))
        call.chunk(CHAT.last)
        call.end()
        assert reply.read() == CHAT.last
        assert proxy.daemon.process.wait(10) == 0


def test_a_proxy_in_front_of_itself_is_refused():
    port = free_port()
    flags = [f"--ollama.url=http://localhost:{port}", f"--proxy.listen-address=127.0.0.1:{port}"]
    result = run("serve", f"--web.listen-address=127.0.0.1:{free_port()}", *flags, timeout=20)
    assert result.returncode == 2
    assert "itself" in result.stderr


def test_aiohttp_is_not_imported_while_the_proxy_is_off(upstream, tmp_path):
    with exporter(tmp_path, f"--ollama.url={upstream.url}", env={"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        assert "ollama_proxy_" not in daemon.wait_for("model_loaded", 1).text
        imports = daemon.log.read_text()
    assert "ollama_exporter.tracker" in imports
    assert "aiohttp" not in imports
    assert "ollama_exporter.proxy" not in imports
