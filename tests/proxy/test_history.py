"""Dropped chat history: exact on real Ollama, and never at the price of a load."""

import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from ollama_exporter.records.routes import OWN_ADDRESS
from tests.proxy.chats import CONTEXT, PATHS, TEMPLATE, chat
from tests.proxy.scripted import LOADED, MODEL, encoded, proxied, send
from tests.proxy.streams import STREAMS
from tests.support.ollama import real_ollama
from tests.support.programs import eventually

CHAT = STREAMS[0]
LONG = chat("/api/chat", 2000, MODEL)
DONE = encoded({"done": True, "prompt_eval_count": 100})
# Many times the pause after which a check starts.
QUIET_SECONDS = 0.3


def post(proxy, path, body):
    reply = httpx.post(proxy.url + path, json=body, timeout=60, trust_env=False)
    reply.raise_for_status()
    return reply


def renders(ollama):
    return sum(OWN_ADDRESS in line and '"/api/chat"' in line for line in ollama.log.read_text().splitlines())


def prompt_tokens(reply):
    numbers = reply.json() | reply.json().get("usage", {})
    return next(
        numbers[key] for key in ("prompt_eval_count", "prompt_tokens", "input_tokens") if key in numbers
    )


@pytest.mark.parametrize("path", PATHS)
def test_it_is_exact_to_the_token(server, real, path):
    # Ollama fits the history without the BOS token, which the reply's count includes.
    fitting = CONTEXT - prompt_tokens(post(real, path, chat(path, 1))) + 2
    time.sleep(QUIET_SECONDS)
    before, sent = real.count("chat_truncations_total"), renders(server)

    assert prompt_tokens(post(real, path, chat(path, fitting))) == CONTEXT
    eventually(lambda: renders(server) == sent + 2)
    time.sleep(QUIET_SECONDS)
    assert real.count("chat_truncations_total") == before

    assert prompt_tokens(post(real, path, chat(path, fitting + 1))) < CONTEXT / 2
    real.daemon.wait_for("chat_truncations_total", before + 1, model="chat:latest")
    post(real, path, chat(path, fitting + 1, stream=True))
    scrape = real.daemon.wait_for("chat_truncations_total", before + 2, model="chat:latest")
    assert scrape.value("chat_truncation_last_timestamp_seconds") == pytest.approx(time.time(), abs=60)


def test_a_name_that_shares_another_names_runner(server, real):
    post(real, "/api/chat", chat("/api/chat", 1))
    post(real, "/api/chat", chat("/api/chat", 2000, "alias"))
    assert "alias:latest" not in server.loaded()
    scrape = real.daemon.wait_for("chat_truncations_total", 1, model="alias:latest")
    assert scrape.value("proxy_context_fill_ratio_count", model="alias:latest") == 1


@pytest.mark.parametrize(
    "name", ["chat:local", "Chat:latest:LOCAL", "any text://registry.ollama.ai/library/chat"]
)
def test_every_spelling_that_ollama_accepts_is_one_model(real, name):
    before = real.count("chat_truncations_total", model="chat:latest")
    post(real, "/api/chat", chat("/api/chat", 2000, name))
    scrape = real.daemon.wait_for("chat_truncations_total", before + 1, model="chat:latest")
    assert name not in scrape.text


def test_the_runner_and_its_keep_alive_are_left_alone(server, real):
    server.unload("chat")
    before = real.count("chat_truncations_total")
    body = chat("/api/chat", 2000, options={"num_ctx": 300, "num_batch": 64}, keep_alive="7h")
    post(real, "/api/chat", body)
    runners = server.runners()
    real.daemon.wait_for("chat_truncations_total", before + 1)
    assert server.runners() == runners
    expiry = datetime.fromisoformat(server.loaded()["chat:latest"]["expires_at"])
    assert expiry.timestamp() == pytest.approx(time.time() + 7 * 3600, abs=60)

    sent, loads = renders(server), server.log.read_text().count("starting runner")
    post(real, "/api/chat", body | {"keep_alive": 0})
    time.sleep(QUIET_SECONDS)
    eventually(lambda: "chat:latest" not in server.loaded())
    assert (renders(server), server.log.read_text().count("starting runner")) == (sent, loads)


@pytest.mark.parametrize(
    ("version", "settings", "counted", "rendered"),
    [
        ("0.12.10", {}, 1, 2),
        ("0.24.0", {"OLLAMA_DEBUG": "1"}, 1, 0),
        ("0.24.0", {"OLLAMA_KEEP_ALIVE": "0"}, 0, 0),
    ],
)
def test_other_servers(tmp_path, version, settings, counted, rendered):
    with real_ollama(tmp_path / "ollama", version, **settings) as ollama:
        parameters = {"num_ctx": CONTEXT, "num_thread": 1, "num_predict": 3}
        ollama.create("chat", "qwen2.5-0.5b", template=TEMPLATE, parameters=parameters)
        with proxied(tmp_path, ollama.url, f"--logs.file={ollama.log}") as proxy:
            proxy.daemon.wait_for("up", 1)
            post(proxy, "/api/chat", chat("/api/chat", 2000))
            eventually(lambda: proxy.count("chat_truncations_total") >= counted)
            time.sleep(3 * QUIET_SECONDS)
            assert (proxy.count("chat_truncations_total"), renders(ollama)) == (counted, rendered)


