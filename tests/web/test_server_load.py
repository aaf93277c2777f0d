"""Crowds of badly behaved clients, against a server in its own process under a cap on memory."""

import base64
import contextlib
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import bcrypt
import psutil
import pytest

from ollama_exporter.web.server import MAX_CONNECTIONS
from tests.support.exporter import ENV
from tests.support.programs import ROOT, eventually, free_port, running
from tests.web.certificates import authority
from tests.web.serving import LARGE, SCRAPE, client, connect, get, is_served, serving

HEADROOM = 24 * 2**20
SERVER = """
import pathlib, signal, sys
from ollama_exporter.web.server import WebServer
from tests.web.serving import ROUTES
WebServer([("127.0.0.1", int(sys.argv[1]))], ROUTES, pathlib.Path(sys.argv[2])).start()
signal.pause()
"""


@dataclass
class Capped:
    address: tuple
    tls: object
    process: psutil.Process


@pytest.fixture(params=["plain", "tls"])
def capped(request, tmp_path):
    config, log, tls = tmp_path / "web.yml", tmp_path / "log", None
    config.touch()
    if request.param == "tls":
        ca = authority(tmp_path)
        ca.issue("server")
        config.write_text("tls_server_config: {cert_file: server.crt, key_file: server.key}")
        tls = ca.client()
    address = ("127.0.0.1", free_port())
    # One arena, or glibc would serve the thread from 64 MiB reserved before the cap was set.
    env = ENV | {"MALLOC_ARENA_MAX": "1"}
    with running([sys.executable, "-c", SERVER, address[1], config], log, env=env, cwd=ROOT) as child:
        eventually(lambda: get(address, tls).is_success)
        process = psutil.Process(child.pid)
        process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + HEADROOM,) * 2)
        yield Capped(address, tls, process)
        assert process.num_threads() == 2
        assert process.num_fds() < MAX_CONNECTIONS + 12
    assert "MemoryError" not in log.read_text()
    assert len(log.read_text().splitlines()) < 5


def test_100_scrapers_at_once_are_all_served(capped):
    together = threading.Barrier(100, timeout=60)

    def scrape(_):
        with client(capped.address, capped.tls) as session:
            session.get("/metrics")
            together.wait()
            return session.get("/large").content == LARGE

    with ThreadPoolExecutor(100) as pool:
        assert all(pool.map(scrape, range(100)))


@pytest.mark.parametrize(
    ("handshake", "sent"),
    [
        pytest.param(False, b"", id="silent"),
        pytest.param(False, b"\x16\x03\x01\x02\x00\x01", id="half-a-handshake"),
        pytest.param(True, SCRAPE, id="idle"),
        pytest.param(True, b"GET / HTTP/1.1\r\nCookie: " + b"x" * 15_000, id="unfinished"),
        pytest.param(True, b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n" * 50, id="not-reading"),
        pytest.param(True, b"GET /" + b"x" * 60_000, id="oversized"),
    ],
)
def test_hundreds_of_bad_clients_do_not_lock_out_a_scraper(capped, handshake, sent):
    with contextlib.ExitStack() as crowd:
        for number in range(1, 401):
            crowd.enter_context(connect(capped.address, handshake and capped.tls)).sendall(sent)
            if number % 100 == 0:
                assert get(capped.address, capped.tls, "/large").content == LARGE
        assert capped.process.num_fds() < MAX_CONNECTIONS + 12


def test_trickling_does_not_keep_a_connection_its_place(capped):
    with contextlib.ExitStack() as stack, connect(capped.address, capped.tls) as scraper:
        crowd = []
        for _ in range(6):
            crowd += [stack.enter_context(connect(capped.address, capped.tls)) for _ in range(50)]
            scraper.sendall(SCRAPE)
            assert is_served(scraper)
            for connection in crowd:
                with contextlib.suppress(OSError):
                    connection.send(b"G")


def test_a_crowd_displaces_only_connections_from_its_own_address(capped):
    with contextlib.ExitStack() as crowd, connect(capped.address, capped.tls, "127.0.0.2") as scraper:
        for _ in range(300):
            crowd.enter_context(connect(capped.address))
        assert get(capped.address, capped.tls).is_success
        scraper.sendall(SCRAPE)
        assert is_served(scraper)


def test_a_low_descriptor_limit_does_not_lock_out_a_scraper(capped):
    capped.process.rlimit(resource.RLIMIT_NOFILE, (40, 40))
    with contextlib.ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(connect(capped.address))
        assert get(capped.address, capped.tls).is_success


def test_an_idle_server_does_not_wake(capped):
    def switches():
        return [
            psutil.Process(thread.id).num_ctx_switches().voluntary for thread in capped.process.threads()
        ], capped.process.cpu_times()

    def rests():
        before = switches()
        time.sleep(0.6)
        return switches() == before

    with connect(capped.address, capped.tls):
        assert eventually(rests, timeout=5)


class Hashing:
    """bcrypt.checkpw, held back until the test lets each call through."""

    def __init__(self, real):
        self.real, self.turns, self.calls = real, threading.Semaphore(0), []

    def __call__(self, password, hashed):
        self.calls.append(password)
        self.turns.acquire(timeout=20)
        return self.real(password, hashed)


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    config = tmp_path / "web.yml"
    config.write_text(f"basic_auth_users: {{alice: {bcrypt.hashpw(b'right', bcrypt.gensalt(4)).decode()}}}")
    hashing = Hashing(bcrypt.checkpw)
    monkeypatch.setattr(bcrypt, "checkpw", hashing)
    with serving(config) as address:
        yield address, hashing
    hashing.turns.release(1000)


def log_in(address, password, source="127.0.0.1"):
    connection = connect(address, source=source)
    token = base64.b64encode(f"alice:{password}".encode())
    connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\nAuthorization: Basic " + token + b"\r\n\r\n")
    return connection


def test_a_known_password_never_waits_behind_wrong_ones(guarded):
    address, hashing = guarded
    hashing.turns.release()
    assert get(address, auth=("alice", "right")).is_success
    with contextlib.ExitStack() as crowd:
        for number in range(400):
            crowd.enter_context(log_in(address, number))
        assert get(address, auth=("alice", "right")).is_success
    assert hashing.calls.count(b"right") == 1


def test_a_first_login_from_another_address_goes_ahead_of_a_flood(guarded):
    address, hashing = guarded
    with contextlib.ExitStack() as crowd:
        for number in range(300):
            crowd.enter_context(log_in(address, number))
        scraper = crowd.enter_context(log_in(address, "right", "127.0.0.2"))
        assert get(address).status_code == 401  # so the server has read all of the above
        hashing.turns.release(3)
        assert is_served(scraper)


def test_guesses_are_hashed_one_at_a_time_even_as_their_connections_are_dropped(guarded):
    address, hashing = guarded
    for number in range(300):
        log_in(address, number, f"127.0.0.{1 + number % 3}").close()
    assert get(address).status_code == 401
    assert len(hashing.calls) == 1


def test_a_scraper_that_gave_up_waiting_passes_at_once_next_time(guarded):
    address, hashing = guarded
    with log_in(address, "wrong"), log_in(address, "right") as impatient:
        impatient.close()
        hashing.turns.release(2)
        eventually(lambda: hashing.calls == [b"wrong", b"right"])
        assert get(address, auth=("alice", "right")).is_success
    assert len(hashing.calls) == 2
