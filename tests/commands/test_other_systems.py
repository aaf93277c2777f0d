"""`plan` on a file or a registry, and `doctor LOG`, with all that Windows or macOS lacks taken away."""

import json
import subprocess
import sys

import pytest

from tests.support import headers, lines
from tests.support.exporter import ENV
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import free_port
from tests.support.registry import front

# Libraries choose their code by the real system, so they come first.
ELSEWHERE = """
import os, select, signal, socket, subprocess, sys, time
import getpass, httpcore, httpx, rich.progress, uuid
for name in "fcntl resource pwd grp termios tty syslog systemd psutil pynvml".split():
    sys.modules[name] = None
for module, names in {
    os: "sysconf pread pipe2 fork getuid geteuid getgid getgroups killpg uname major minor mkfifo statvfs "
        "set_blocking get_blocking posix_fadvise sched_getaffinity O_NONBLOCK O_CLOEXEC O_NOFOLLOW O_NOCTTY",
    signal: "SIGPIPE SIGHUP SIGKILL SIGALRM SIGUSR1 SIGCHLD SIGBUS pthread_sigmask",
    select: "epoll poll",
    socket: "AF_UNIX",
    time: "clock_gettime CLOCK_BOOTTIME tzset",
}.items():
    for name in names.split():
        delattr(module, name)
sys.platform = "another"
from ollama_exporter.cli import main
sys.exit(main())
"""


def elsewhere(*words, url=None, **options):
    address = f"--ollama.url={url or f'http://127.0.0.1:{free_port()}'}"
    command = [sys.executable, "-c", ELSEWHERE, *map(str, words), address]
    env = ENV | {"NO_PROXY": "127.0.0.1", "PYTHONIOENCODING": "cp1252"}
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(command, env=env, stderr=subprocess.PIPE, encoding="cp1252", **options)
    assert not result.stderr, result.stderr
    return result


@pytest.fixture
def model(tmp_path):
    return headers.write(tmp_path / "model.gguf", *headers.llama())


@pytest.fixture
def log(tmp_path):
    lines.append(path := tmp_path / "server.log", lines.start(), lines.load("m", 4096), lines.cut(4096, 9000))
    return path


def test_plan_on_a_file_and_a_registry(model):
    assert "give its RAM with --memory, or its cards with --gpu" in elsewhere("plan", model).stdout
    with front() as registry:
        registry.tag("8b", registry.manifest(registry.layer("model", *headers.header(*headers.llama()))))
        output = elsewhere("plan", model, "llama:8b", f"--registry.url={registry.url}", "--gpu=16GiB").stdout
    assert "They fit together" in output
    assert "####====" in output


def test_plan_beside_a_running_ollama(model, log):
    lines.append(log, lines.start(OLLAMA_NUM_PARALLEL=3))
    with fake_ollama() as fake:
        fake.install("llama:8b")
        result = elsewhere("plan", model, "llama:8b", "--json", f"--logs.file={log}", url=fake.url)
    models = json.loads(result.stdout)["models"]
    assert [(each["origin"], each["parallel"]) for each in models] == [("file", 3), ("installed", 3)]


def test_doctor_on_a_saved_log(log):
    for result in (elsewhere("doctor", log), elsewhere("doctor", "-", input=log.read_text())):
        assert (result.returncode, "OllamaPromptTruncated" in result.stdout) == (1, True)


def test_plan_on_a_saved_log(log):
    assert "from a saved log" in elsewhere("plan", f"--logs.file={log}").stdout


def test_a_closed_pipe_is_no_error(log):
    with subprocess.Popen([sys.executable, "-c", ""], stdin=subprocess.PIPE) as reader:
        reader.wait()
        assert elsewhere("doctor", log, "--json", stdout=reader.stdin).returncode == 141