@pytest.fixture
def fresh(upstream):
    yield upstream
    upstream.reset()


def ask(upstream, proxy, body, path="/api/chat"):
    connection = send(proxy.port, path, body)
    call = upstream.next()
    call.body()
    return connection, call


def finish(connection, call, reply=DONE, status="200 OK"):
    call.reply(reply, status)
    connection.getresponse().read()


def sent_renders(upstream):
    time.sleep(QUIET_SECONDS)
    return len(upstream.renders)


def test_a_render_has_the_runners_options_and_no_keep_alive(fresh, proxy):
    same = {"options": {"num_ctx": 256, "num_gpu": 3}, "shift": False}
    finish(*ask(fresh, proxy, LONG | same | {"keep_alive": "1h"}))
    eventually(lambda: len(fresh.renders) == 2)
    assert sorted(fresh.renders, key=lambda render: render["truncate"]) == [
        LONG | same | {"truncate": truncate, "_debug_render_only": True} for truncate in (False, True)
    ]


def test_options_that_v1_ignores_are_not_rendered_with(fresh, proxy):
    path = "/v1/chat/completions"
    finish(*ask(fresh, proxy, chat(path, 2000, MODEL, options={"num_ctx": 9}, shift=False), path))
    eventually(lambda: len(fresh.renders) == 2)
    assert not {"options", "shift"} & fresh.renders[0].keys()


@pytest.mark.parametrize(
    "body",
    [
        {"model": MODEL, "messages": [{"role": "user", "content": "hi"}] * 3},
        {"model": MODEL, "messages": [{"role": "user", "content": "x" * 2000}]},
        LONG | {"keep_alive": "0s"},
        LONG | {"truncate": False},
        LONG | {"model": "big:cloud"},
    ],
    ids=["small", "no history", "keep_alive 0", "truncate false", "cloud"],
)
def test_requests_that_are_not_checked(fresh, proxy, body):
    finish(*ask(fresh, proxy, body))
    assert sent_renders(fresh) == 0


def test_no_check_after_an_error(fresh, proxy):
    finish(*ask(fresh, proxy, LONG), b'{"error":"no memory"}', "500 Error")
    assert sent_renders(fresh) == 0


@pytest.mark.parametrize("seconds", [0, -600])
def test_no_check_of_a_runner_that_is_expiring(fresh, proxy, seconds):
    expiry = datetime.now(UTC) + timedelta(seconds=seconds)
    fresh.answers["/api/ps"] = {"models": [LOADED | {"expires_at": expiry.isoformat()}]}
    finish(*ask(fresh, proxy, LONG))
    assert sent_renders(fresh) == 0


RIVALS = [{"model": "other"}, {"model": "M", "options": {"num_ctx": 9}}, {"model": "m", "keep_alive": 0}]


@pytest.mark.parametrize("rival", RIVALS)
def test_no_check_once_the_runner_may_have_been_displaced(fresh, proxy, rival):
    first, second = ask(fresh, proxy, LONG), ask(fresh, proxy, rival)
    finish(*first)
    assert sent_renders(fresh) == 0
    finish(*second)


@pytest.mark.parametrize("rival", RIVALS[:2])
def test_a_stream_is_checked_while_it_holds_the_runner(fresh, proxy, rival):
    (connection, call), second = ask(fresh, proxy, LONG), ask(fresh, proxy, rival)
    call.stream()
    call.chunk(CHAT.token("a"))
    eventually(lambda: len(fresh.renders) == 2)
    call.chunk(CHAT.last)
    call.end()
    connection.getresponse().read()
    finish(*second)
    assert sent_renders(fresh) == 2


def test_a_render_that_is_made_to_wait_is_given_up(fresh, proxy):
    fresh.stalls_renders = True
    finish(*ask(fresh, proxy, LONG))
    eventually(lambda: len(fresh.abandoned) == 2, timeout=10)


@pytest.mark.parametrize("version", ["0.12.5", "0.0.0"])
def test_a_server_that_might_generate_is_not_asked_to_render(fresh, tmp_path, version):
    fresh.answers["/api/version"] = {"version": version}
    with proxied(tmp_path, fresh.url) as proxy:
        proxy.daemon.wait_for("model_loaded", 1)
        finish(*ask(fresh, proxy, LONG))
        assert sent_renders(fresh) == 0
        assert proxy.daemon.scrape().value("chat_truncations_total") is None
