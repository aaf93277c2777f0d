"""What only 0.30+ does, on the scripted upstream and a written log: no loss is counted twice."""

import pytest

from ollama_exporter.records.snapshot import Usage
from ollama_exporter.tracker import proxy_requests
from ollama_exporter.tracker.proxied import ProxiedRequest, ProxyClient, Refuser
from tests.proxy.scripted import MODEL, encoded, send
from tests.support import lines
from tests.support.rig import Rig

CONTEXT = 4096
BY_OLLAMA = (
    "the prompt is longer than the context length currently available to the model; shorten the prompt"
)
BY_RUNNER = "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it"
REFUSAL = f"srv    send_error: task id = 7, error: {BY_RUNNER}"
DIALECTS = {
    "/api/chat": lambda text: {"error": text},
    "/api/generate": lambda text: {"error": text},
    "/v1/chat/completions": lambda text: {"error": {"message": text, "type": "invalid_request_error"}},
    "/v1/completions": lambda text: {"error": {"message": text, "type": "invalid_request_error"}},
    "/v1/responses": lambda text: {"error": {"message": text, "type": "invalid_request_error"}},
    "/v1/messages": lambda text: {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": text},
    },
}


def answer(upstream, proxy, path, reply, status):
    connection = send(proxy.port, path, {"model": MODEL})
    call = upstream.next()
    call.body()
    call.reply(encoded(reply), status)
    assert connection.getresponse().read() == encoded(reply)


@pytest.mark.parametrize("path", DIALECTS)
def test_ollamas_own_refusal_is_counted_on_every_route(upstream, proxy, path):
    before = proxy.count("prompts_rejected_total", model=MODEL)
    for text in ("invalid options", BY_OLLAMA):
        answer(upstream, proxy, path, DIALECTS[path](text), "400 Bad Request")
    scrape = proxy.daemon.wait_for("proxy_requests_total", 2, endpoint=path, code="400")
    assert scrape.value("prompts_rejected_total", model=MODEL) == before + 1


@pytest.mark.parametrize("path", ["/v1/responses/compact", "/v1/audio/speech", "/v1/systemone"])
def test_the_routes_of_0_40_are_counted_by_model(upstream, proxy, path):
    answer(upstream, proxy, path, {"usage": {"input_tokens": 5}}, "200 OK")
    scrape = proxy.daemon.wait_for("proxy_requests_total", 1, model=MODEL, endpoint=path)
    assert scrape.value("proxy_prompt_tokens_total", endpoint=path) is None


@pytest.fixture
def rig():
    rig = Rig()
    rig.tracker.enable_proxy()
    rig.log(lines.start(), lines.load(MODEL, CONTEXT))
    rig.poll({MODEL: CONTEXT})
    return rig


def begin(rig):
    return rig.tracker.proxy_started(MODEL, "/api/chat", ProxyClient())


@pytest.mark.parametrize("logged", ["before the reply", "after it", "never"])
def test_a_runners_refusal_is_counted_once(rig, monkeypatch, logged):
    labels = begin(rig)
    if logged == "before the reply":
        rig.log(REFUSAL)
    rig.tracker.proxy_finished(labels, ProxiedRequest(MODEL, 400, True, refused_by=Refuser.RUNNER))
    if logged == "after it":
        rig.log(REFUSAL)
    monkeypatch.setattr(proxy_requests, "_REFUSAL_WAIT", 0)
    rig.poll({MODEL: CONTEXT})
    assert rig.value("prompts_rejected_total", model=MODEL) == rig.value("prompts_rejected_total") == 1


def test_ollamas_own_refusal_does_not_hide_a_runners(rig):
    rig.tracker.proxy_finished(begin(rig), ProxiedRequest(MODEL, 400, True, refused_by=Refuser.OLLAMA))
    rig.log(REFUSAL)
    assert rig.value("prompts_rejected_total", model=MODEL) == 2


def turn(task, tokens, earlier, shared):
    """A prompt that shares so many tokens with the one before."""
    compared = (
        f"srv          load:    - prompt with length {earlier + 8}, lcp = {shared}, "
        f"f_keep = {shared / (earlier + 8):.3f}, f_sim = {shared / tokens:.3f}"
    )
    return [compared, *lines.prompt(CONTEXT, tokens, task), lines.access()]


@pytest.mark.parametrize(
    ("verdict", "log_is_first", "exact", "inferred"),
    [(True, True, 1, 1), (True, False, 1, 1), (False, False, 0, 1), (None, False, 0, 2)],
    ids=["dropped, still running", "dropped", "it fitted", "not checked"],
)
def test_only_a_checked_chat_replaces_the_inference(rig, verdict, log_is_first, exact, inferred):
    rig.log(lines.prompt(CONTEXT, 2000), turn(2, 2900, 2000, 2000), turn(3, 3800, 2900, 2900))
    labels, shortened = begin(rig), turn(4, 3900, 3800, 100)
    if verdict:
        rig.tracker.proxy_dropped_history(MODEL, CONTEXT, ProxyClient())
    if log_is_first:
        rig.log(shortened)
    reply = ProxiedRequest(MODEL, 200, True, Usage(3900), fills_context=True, dropped_history=verdict)
    rig.tracker.proxy_finished(labels, reply)
    if not log_is_first:
        rig.log(shortened)
    rig.log(turn(5, 3900, 3900, 100))  # It went round the proxy.
    assert rig.value("chat_truncations_total") == exact
    assert rig.value("chat_truncations_inferred_total") == inferred
