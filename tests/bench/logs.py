"""Log throughput against mtail, from a file and from the journal, and a start behind a long backlog."""

import random
import time
from importlib.util import find_spec

import httpx
import psutil

from tests.bench import peers
from tests.bench.measure import MAX_RSS_MIB, cpu_for, resident_mib
from tests.support import journal, lines
from tests.support.exporter import COMMAND, ENV, exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import free_port, running

LINES = 1_000_000
MODEL = "llama3.1:8b"
_PATHS = (
    "/api/chat",
    "/api/chat",
    "/api/generate",
    "/v1/chat/completions",
    "/api/embed",
    "/api/ps",
    "/api/tags",
)


def mostly_access(count):
    """Nine lines in ten are access lines. The rest are cuts and the chatter of a recorded server."""
    pick = random.Random(7)
    chatter = [line for line in lines.recording("0.24.0-requests").splitlines() if "waiting for" in line]
    chatter += ["llama_context: graph nodes  = 999", "srv  update_slots: all slots are idle"]
    log = []
    for _ in range(20_000):
        if (dice := pick.random()) < 0.9:
            took = f"{pick.uniform(1, 59):.6f}{pick.choice(('µs', 'ms', 'ms', 's'))}"
            log.append(lines.access(pick.choice(_PATHS), pick.choice((200,) * 18 + (404, 500)), took))
        else:
            log.append(lines.cut(4096, pick.randint(5000, 9000)) if dice > 0.99 else pick.choice(chatter))
    return log * (count // len(log))


def run(home, results):
    log = mostly_access(LINES)
    requests, text, file = sum(line.startswith("[GIN]") for line in log), lines.text(log), home / "server.log"
    file.touch()

    def rate(pid, give, counted):
        return len(log) / cpu_for(pid, give, lambda: counted() >= requests)

    def add(measure, ours, bar):
        detail = f"{ours:,.0f} a CPU second against {baseline:,.0f}"
        results.add(f"{measure}, of mtail's", ours / baseline, at_least=bar, detail=detail)

    with peers.mtail(home, file) as mtail:
        baseline = rate(mtail.pid, lambda: lines.append(file, text[:-1]), lambda: mtail.total("requests"))
    file.write_text("")
    with fake_ollama() as fake:
        fake.load(MODEL, 4096)
        with exporter(home, "--ollama.url", fake.url, "--logs.file", file) as daemon:
            text = lines.text(mostly_access(LINES))  # Only lines dated after the start count.
            counted = lambda: daemon.scrape().value("api_requests_total")  # noqa: E731
            add(
                "lines from a file",
                rate(daemon.process.pid, lambda: lines.append(file, text[:-1]), counted),
                2,
            )

        if not find_spec("systemd"):
            print("the journal's figures need systemd-python: .venv/bin/pip install systemd-python")
            return
        written, directory = home / "written", home / "journal"
        directory.mkdir()
        journal.write(written, journal.entries([*lines.start(), *lines.load(MODEL, 4096), *log]))
        flags = ("--ollama.url", fake.url, "--logs.journal-directory", directory)
        with exporter(home, *flags) as daemon:
            move = lambda: [path.rename(directory / path.name) for path in written.iterdir()]  # noqa: E731
            add("entries from the journal", rate(daemon.process.pid, move, counted), 1)
        _start(home, flags, results)


def _start(home, flags, results):
    address = f"127.0.0.1:{free_port()}"
    with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        began, first = time.perf_counter(), None
        with running(
            [*COMMAND, "--web.listen-address", address, *flags], home / "start.log", env=ENV
        ) as process:
            while True:
                try:
                    scrape = client.get("/metrics").text
                except httpx.ConnectError:
                    time.sleep(0.02)
                    continue
                first = first or time.perf_counter() - began
                if "ollama_model_kv_cache_allocated_bytes" in scrape:
                    break
                time.sleep(0.1)
            detail = f"the load at its far end is known after {time.perf_counter() - began:.1f} s"
            results.add(
                f"start to first scrape, {LINES:,} entries behind", first, "s", at_most=1, detail=detail
            )
            time.sleep(1)
            maps = psutil.Process(process.pid).memory_maps()
            mapped = sum(area.rss for area in maps if area.path.endswith(".journal")) / 2**20
            detail = f"and {mapped:.0f} MiB of the journal's own page cache"
            results.add(
                "RSS after that backlog",
                resident_mib(process.pid) - mapped,
                "MiB",
                at_most=MAX_RSS_MIB,
                detail=detail,
            )
