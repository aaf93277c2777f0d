import pytest

from tests.proxy.chats import CONTEXT, TEMPLATE
from tests.proxy.scripted import proxied, scripted
from tests.support.ollama import real_ollama


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Real Ollama, with a chat model `chat`, its copy `alias` and an embedding model `embed`."""
    with real_ollama(tmp_path_factory.mktemp("ollama")) as ollama:
        parameters = {"num_ctx": CONTEXT, "num_thread": 1, "num_predict": 3}
        ollama.create("chat", "qwen2.5-0.5b", template=TEMPLATE, parameters=parameters)
        ollama.post("/api/copy", source="chat", destination="alias").raise_for_status()
        ollama.create("embed", "all-minilm", parameters={"num_thread": 1})
        yield ollama


@pytest.fixture(scope="module")
def real(server, tmp_path_factory):
    with proxied(tmp_path_factory.mktemp("proxy"), server.url, f"--logs.file={server.log}") as proxy:
        proxy.daemon.wait_for("up", 1)
        yield proxy


@pytest.fixture(scope="module")
def upstream():
    with scripted() as running:
        yield running


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    with proxied(tmp_path_factory.mktemp("proxy"), upstream.url) as running:
        running.daemon.wait_for("model_loaded", 1)
        yield running
