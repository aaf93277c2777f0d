"""`doctor` and `plan` look at the server that the packaged service watches."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import lines
from tests.support.exporter import ENV
from tests.support.fake_ollama import fake_ollama

A = "a:latest"
MAIN = (
    "import pathlib, sys; from ollama_exporter import cli; "
    "cli.service_settings.SETTINGS = pathlib.Path(sys.argv.pop(1)); sys.exit(cli.main())"
)


@pytest.fixture
def fake():
    with fake_ollama() as server:
        server.load(A, 4096)
        yield server


@pytest.fixture
def settings(tmp_path):
    lines.append(tmp_path / "its log", lines.start(), lines.load(A, 4096), lines.cut(4096, 9000))
    return tmp_path / "prometheus-ollama-exporter"


def run(settings, *words, **variables):
    command = [sys.executable, "-c", MAIN, settings, *words]
    return subprocess.run(command, env=ENV | variables, capture_output=True, text=True, timeout=60)


def findings(settings, *words, **variables):
    result = run(settings, "doctor", "--json", *words, **variables)
    assert result.stdout, result.stderr
    return {finding["name"] for finding in json.loads(result.stdout)["findings"]}


@pytest.mark.parametrize(
    "text",
    [
        "# ARGS=--nonsense\nARGS=\"--web.listen-address=:1 --ollama.url={url} \\\n --logs.file '{log}'\"\n",
        "ARGS=\nOLLAMA_EXPORTER_OLLAMA_URL={url}\n  OLLAMA_EXPORTER_LOGS_FILE = {log}  \n",
        "OLLAMA_HOST='{url}'\nARGS='\"--logs.file={log}\"'",
    ],
)
def test_the_address_and_the_log_are_the_services(fake, settings, text):
    settings.write_text(text.format(url=fake.url, log=settings.with_name("its log")))
    assert "OllamaPromptTruncated" in findings(settings)
    assert json.loads(run(settings, "plan", A, "--json", "--memory=16GiB").stdout)["model"] == A


def test_a_named_address_takes_only_the_settings_of_its_own_instance(fake, settings):
    log = f"OLLAMA_EXPORTER_LOGS_FILE={settings.with_name('its log')}\n"
    with fake_ollama() as other:
        settings.write_text(f"ARGS=--ollama.url={other.url}\n{log}")
        assert "OllamaPromptTruncated" not in findings(settings, f"--ollama.url={fake.url}")
        assert "OllamaPromptTruncated" not in findings(settings, OLLAMA_HOST=fake.url)
        settings.with_name(f"{settings.name}@b").write_text(f"ARGS=--ollama.url={fake.url}\n{log}")
        assert "OllamaPromptTruncated" in findings(settings, f"--ollama.url={fake.url}")


def test_a_flag_wins_and_the_services_pipe_is_left_alone(fake, settings):
    os.mkfifo(pipe := settings.with_name("pipe"))
    settings.write_text(f"ARGS=--ollama.url={fake.url} --logs.file={pipe}")
    with pipe.open("r+b", buffering=0) as held:
        held.write(lines.text(lines.cut(4096, 9000)).encode())
        assert "OllamaPromptTruncated" not in findings(settings)
    assert "OllamaPromptTruncated" in findings(settings, f"--logs.file={settings.with_name('its log')}")


@pytest.mark.parametrize("flag", ["--ollama.token-file=/absent", "--nonsense", "'open"])
def test_settings_that_cannot_be_used_are_not_taken_for_an_outage(fake, settings, flag):
    settings.write_text(f'ARGS="--ollama.url={fake.url} {flag}"')
    result = run(settings, "doctor")
    assert (result.returncode, result.stdout) == (2, "")
    assert str(settings) in result.stderr
    assert run(settings, "doctor", settings.with_name("its log")).returncode == 1
