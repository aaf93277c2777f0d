import contextlib
import re
import socket
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_exporter.records.errors import UserError
from ollama_exporter.web import server
from ollama_exporter.web.address import format_address, listen, parse_listen_address
from ollama_exporter.web.connection import MAX_HEAD_BYTES
from ollama_exporter.web.server import WebServer
from tests.support.exporter import ENV
from tests.support.programs import eventually, free_port
from tests.web.serving import (
    LARGE,
    ROUTES,
    SCRAPE,
    client,
    connect,
    exchange,
    get,
    is_served,
    read_to_end,
    serving,
)


@pytest.fixture
def address():
    with serving() as bound:
        yield bound


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: x", *headers, "", ""]).encode()


def padded(size):
    return head("GET /metrics", "Cookie: " + "x" * (size - len(head("GET /metrics", "Cookie: "))))


def statuses(replies):
    return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d+) ", replies)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(":11480", ("", 11480)), (" localhost:80\n", ("localhost", 80)), ("[::1]:11480", ("::1", 11480))],
)
def test_listen_addresses(text, expected):
    assert parse_listen_address(text) == expected


@given(st.ip_addresses(), st.integers(0, 65535))
def test_every_ip_address_survives_a_round_trip(ip, port):
    assert parse_listen_address(format_address((str(ip), port))) == (str(ip), port)


@pytest.mark.parametrize("text", ["", "11480", "localhost", "::1:11480", "http://a:1", ":65536", ":-1"])
def test_a_bad_listen_address_shows_good_ones(text):
    with pytest.raises(ValueError, match=r"such as 127\.0\.0\.1:11480"):
        parse_listen_address(text)


def test_a_busy_port_is_named_and_the_other_ports_are_released():
    first = ("127.0.0.1", free_port())
    with listen(("127.0.0.1", 0)) as holder:
        busy = holder.getsockname()
        with pytest.raises(UserError, match=f"127.0.0.1:{busy[1]}: the port is in use"):
            WebServer([first, busy], ROUTES, None)
    listen(first).close()


def test_an_address_of_another_host_is_refused():
    with pytest.raises(UserError, match="this host has no such address"):
        listen(("2001:db8::1" if socket.has_dualstack_ipv6() else "192.0.2.255", 0))


def test_an_empty_host_listens_on_both_families():
    with listen(("", 0)) as listener:
        for host in ["127.0.0.1", "::1"] if socket.has_dualstack_ipv6() else ["127.0.0.1"]:
            socket.create_connection((host, listener.getsockname()[1])).close()


def test_every_address_is_served():
    with contextlib.closing(WebServer([("127.0.0.1", 0), ("127.0.0.2", 0)], ROUTES, None)) as web:
        web.start()
        assert [get(address).text for address in web.addresses] == ["ollama_up 1\n"] * 2


def test_a_route_sees_the_request_and_sets_the_response(address):
    reply = get(address, path="/echo?a=b", headers=[("ACCEPT", "one"), ("accept", "two")])
    assert (reply.status_code, reply.text) == (503, "one, two")
    assert (reply.headers["content-type"], reply.headers["vary"]) == ("x/y", "Accept")


def test_a_body_larger_than_the_socket_buffer_arrives_whole(address):
    assert get(address, path="/large").content == LARGE


def test_head_has_the_length_and_no_body(address):
    reply = exchange(address, SCRAPE.replace(b"GET", b"HEAD"))
    assert reply.endswith(b"Content-Length: 12\r\n\r\n")


def test_a_route_that_raises_gives_500_and_one_log_line(address, caplog):
    with client(address) as session:
        assert session.get("/broken").status_code == 500
        assert session.get("/metrics").status_code == 200
    assert caplog.messages == ["cannot serve /broken: ZeroDivisionError('division by zero')"]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (SCRAPE * 3, [200] * 3),
        (b"GET /metrics HTTP/1.1\nHost: x\n\n", [200]),
        (head("GET http://127.0.0.1/%6detrics?x"), [200]),
        (b"GET /metrics HTTP/1.0\r\n\r\n" + SCRAPE, [200]),
        (head("GET /metrics", "Connection: Close") + SCRAPE, [200]),
        (head("GET /metrics", "Connection: Upgrade", "Upgrade: h2c"), [200]),
        (head("HEAD /metrics") + SCRAPE, [200, 200]),
        (head("GET /other") + SCRAPE, [404, 200]),
        (head("DELETE /metrics"), [405]),
        (head("POST /metrics", f"Content-Length: {len(SCRAPE)}") + SCRAPE * 2, [405]),
        (head("GET /metrics", "Transfer-Encoding: chunked") + SCRAPE, [200]),
        (head("GET /metrics", "Content-Length : 35") + SCRAPE, [400]),
        (b"GET /metrics HTTP/1.1\r\n\r\n", [400]),
        (b"\r\n\r\n", [400]),
        (SCRAPE + padded(MAX_HEAD_BYTES), [200, 200]),
        (SCRAPE + padded(MAX_HEAD_BYTES + 1), [200, 431]),
        (b"GET /" + b"x" * 1_000_000, [431]),
    ],
    ids=lambda value: str(value[:48]),
)
def test_what_is_answered(address, sent, expected):
    assert statuses(exchange(address, sent)) == expected


def test_a_request_may_arrive_byte_by_byte(address):
    with connect(address) as connection:
        for byte in SCRAPE:
            connection.sendall(bytes([byte]))
            exchange(address, SCRAPE)  # so that the server has seen the byte alone
        assert is_served(connection)


def test_a_tls_client_of_a_plain_server_is_refused_at_once(address):
    with connect(address) as connection:
        connection.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert statuses(read_to_end(connection)) == [400]


def test_any_bytes_get_an_answer(address, caplog):
    @settings(deadline=None, derandomize=True)
    @given(st.sampled_from([b"/", b"http://", b"http://["]), st.binary(max_size=8), st.binary(max_size=20))
    def check(start, target, value):
        sent = b"GET " + start + target + b" HTTP/1.1\r\nHost: x\r\nAccept: " + value + b"\r\n\r\n"
        assert statuses(exchange(address, sent))[0] in (400, 404)

    check()
    assert not caplog.messages


@pytest.mark.parametrize(
    ("limit", "sent", "expected"),
    [
        ("REQUEST_SECONDS", b"", []),
        ("REQUEST_SECONDS", SCRAPE + b"GET", [200]),
        ("IDLE_SECONDS", SCRAPE, [200]),
    ],
)
def test_a_stalled_connection_is_closed(address, monkeypatch, limit, sent, expected):
    monkeypatch.setattr(server, limit, 0.3)
    with connect(address) as connection:
        connection.sendall(sent)
        assert statuses(read_to_end(connection)) == expected


def test_close_frees_the_port_and_ends_connections():
    with serving() as address:
        connection = connect(address)
        connection.sendall(SCRAPE)
        assert is_served(connection)
    with connection:
        assert read_to_end(connection) == b""
    eventually(lambda: listen(address)).close()


def test_yaml_and_bcrypt_are_not_imported_without_a_configuration():
    script = """
import sys
from ollama_exporter.web.server import WebServer
WebServer([("127.0.0.1", 0)], {}, None)
print({"yaml", "bcrypt"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], env=ENV, text=True) == "set()\n"
