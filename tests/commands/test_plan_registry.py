"""`plan` on names in a registry. A stand-in serves lists, huge blobs and faults."""

import contextlib
import json
import os
import pty
import subprocess
import time

import pytest

from ollama_exporter.records.errors import UserError
from ollama_exporter.records.reference import parse_reference
from ollama_exporter.records.units import GIB, KIB, MIB
from ollama_exporter.sources import registry_client
from tests.support import headers
from tests.support.exporter import COMMAND, ENV, run
from tests.support.fake_ollama import fake_ollama
from tests.support.planning import plan, plan_text
from tests.support.programs import free_port, require
from tests.support.registry import front

START, SIZE = headers.header(*headers.llama(vocabulary=20_000))
LIST = "application/vnd.ollama.manifest.list.v2+json"
AT_32K = ("--context=32k", "--kv-cache-type=f16", "--gpu=24GiB")


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def registry():
    with front() as server:
        server.weights = server.layer("model", START, SIZE)
        server.tag("8b", server.manifest(server.weights))
        yield server


@pytest.fixture
def storage(registry):
    with front() as registry.storage:
        registry.storage.documents = registry.documents
        yield registry.storage


def ask(registry, *words, name="llama:8b", **options):
    return plan(name, f"--registry.url={registry.url}", *AT_32K, *words, **options)


def credentials(server):
    return {sent.get("Authorization") for _, sent in server.calls}


def test_only_the_header_is_fetched(registry, storage):
    answer = ask(registry)
    assert (answer["model"], answer["origin"], answer["weights_bytes"]) == ("llama:8b", "registry", SIZE)
    assert answer["rows"][0]["kv_cache_bytes"] == 4 * GIB
    ranges = [sent.get("Range") for path, sent in storage.calls if registry.weights["digest"] in path]
    assert len(ranges) > 1 and all(ranges)
    assert storage.sent < 2 * len(START) + 256 * KIB
    assert sum(registry.weights["digest"] in path for path, _ in registry.calls) == 1


def test_parameters_projectors_and_drafts_count(registry):
    draft = registry.layer("draft", *headers.header(*headers.llama(block_count=2)))
    projector, params = (
        registry.layer("projector", b"", 800 * MIB),
        registry.layer("params", {"num_ctx": 16384}),
    )
    plain = ask(registry)
    registry.tag("8b", registry.manifest(registry.weights, projector, params, draft, requires="0.45.0"))
    full = ask(registry)
    added = projector["size"] + draft["size"]
    assert (full["weights_bytes"], full["configured_context"], full["configured_by"]) == (
        SIZE + added,
        16384,
        "modelfile",
    )
    draft_cache = 4 * GIB * 2 // 32
    assert full["rows"][0]["total_bytes"] > plain["rows"][0]["total_bytes"] + added + draft_cache
    assert "The weights include 800 MiB for a projector." in full["notes"]
    assert "llama:8b needs Ollama 0.45.0 or later." in full["notes"]


def test_shards_add_up(registry):
    metadata, shapes = headers.llama()
    first = {name: shapes.pop(name) for name in list(shapes)[:1]}
    parts = (headers.header(metadata | {"split.count": 2}, first), headers.header({"split.count": 2}, shapes))
    registry.tag("8b", registry.manifest(*(registry.layer("model", *part) for part in parts)))
    answer = ask(registry)
    (row,) = answer["rows"]
    assert answer["weights_bytes"] == sum(size for _, size in parts)
    # Only the second shard shows that the output layer is not tied, and so that the embeddings stay in RAM.
    assert row["total_bytes"] - row["gpu_bytes"] > 4096 * 128256 * 144 // 256


@pytest.mark.parametrize("inline", [True, False])
def test_a_list_gives_the_child_that_ollama_would_pull(registry, inline):
    older = registry.layer("model", *headers.header(*headers.llama(block_count=16)))
    builds = {"mlx": registry.layer("tensor", b"", GIB), "ggml": older, "llamacpp": registry.weights}

    def publish(*runners):
        children = {runner: registry.manifest(builds[runner]) for runner in runners}
        listed = [
            {"runner": runner} | (child if inline else {"digest": registry.layer("child", child)["digest"]})
            for runner, child in children.items()
        ]
        registry.tag("8b", {"mediaType": LIST, "manifests": listed})

    publish("mlx", "ggml", "llamacpp")
    assert ask(registry)["weights_bytes"] == SIZE
    assert LIST in registry.calls[0][1]["Accept"]
    assert ask(registry, "--ollama.version=0.33")["weights_bytes"] == older["size"]
    publish("mlx")
    assert "MLX" in ask(registry)["reason"]


