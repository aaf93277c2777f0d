"""The official clients against real Ollama: the same results with and without the proxy."""

import contextlib
import os
import re
import subprocess

import anthropic
import httpx
import ollama
import openai
import pytest

from tests.proxy.chats import CONTEXT
from tests.support.ollama import gguf

MESSAGES = [{"role": "user", "content": "why is the sky blue?"}]
GREEDY = {"temperature": 0}
VOLATILE = re.compile(r"id|item_id|created|(created|completed)_at|\w+_duration")


def stable(value):
    """A result without its identifiers and times."""
    if hasattr(value, "model_dump"):
        return stable(value.model_dump(warnings=False))
    if isinstance(value, dict):
        return {key: stable(item) for key, item in value.items() if not VOLATILE.fullmatch(key)}
    return [stable(item) for item in value] if isinstance(value, list) else value


def native(url):
    return ollama.Client(url, trust_env=False)


def open_ai(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)


def claude(url):
    return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)


CALLS = {
    "/api/chat": lambda url, **kw: native(url).chat("chat", MESSAGES, options=GREEDY, **kw),
    "/api/generate": lambda url, **kw: native(url).generate("chat", "why?", options=GREEDY, **kw),
    "/v1/chat/completions": lambda url, **kw: open_ai(url).chat.completions.create(
        model="chat", messages=MESSAGES, **GREEDY, **kw
    ),
    "/v1/completions": lambda url, **kw: open_ai(url).completions.create(
        model="chat", prompt="why?", **GREEDY, **kw
    ),
    "/v1/responses": lambda url, **kw: open_ai(url).responses.create(
        model="chat", input="why?", **GREEDY, **kw
    ),
    "/v1/messages": lambda url, **kw: claude(url).messages.create(
        model="chat", messages=MESSAGES, max_tokens=3, extra_body=GREEDY, **kw
    ),
    "/api/embed": lambda url: native(url).embed("embed", ["one", "two"]),
    "/v1/embeddings": lambda url: open_ai(url).embeddings.create(model="embed", input="one"),
}
GENERATING = [path for path in CALLS if "embed" not in path]


def tokens(reply):
    numbers = reply.model_dump(warnings=False)
    numbers |= numbers.get("usage") or {}
    return tuple(
        next((numbers[key] for key in keys if numbers.get(key)), 0)
        for keys in (
            ("prompt_eval_count", "prompt_tokens", "input_tokens"),
            ("eval_count", "completion_tokens", "output_tokens"),
        )
    )


@contextlib.contextmanager
def counted(real, path, prompt, generated):
    labels = {"endpoint": path, "model": "embed:latest" if "embed" in path else "chat:latest"}
    before = real.daemon.scrape()
    yield
    requests = (before.value("proxy_requests_total", code="200", **labels) or 0) + 1
    after = real.daemon.wait_for("proxy_requests_total", requests, code="200", **labels)
    names = ("proxy_prompt_tokens_total", "proxy_generated_tokens_total", "proxy_stream_errors_total")
    added = [(after.value(name, **labels) or 0) - (before.value(name, **labels) or 0) for name in names]
    assert added == [prompt, generated, 0]
    assert prompt > 0


@pytest.mark.parametrize("path", CALLS)
def test_whole_replies(server, real, path):
    direct = CALLS[path](server.url)
    with counted(real, path, *tokens(direct)):
        assert stable(CALLS[path](real.url)) == stable(direct)


@pytest.mark.parametrize(
    ("path", "options"),
    [(path, {}) for path in GENERATING]
    + [
        (path, {"stream_options": {"include_usage": wanted}})
        for path in ("/v1/chat/completions", "/v1/completions")
        for wanted in (True, False)
    ],
)
def test_streams(server, real, path, options):
    direct = list(CALLS[path](server.url, stream=True, **options))
    firsts = real.count("proxy_time_to_first_token_seconds_count", endpoint=path)
    with counted(real, path, *tokens(CALLS[path](server.url))):
        assert stable(list(CALLS[path](real.url, stream=True, **options))) == stable(direct)
    assert real.count("proxy_time_to_first_token_seconds_count", endpoint=path) == firsts + 1


