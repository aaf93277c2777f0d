"""What the proxy adds to real Ollama's log: the model, the name and the client behind a loss."""

import html
import time

import httpx
import pytest

from tests.proxy.chats import CONTEXT, TEMPLATE, chat
from tests.proxy.scripted import proxied
from tests.support.programs import eventually

LONG = "x" * 4 * CONTEXT
CURL, PYTHON = "curl/8.0", "ollama-python/0.6"


@pytest.fixture(scope="module", autouse=True)
def second_model(server):
    parameters = {"num_ctx": CONTEXT, "num_thread": 1, "num_predict": 3}
    server.create("other", "llama3.1-8b", template=TEMPLATE, parameters=parameters)
    yield
    server.unload("other")


@pytest.fixture
def watched(server, tmp_path):
    for model in ("chat", "other"):
        server.generate(model)
    with proxied(tmp_path, server.url, f"--logs.file={server.log}") as proxy:
        proxy.daemon.wait_for("model_context_configured_tokens", CONTEXT, model="other:latest")
        yield proxy


def post(url, path, body, agent=CURL):
    headers = {"User-Agent": agent, "X-Forwarded-For": "10.1.2.3"}
    return httpx.post(url + path, json=body, headers=headers, timeout=60, trust_env=False)


def generate(url, model, prompt=LONG, agent=CURL, **fields):
    return post(url, "/api/generate", {"model": model, "prompt": prompt, "stream": False} | fields, agent)


def named_on_page(proxy, *texts):
    def check():
        page = html.unescape(proxy.daemon.client.get("/").text)
        assert all(text in page for text in texts), page
        return True

    eventually(check)
    assert "10.1.2.3" not in proxy.daemon.scrape().text


def test_cuts_back_to_back_on_two_models_at_one_context(watched):
    for model in ("chat", "other", "other", "chat", "other"):
        generate(watched.url, model).raise_for_status()
    watched.daemon.wait_for("prompt_truncations_total", 3, model="other:latest")
    watched.daemon.wait_for("prompt_truncations_total", 2, model="chat:latest")


def test_a_cut_goes_to_the_name_that_was_asked_for(server, watched):
    server.unload("other")
    watched.daemon.wait_for("model_loaded", None, model="other:latest")
    for model in ("alias", "chat", "alias"):
        generate(watched.url, model).raise_for_status()
    watched.daemon.wait_for("prompt_truncations_total", 2, model="alias:latest")
    watched.daemon.wait_for("prompt_truncations_total", 1, model="chat:latest")
    page = watched.daemon.client.get("/").text
    assert ("chat:latest: 1 prompt cut" in page, "does not say which" in page) == (True, False)


def test_the_clients_behind_cuts(watched):
    for agent in (CURL, PYTHON):
        generate(watched.url, "chat", agent=agent).raise_for_status()
    named_on_page(watched, "10.1.2.3 (curl)", "10.1.2.3 (ollama-python)")


def test_the_client_behind_dropped_history(watched):
    post(watched.url, "/api/chat", chat("/api/chat", 2000), PYTHON).raise_for_status()
    named_on_page(watched, "10.1.2.3 (ollama-python)")


def test_the_client_behind_context_changes(watched):
    for num_ctx in (256, 384, 256, 384):
        generate(watched.url, "chat", "hi", PYTHON, options={"num_ctx": num_ctx}).raise_for_status()
    named_on_page(watched, "10.1.2.3 (ollama-python)")


def test_a_runners_refusal_is_counted_once_with_or_without_the_log(server, watched, tmp_path):
    with proxied(tmp_path, server.url) as blind:
        blind.daemon.wait_for("model_loaded", 1, model="other:latest")
        for url, model in ((watched.url, "chat"), (blind.url, "other"), (watched.url, "chat")):
            assert generate(url, model, truncate=False).status_code == 400
        blind.daemon.wait_for("prompts_rejected_total", 1, model="other:latest")
    embedding = {"model": "embed", "input": LONG, "truncate": False}
    assert post(watched.url, "/api/embed", embedding).status_code == 400
    time.sleep(7)  # A refusal that the log has not shown is counted after five seconds.
    scrape = watched.daemon.wait_for("prompts_rejected_total", 1, model="embed:latest")
    assert scrape.value("prompts_rejected_total", model="chat:latest") == 2
    assert scrape.value("prompts_rejected_total") == 4
