import pytest

from ollama_exporter.records.errors import UserError
from ollama_exporter.sources.endpoint import parse_endpoint


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        (' "0.0.0.0" ', "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("box", "http://box:11434"),
        ("http://box", "http://box:80"),
        ("https://box/ollama/", "https://box:443/ollama"),
        ("::", "http://[::1]:11434"),
        ("[::1]:99", "http://[::1]:99"),
        ("fe80::1", "http://[fe80::1]:11434"),
        ("box:99999", "http://box:11434"),
        ("ollama.com", "https://ollama.com:443"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(text, url):
    assert parse_endpoint(text, from_ollama_host=True).url == url


@pytest.mark.parametrize(
    "text", ["ftp://me:hunter2@box", "me:hunter2@box:99999", "http://me:hunter2@a b", "me:hunter2@x?y"]
)
def test_a_bad_address_gets_the_right_form_and_not_its_password(text):
    with pytest.raises(UserError, match="write it like") as error:
        parse_endpoint(text)
    assert "hunter2" not in str(error.value)


def test_credentials_leave_the_url():
    endpoint = parse_endpoint("https://me:p%40ss@box:8443")
    assert (endpoint.url, endpoint.authorization) == ("https://box:8443", "Basic bWU6cEBzcw==")
    assert "bWU6" not in repr(endpoint)


def test_loopback_is_local_and_a_documentation_address_is_not():
    assert parse_endpoint("localhost").is_local()
    assert not parse_endpoint("203.0.113.7").is_local()
