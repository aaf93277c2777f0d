"""Exporters with something to show on every panel: one on a real Ollama, and two on recorded logs."""

import contextlib
import itertools
import re
import time

import httpx

from ollama_exporter.records.units import GIB, MIB
from tests.alerts import recordings
from tests.support import journal, lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.ollama import real_ollama
from tests.support.programs import eventually, free_port

FAST = "--poll.interval=1s"
REAL_MODEL, STAND_IN_MODEL, BUSY_MODEL = "qwen:latest", "demo-llama:latest", "gemma:latest"


@contextlib.contextmanager
def real(directory):
    """The exporter, and a function that sends a round of requests through its proxy."""
    address = f"127.0.0.1:{free_port()}"
    with real_ollama(directory / "ollama", OLLAMA_CONTEXT_LENGTH="256") as ollama:
        ollama.create(REAL_MODEL, "qwen2.5-0.5b")
        flags = (
            f"--ollama.url={ollama.url}",
            f"--logs.file={ollama.log}",
            f"--proxy.listen-address={address}",
        )
        with (
            exporter(directory, *flags, FAST, "--no-collector.kernel", "--no-collector.gpu") as daemon,
            httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=120) as client,
        ):

            def request(options, **fields):
                return {
                    "model": REAL_MODEL,
                    "options": {"num_thread": 1, "num_predict": 4} | options,
                    **fields,
                }

            def break_a_stream():
                endless = request({"num_predict": 10_000, "temperature": 2, "top_k": 20}, prompt="hi")
                with client.stream("POST", "/api/generate", json=endless) as reply:
                    chunks = reply.iter_lines()
                    next(chunks)
                    ollama.runners()[0].kill()
                    assert "error" in list(chunks)[-1]

            def lose_history():
                """On a busy machine the proxy gives up a check that waits, so this is retried."""
                before = daemon.scrape().value("chat_truncations_total") or 0
                chat = [
                    {"role": role, "content": "y" * 200} for role in ("user", "assistant") * 3 + ("user",)
                ]
                client.post("/api/chat", json=request({"num_ctx": 512}, messages=chat)).raise_for_status()
                return eventually(lambda: daemon.scrape().value("chat_truncations_total") > before, timeout=5)

            def use():
                break_a_stream()
                client.post(
                    "/api/generate", json=request({"num_ctx": 512}, prompt="x" * 700)
                ).raise_for_status()
                eventually(lose_history, timeout=60)
                assert client.post("/api/chat", json={"model": "missing"}).status_code == 404
                daemon.wait_for("model_context_tokens", 512)

            yield daemon, use


@contextlib.contextmanager
def stand_in(directory):
    """The exporter on Ollama 0.32.5 with an 8 GiB GPU, and a function that logs a round of trouble."""
    _, failed = recordings.loads("q8_0-flash-attention-off")
    # The first load is followed by three cut prompts, a context shift and refusals.
    _, at_256, at_512, *_ = recordings.loads("requests")
    trouble = re.sub(r"CPU (model|KV) buffer", r"ROCm0 \1 buffer", failed + at_512 + at_256)
    trouble = re.sub(r"sha256-\w{64}", lines.blob(STAND_IN_MODEL), trouble)
    eviction = lines.go("llama-server model predicted to exceed available memory, evicting")

    card = directory / "sys/bus/pci/drivers/amdgpu/0000:03:00.0"
    card.mkdir(parents=True)
    for name, value in (("mem_info_vram_total", 8 * GIB), ("mem_info_vram_used", GIB), ("board_info", "")):
        (card / name).write_text(f"{value}\n")
    log, kernel, pids = directory / "stand-in.log", directory / "journal", itertools.count(679)
    log.write_text("\n".join(lines.start(gpu=True, OLLAMA_CONTEXT_LENGTH=256)) + "\n")
    journal.write(kernel, journal.entries(["Linux version 6.1.0"], journal.KERNEL))

    def use():
        recordings.add_kill(kernel, time.time(), next(pids))
        with log.open("a") as file:
            file.write(recordings.dated(f"{eviction}\n{trouble}", time.time()))

    with fake_ollama() as api:
        api.install(STAND_IN_MODEL, size=85 * MIB)
        api.load(STAND_IN_MODEL, 256, size_vram=85 * MIB)
        flags = (f"--ollama.url={api.url}", f"--logs.file={log}", f"--logs.journal-directory={kernel}")
        host = (f"--path.sysfs={directory / 'sys'}", "--no-collector.processes")
        with exporter(directory, *flags, *host, FAST) as daemon:
            yield daemon, use


@contextlib.contextmanager
def busy(directory):
    """The exporter on Ollama 0.33, and a function that logs crashes and every kind of lost text."""
    earlier = [recordings.traffic(name) for name in ("one-client", "embeddings", "reply-stopped")]
    loaded = re.sub(r"sha256-\w{64}", lines.blob(BUSY_MODEL), recordings.traffic("checkpoints"))
    unknown = lines.go("the moon is in the wrong phase", level="ERROR")
    day = "".join([lines.recording("0.33.0-signals"), *earlier, loaded, f"{unknown}\n"])
    log = directory / "busy.log"
    log.write_text("\n".join(lines.start("0.33.0")) + "\n")

    def use():
        with log.open("a") as file:
            file.write(recordings.dated(day, time.time()))

    with fake_ollama() as api:
        api.version = "0.33.0"
        api.install(BUSY_MODEL, size=85 * MIB)
        api.load(BUSY_MODEL, 2048)
        unseen = ("--no-collector.processes", "--no-collector.kernel", "--no-collector.gpu")
        with exporter(directory, f"--ollama.url={api.url}", f"--logs.file={log}", *unseen, FAST) as daemon:
            yield daemon, use
