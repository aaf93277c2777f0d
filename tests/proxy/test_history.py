"""Dropped chat history: exact on real Ollama, and never at the price of a load."""

import time
from datetime import datetime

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
# Many times what a check takes.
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

    loads = server.log.read_text().count("starting runner")
    post(real, "/api/chat", body | {"keep_alive": 0})
    time.sleep(QUIET_SECONDS)
    eventually(lambda: "chat:latest" not in server.loaded())
    assert server.log.read_text().count("starting runner") == loads
    real.daemon.wait_for("chat_truncations_total", before + 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_is_stopped_just_after_a_reply_stays_stopped(server, real, stream):
    for pause in (0, 0.01, 0.02, 0.03):
        post(real, "/api/chat", chat("/api/chat", 2000, stream=stream, options={"num_predict": 1}))
        loads = server.log.read_text().count("starting runner")
        time.sleep(pause)
        server.unload("chat")
        time.sleep(QUIET_SECONDS)
        assert "chat:latest" not in server.loaded()
        assert server.log.read_text().count("starting runner") == loads


@pytest.mark.parametrize(
    ("version", "settings", "counted", "rendered"),
    [
        ("0.12.10", {}, 1, 2),
        ("0.24.0", {"OLLAMA_DEBUG": "1"}, 1, 0),
        ("0.24.0", {"OLLAMA_KEEP_ALIVE": "0"}, 1, 2),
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
            assert ollama.log.read_text().count('msg="loaded runners"') == 1


@pytest.fixture
def fresh(upstream):
    yield upstream
    upstream.reset()


def ask(upstream, proxy, body, path="/api/chat", headers=None):
    connection = send(proxy.port, path, body, headers)
    call = upstream.next()
    call.body()
    return connection, call


def finish(connection, call, reply=DONE, status="200 OK"):
    call.reply(reply, status)
    connection.getresponse().read()


def sent_renders(upstream):
    time.sleep(QUIET_SECONDS)
    return len(upstream.renders)


def test_a_render_asks_for_the_chats_runner_with_the_chats_credentials(fresh, proxy):
    same = {"options": {"num_ctx": 256, "num_gpu": 3}, "shift": False}
    headers = {"Authorization": "Bearer t", "Origin": "http://site"}
    running = ask(fresh, proxy, LONG | same | {"keep_alive": "1h"}, headers=headers)
    eventually(lambda: len(fresh.renders) == 2)
    finish(*running)
    assert sorted(fresh.renders, key=lambda render: render["truncate"]) == [
        LONG | same | {"truncate": truncate, "_debug_render_only": True} for truncate in (False, True)
    ]
    assert headers.items() <= dict(fresh.render_headers).items()


def test_options_that_v1_ignores_are_not_rendered_with(fresh, proxy):
    path = "/v1/chat/completions"
    running = ask(fresh, proxy, chat(path, 2000, MODEL, options={"num_ctx": 9}, shift=False), path)
    eventually(lambda: len(fresh.renders) == 2)
    finish(*running)
    assert not {"options", "shift"} & fresh.renders[0].keys()


@pytest.mark.parametrize(
    "body",
    [
        {"model": MODEL, "messages": [{"role": "user", "content": "hi"}] * 2},
        {"model": MODEL, "messages": [{"role": "user", "content": "x" * 2000}]},
        LONG | {"truncate": False},
        LONG | {"model": "big:cloud"},
    ],
    ids=["small", "no history", "truncate false", "cloud"],
)
def test_requests_that_are_not_checked(fresh, proxy, body):
    running = ask(fresh, proxy, body)
    assert sent_renders(fresh) == 0
    finish(*running)


def test_a_short_chat_is_checked_if_its_modelfile_adds_much(fresh, tmp_path):
    hello = {"role": "user", "content": "hi"}
    with proxied(tmp_path, fresh.url) as proxy:
        proxy.daemon.wait_for("model_loaded", 1)
        first = ask(fresh, proxy, {"model": MODEL, "messages": [hello]})
        finish(*first, encoded({"done": True, "prompt_eval_count": 240}))
        proxy.daemon.wait_for("proxy_requests_total", 1)
        second = ask(fresh, proxy, {"model": MODEL, "messages": [hello] * 3})
        proxy.daemon.wait_for("chat_truncations_total", 1)
        finish(*second)


def test_loading_is_left_to_the_chat(fresh, proxy):
    fresh.answers["/api/ps"] = {"models": []}
    running = ask(fresh, proxy, LONG)
    assert sent_renders(fresh) == 0
    fresh.answers["/api/ps"] = {"models": [LOADED]}
    eventually(lambda: len(fresh.renders) == 2)
    finish(*running)


def begin_stream(connection, call):
    call.stream()
    call.chunk(CHAT.token("a"))
    connection.getresponse().read1()


def fail(connection, call):
    finish(connection, call, b'{"error":"no memory"}', "500 Error")


def leave(connection, call):
    connection.close()
    assert call.peer_left()


ENDINGS = [finish, begin_stream, fail, leave]


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_render_is_sent_once_the_chat_may_have_let_go(fresh, proxy, ending):
    fresh.answers["/api/ps"] = {"models": []}
    connection, call = ask(fresh, proxy, LONG)
    ending(connection, call)
    fresh.answers["/api/ps"] = {"models": [LOADED]}
    assert sent_renders(fresh) == 0
    call.hang_up()


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_render_outlasts_its_chats_wait(fresh, proxy, ending):
    fresh.stalls_renders = True
    connection, call = ask(fresh, proxy, LONG)
    eventually(lambda: len(fresh.renders) == 2)
    assert not fresh.abandoned
    ending(connection, call)
    eventually(lambda: len(fresh.abandoned) == 2, timeout=5)
    call.hang_up()


@pytest.mark.parametrize("version", ["0.12.5", "0.0.0"])
def test_a_server_that_might_generate_is_not_asked_to_render(fresh, tmp_path, version):
    fresh.answers["/api/version"] = {"version": version}
    with proxied(tmp_path, fresh.url) as proxy:
        proxy.daemon.wait_for("model_loaded", 1)
        finish(*ask(fresh, proxy, LONG))
        assert sent_renders(fresh) == 0
        assert proxy.daemon.scrape().value("chat_truncations_total") is None