def test_a_name_with_a_host_needs_no_flag(registry):
    assert plan(f"{registry.url.removeprefix('http://')}/user/repo:8b", *AT_32K)["weights_bytes"] == SIZE
    assert registry.calls[0][0] == "/v2/user/repo/manifests/8b"


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("llama3.3", (None, "library/llama3.3", "latest")),
        ("user/model:70b-q4_K_M", (None, "user/model", "70b-q4_K_M")),
        ("hf.co/User/Repo-GGUF:Q4_K_M", ("https://hf.co", "User/Repo-GGUF", "Q4_K_M")),
        ("127.0.0.1.example/a/b", ("https://127.0.0.1.example", "a/b", "latest")),
        ("http://[::1]:5000/a/b", ("http://[::1]:5000", "a/b", "latest")),
    ],
)
def test_names(name, reference):
    assert parse_reference(name) == reference


@pytest.mark.parametrize("name", ["a/../b", "a:b?c", "hf.co/repo", "u:p@host/a/b", "a b", "a/b/c/d", ""])
def test_what_is_not_a_name_goes_into_no_url(name):
    with pytest.raises(UserError, match="not a model's name"):
        parse_reference(name)


def test_without_the_flag_nobody_is_asked(registry, monkeypatch):
    monkeypatch.setattr("ollama_exporter.cli.plan.remote.OLLAMA_REGISTRY", registry.url)
    with fake_ollama() as fake:
        fake.install("llama:70b")
        fake.install(hosted := f"{registry.url.removeprefix('http://')}/user/repo:8b")
        with pytest.raises(UserError, match=r"nearest are llama:70b.*--registry"):
            plan("llama:8b", server=fake)
        assert plan(hosted, server=fake)["origin"] == "installed"
        assert not registry.calls
        both = plan("llama:8b", "llama:70b", "--registry", "--compare", server=fake)
    assert [each["origin"] for each in both["models"]] == ["registry", "installed"]
    assert registry.calls[0][1]["User-Agent"].startswith("ollama/0.32.5 ")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "split"),
        (401, "private or gated"),
        (404, "no such model"),
        (412, "newer Ollama"),
        (503, "try again"),
    ],
)
def test_a_refusal_is_named(registry, status, message):
    registry.faults["/manifests/"] = lambda handler: handler.reply(status, b"\x1b[2J")
    with pytest.raises(UserError, match=f"answered {status} for llama:8b: .*{message}"):
        ask(registry)


