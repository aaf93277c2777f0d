import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.errors import SourceError
from ollama_exporter.sources.api import Api
from ollama_exporter.sources.client import Client
from ollama_exporter.sources.endpoint import parse_endpoint
from ollama_exporter.sources.vocabulary import without_vocabulary
from tests.support.fake_ollama import LLAMA, fake_ollama


@pytest.fixture
def fake():
    with fake_ollama() as server:
        yield server


def shown(fake):
    return [body for path, body in fake.calls if path == "/api/show"]


def test_each_digest_is_shown_once_and_cloud_models_never(fake):
    fake.install("idle:latest")
    fake.install("big:120b-cloud")
    fake.install("stub:latest", remote_host="https://elsewhere.example")
    api = Api(Client(parse_endpoint(fake.url)))
    assert not api.read()[0].searched
    assert not shown(fake)
    fake.load("z:latest", 4096)
    assert all(api.read()[0].searched for _ in range(10))
    assert shown(fake) == [{"model": "z:latest"}, {"model": "idle:latest"}]


def test_a_model_that_is_created_anew_after_its_unload_is_shown_again(fake):
    fake.load("a:latest", 4096)
    api = Api(Client(parse_endpoint(fake.url)))
    api.read()
    fake.loaded.clear()
    fake.install("a:latest", parameters="num_ctx 8192")
    assert [info.num_ctx for info in api.read()[0].infos.values()] == [8192]


def test_slow_shows_go_on_at_the_next_poll_and_leave_no_stale_listing(fake, monkeypatch):
    monkeypatch.setattr("ollama_exporter.sources.api.SHOW_BUDGET", 0.05)
    monkeypatch.setattr("ollama_exporter.sources.api.LISTING_AGE", 0.05)
    fake.load("a:latest", 4096)
    fake.install("idle:latest")

    def slowly(handler):
        time.sleep(0.06)
        fake.loaded.clear()
        handler.reply(*fake.answer(*fake.calls[-1]))

    fake.faults["/api/show"] = slowly
    api = Api(Client(parse_endpoint(fake.url)))
    reading, _ = api.read()
    assert (reading.loaded, reading.searched, len(reading.infos)) == ((), False, 1)
    assert api.read(search=True)[0].searched


def test_an_expiry_keeps_its_fraction_of_a_second(fake):
    fake.load("a:latest", 4096, expires_at="2030-01-01T02:00:00.001250999+02:00")
    [row] = Api(Client(parse_endpoint(fake.url))).read()[0].loaded
    assert row.expires == 1893456000.00125


def test_from_0_40_tensors_are_asked_for_once_a_model_is_loaded(fake):
    fake.version = "0.40.16"
    fake.install("a:latest")
    api = Api(Client(parse_endpoint(fake.url)))
    api.read(search=True)
    assert shown(fake) == [{"model": "a:latest"}]
    fake.load("a:latest", 4096)
    for _ in range(5):
        api.read()
    assert shown(fake)[1:] == [{"model": "a:latest"}, {"model": "a:latest", "verbose": True}]


def test_an_array_that_comes_empty_is_asked_for_in_full(fake):
    fake.version, fake.withheld = "0.40.16", []
    fake.install("layered:latest", info=LLAMA | {"llama.attention.head_count_kv": [8] * 32})
    [info] = Api(Client(parse_endpoint(fake.url))).read(search=True)[0].infos.values()
    assert info.model.unsizable is None


def test_verbose_is_asked_for_only_when_sizing_needs_an_array(fake):
    fake.install(
        "plain:latest", info=LLAMA | {"tokenizer.ggml.tokens": ["a"], "llama.rope.dimension_sections": [1]}
    )
    fake.install("layered:latest", info=LLAMA | {"llama.attention.head_count_kv": [8] * 32})
    reading, _ = Api(Client(parse_endpoint(fake.url))).read(search=True)
    assert [body["model"] for body in shown(fake) if body.get("verbose")] == ["layered:latest"]
    assert [card.model.unsizable for card in reading.infos.values()] == [None, None]


def test_a_failing_show_leaves_the_rest_of_the_reading(fake):
    fake.load("a:latest", 4096)
    fake.faults["/api/show"] = lambda handler: handler.reply(500, {"error": "bad"})
    reading, problem = Api(Client(parse_endpoint(fake.url))).read()
    assert [model.context for model in reading.loaded] == [4096]
    assert problem.cause.endswith("/api/show answered 500")
    assert str(problem) == f"{problem.cause}; {problem.remedy}"


def trickle(opening):
    def fault(handler):
        handler.wfile.write(opening)
        while True:
            handler.wfile.write(b" ")
            time.sleep(0.02)

    return fault


def flood(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        handler.wfile.write(b" " * 65536)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda handler: time.sleep(2), "did not answer"),
        (trickle(b"HTTP/1.1 200 OK\r\nX:"), "did not answer"),
        (trickle(b"HTTP/1.0 200 OK\r\n\r\n"), "did not answer"),
        (trickle(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;"), "did not answer"),
        (flood, "sent over 4 MiB"),
        (lambda handler: handler.wfile.write(b"SSH-2.0\r\n\r\n"), "no HTTP reply"),
        (lambda handler: handler.reply(200, b"[" * 100_000), "JSON object"),
    ],
)
def test_no_reply_lasts_or_grows_without_end(fake, fault, message):
    client = Client(parse_endpoint(fake.url))
    client.call("/api/ps")
    fake.faults["*"] = fault
    with pytest.raises(SourceError, match=message):
        client.call("/api/ps", timeout=1)
    fake.faults.clear()
    assert client.call("/api/ps") == {"models": []}


def test_a_vocabulary_without_end_runs_out_of_time(fake):
    def fault(handler):
        handler.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"tokenizer.ggml.tokens":[')
        while True:
            handler.wfile.write(b'"a",' * 10_000)

    fake.faults["*"] = fault
    with pytest.raises(SourceError, match="did not answer"):
        Client(parse_endpoint(fake.url)).call("/api/show", {"model": "a"}, 0.3, without_vocabulary)


@given(st.lists(st.text('"]\\[,a\n')), st.text('"tokenizer.a:[\\'), st.integers(1, 200))
def test_only_the_vocabulary_is_dropped(tokens, template, chunk):
    info = {
        "llama.heads": [1, 2],
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.pre": "x",
        "tokenizer.types": [1],
    }
    reply = json.dumps({"template": f'{template}"tokenizer.a":[', "model_info": info}).encode()
    kept = b"".join(without_vocabulary(reply[n : n + chunk] for n in range(0, len(reply), chunk)))
    emptied = info | {"tokenizer.ggml.tokens": None, "tokenizer.types": None}
    assert json.loads(kept) == json.loads(reply) | {"model_info": emptied}
