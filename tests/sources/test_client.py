"""Credentials that a gateway quotes in an error go no further."""

from urllib.parse import quote

import pytest

from ollama_exporter.sources.client import Client, RefusedError
from ollama_exporter.sources.endpoint import parse_endpoint
from tests.proxy.scripted import encoded, scripted

TOKEN, PASSWORD = "sk-s3cret/t+ken==", 'pä"ss w/s3cret'


def reason(error, credentials="", token_file=None):
    """`error` makes the gateway's reply from the Authorization header that it got."""
    with scripted() as gateway:
        gateway.calls.put = lambda call: call.reply(
            encoded({"error": error(call.headers["Authorization"])}), "401 Unauthorized"
        )
        client = Client(parse_endpoint(gateway.url.replace("//", f"//{credentials}"), token_file), False)
        with pytest.raises(RefusedError) as refused:
            client.call("/api/ps")
    return refused.value.reason


@pytest.mark.parametrize(
    ("error", "cleaned"),
    [
        (lambda header: f"bad key: {header}", "bad key: Bearer [redacted]"),
        (lambda header: {"headers": [header]}, '{"headers": ["Bearer [redacted]"]}'),
        (lambda header: f"see /login?key={quote(TOKEN, safe='')}", "see /login?key=[redacted]"),
        (lambda header: "x" * 490 + TOKEN, "x" * 490 + "[redacted]"),
        (lambda header: "model not found", "model not found"),
    ],
)
def test_a_token(tmp_path, error, cleaned):
    (tmp_path / "token").write_text(TOKEN)
    assert reason(error, token_file=tmp_path / "token") == cleaned


@pytest.mark.parametrize(
    ("error", "cleaned"),
    [
        (lambda header: header, "Basic [redacted]"),
        (lambda header: f"ann:{PASSWORD} is wrong", "ann:[redacted] is wrong"),
        (lambda header: {"password": PASSWORD}, '{"password": "[redacted]"}'),
    ],
)
def test_a_password(error, cleaned):
    assert reason(error, f"ann:{quote(PASSWORD, safe='')}@") == cleaned