def test_a_server_that_ignores_range_is_hung_up_on(registry, storage):
    sent = []

    def whole(handler):
        handler.reply(200, Content_Length=SIZE)
        for _ in range(SIZE // MIB):
            sent.append(handler.wfile.write(bytes(MIB)))

    storage.faults[registry.weights["digest"]] = whole
    with pytest.raises(UserError, match="ignores Range") as refusal:
        ask(registry)
    assert sum(sent) < 32 * MIB  # what the sockets' buffers hold
    assert "SIGNED" not in str(refusal.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda h: h.reply(206, START[9:99], Content_Range="bytes 9-98/*"), "another Range"),
        (lambda h: h.reply(206, bytes(MIB), Content_Range="bytes 0-9/*"), "not a GGUF file|sent over"),
        (lambda h: h.reply(206, Content_Range="bytes 0-9/*"), "empty part"),
        (lambda h: h.reply(206, START[:99], Content_Length=999, Content_Range="bytes 0-998/*"), "broke off"),
        (lambda h: h.reply(307, Location=h.path), "without end"),
        (lambda h: h.reply(307, Location="file:///model.gguf"), "without TLS"),
        (lambda h: h.reply(307, Location=f"http://127.0.0.1:{h.server.server_port + 65536}/"), "no valid"),
        (lambda h: h.reply(307, Location="http://[127.0.0.1/"), "no valid|check the"),
        (lambda h: time.sleep(1), "did not answer within"),
    ],
)
def test_a_faulty_blob_is_named(registry, monkeypatch, fault, message):
    if "within" in message:
        monkeypatch.setattr(registry_client, "TIMEOUT", 0.5)
    registry.faults[registry.weights["digest"]] = fault
    with pytest.raises(UserError, match=message):
        ask(registry)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (b"<html>", "did not answer with JSON"),
        (b"[" * 100_000, "did not answer with JSON"),
        (b" " * (5 * MIB), "sent over"),
        ({"layers": None}, "no GGUF weights"),
        ({"layers": [{"size": "1"}]}, "a layer without"),
        ({"config": {"digest": "../../x"}}, "not SHA-256"),
        ({"manifests": [3, {"runner": "other"}]}, "no build for a runner"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_manifest_is_named(registry, manifest, message):
    registry.documents["8b"] = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    with pytest.raises(UserError, match=message):
        ask(registry)


def test_a_cloud_model_is_refused(registry):
    registry.tag("8b", registry.manifest(remote_host="https://cloud.example"))
    with pytest.raises(UserError, match="cloud model"):
        ask(registry)


def test_no_network(registry):
    with pytest.raises(UserError, match=r"cannot reach 127\.0\.0\.1:\d+ .*HTTPS_PROXY"):
        plan("llama", f"--registry.url=http://127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match=r"without TLS, write http://127\.0\.0\.1"):
        plan("llama", f"--registry.url={registry.url.replace('http:', 'https:')}")


def test_ollamas_credentials_and_netrc_stay_at_home(registry, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("for-ollama")
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login user password secret\n")
    (tmp_path / ".netrc").chmod(0o600)
    monkeypatch.setenv("HOME", str(tmp_path))
    with fake_ollama() as fake:
        ask(registry, f"--ollama.token-file={tmp_path / 'token'}", server=fake)
    assert credentials(registry) == {None}


def test_a_token_does_not_follow_a_redirect(registry, storage, tmp_path):
    (tmp_path / "token").write_text("private\n")
    flag = f"--registry.token-file={tmp_path / 'token'}"
    ask(registry, flag)
    assert (credentials(registry), credentials(storage)) == ({"Bearer private"}, {None})
    with pytest.raises(UserError, match="for one registry"):
        plan(f"{registry.url}/a/b:8b", f"{storage.url}/a/b:8b", flag)


def test_an_anonymous_token_comes_only_from_the_registry(registry, storage):
    def challenge(realm):
        def answer(handler):
            if handler.headers.get("Authorization"):
                return handler.serve()
            return handler.reply(
                401, WWW_Authenticate=f'Bearer realm="{realm}/grant",scope="repository:x:pull"'
            )

        return answer

    registry.documents["grant"] = b'{"token": "anonymous"}'
    registry.faults["/v2/"] = challenge(storage.url)
    with pytest.raises(UserError, match="answered 401"):
        ask(registry)
    assert not storage.calls
    registry.faults["/v2/"] = challenge(registry.url)
    assert ask(registry)["weights_bytes"] == SIZE
    assert (credentials(registry), credentials(storage)) == ({None, "Bearer anonymous"}, {None})


def test_https_and_its_proxy(registry, tmp_path, monkeypatch):
    pem = tmp_path / "both.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
    made = subprocess.run(
        [require("openssl", "apt-get install openssl"), *request.split(), "-keyout", "-"],
        capture_output=True,
        check=True,
    )
    pem.write_bytes(made.stdout)
    with front(certificate=pem) as secure, front() as proxy:
        secure.documents = registry.documents
        with pytest.raises(UserError, match="not trusted"):
            ask(secure)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert ask(secure)["weights_bytes"] == SIZE
        secure.storage = registry
        with pytest.raises(UserError, match="without TLS"):
            ask(secure)

        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("://", "://user:secret@"))
        with pytest.raises(UserError, match="the proxy would not connect") as refusal:
            ask(secure)
    assert [path for path, _ in proxy.calls] == [secure.url.removeprefix("https://")]
    assert "secret" not in str(refusal.value)


def test_a_slow_registry_gets_a_progress_bar_on_a_terminal(registry):
    registry.faults[registry.weights["digest"]] = lambda handler: (time.sleep(0.4), handler.serve())
    terminal, inside = pty.openpty()
    command = [*COMMAND, "plan", f"{registry.url}/a/b:8b", "--json", f"--ollama.url=127.0.0.1:{free_port()}"]
    env = ENV | {"TERM": "xterm", "COLUMNS": "120", "NO_PROXY": "127.0.0.1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=inside) as process:
        os.close(inside)
        drawn = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(terminal, 1 << 16):
                drawn += chunk
        assert json.load(process.stdout)["weights_bytes"] == SIZE
    os.close(terminal)
    assert b"Reading the header of" in drawn


def test_the_text_says_how_to_install_it(registry):
    output = plan_text("llama:8b", f"--registry.url={registry.url}", *AT_32K)
    assert "FROM llama:8b\n    PARAMETER num_ctx 32768" in output
    assert "systemctl" not in output


def test_a_port_out_of_range_is_not_wrapped_round():
    nobody = f"--ollama.url=http://127.0.0.1:{free_port()}"
    result = run("plan", "llama:8b", "--registry", "--registry.url=http://127.0.0.1:65536", nobody)
    assert (result.returncode, "has a port above 65535" in result.stderr) == (2, True)