def test_durations_and_fill_are_ollamas(real):
    labels = {"model": "chat:latest", "endpoint": "/api/generate"}
    CALLS["/api/generate"](real.url)
    before = real.daemon.wait_for("model_context_tokens", CONTEXT, model="chat:latest")
    reply = CALLS["/api/generate"](real.url)
    fills = before.value("proxy_context_fill_ratio_count", **labels)
    after = real.daemon.wait_for("proxy_context_fill_ratio_count", fills + 1, **labels)
    for name, value in {
        "proxy_load_seconds_total": reply.load_duration / 1e9,
        "proxy_prefill_seconds_total": reply.prompt_eval_duration / 1e9,
        "proxy_generation_seconds_total": reply.eval_duration / 1e9,
        "proxy_context_fill_ratio_sum": reply.prompt_eval_count / CONTEXT,
    }.items():
        assert after.value(name, **labels) - before.value(name, **labels) == pytest.approx(value)


def test_an_override_names_its_client(real):
    native(real.url).generate("CHAT", "hi", options={"num_ctx": 256})
    labels = {"model": "chat:latest", "client": "ollama-python"}
    scrape = real.daemon.wait_for("proxy_context_overrides_total", 1, **labels)
    assert scrape.value("proxy_context_requested_tokens", **labels) == 256


def test_the_configured_context_is_no_override(real):
    body = {"model": "chat", "prompt": "hi", "stream": False}
    for num_ctx, requested in ((CONTEXT, None), (256, 256), (CONTEXT, None)):
        options = {"options": {"num_ctx": num_ctx}}
        headers = {"User-Agent": "curl/8"}
        httpx.post(
            real.url + "/api/generate", json=body | options, headers=headers, timeout=60, trust_env=False
        )
        scrape = real.daemon.wait_for("proxy_context_requested_tokens", requested, client="curl")
    assert scrape.value("proxy_context_overrides_total", client="curl") == 1


def test_a_name_that_ollama_does_not_know_is_no_label(real):
    with pytest.raises(ollama.ResponseError, match="model 'private' not found") as error:
        native(real.url).generate("private", "hi", options={"num_ctx": 256})
    assert error.value.status_code == 404
    assert "private" not in real.daemon.wait_for("proxy_requests_total", 1, model="unknown", code="404").text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "rebound.example", "Connection": "Host"}, 403),
        ({"Host": "host.docker.internal:11434"}, 200),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "https://site.example", "Connection": "Origin"}, 403),
        ({"Origin": "http://localhost:3000"}, 200),
    ],
)
def test_ollamas_host_and_origin_checks_hold(server, real, headers, status):
    direct, through = (httpx.get(url, headers=headers, trust_env=False) for url in (server.url, real.url))
    assert direct.status_code == through.status_code == status
    assert dict(direct.headers, date="") == dict(through.headers, date="")


def test_the_cli(server, real, tmp_path):
    def cli(url, *words):
        env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "OLLAMA_HOST": url}
        options = {"env": env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([server.binary, *words], check=True, **options).stdout

    modelfile = tmp_path / "Modelfile"
    parameters = {"temperature": 0, "num_predict": 3, "num_ctx": 256, "num_thread": 1}
    lines = [f"FROM {gguf('tinyllama-1.1b')}", *(f"PARAMETER {k} {v}" for k, v in parameters.items())]
    modelfile.write_text("\n".join(lines))
    cli(real.url, "create", "made", "-f", modelfile)
    for words in (("run", "made", "hi"), ("show", "made", "--template"), ("--version",)):
        assert cli(real.url, *words) == cli(server.url, *words) != ""
    assert "made:latest" in cli(real.url, "ps")
    real.daemon.wait_for("proxy_generated_tokens_total", 3, model="made:latest")
    cli(real.url, "rm", "made")
    assert "made:latest" not in cli(server.url, "list")


def test_an_upload_that_ollama_answers_early(server, real):
    """For a blob that it has, Ollama replies without reading the body."""
    digest = re.search(r"sha256-\w+", server.post("/api/show", model="chat").json()["modelfile"])[0]
    weights = gguf("qwen2.5-0.5b").read_bytes()
    assert httpx.post(f"{real.url}/api/blobs/{digest}", content=weights, trust_env=False).status_code == 200


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_runner_that_dies_mid_stream_is_an_error_inside_a_200(server, real, path):
    limits = {"options": {"num_predict": 5000}, "max_tokens": 5000, "max_output_tokens": 5000}
    body = {"model": "chat", "messages": MESSAGES, "input": "hi", "stream": True} | limits
    server.unload("embed")
    with httpx.stream("POST", real.url + path, json=body, trust_env=False, timeout=60) as reply:
        lines = reply.iter_lines()
        next(lines)
        for runner in server.runners():
            runner.kill()
        list(lines)
    assert reply.status_code == 200
    real.daemon.wait_for("proxy_stream_errors_total", 1, model="chat:latest", endpoint=path)
