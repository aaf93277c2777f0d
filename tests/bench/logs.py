"""Log throughput against mtail, from a file and from the journal, and a start behind a long backlog."""

import shutil
import time
from importlib.util import find_spec
from statistics import median

import httpx
import psutil

from tests.bench import peers, traffic
from tests.bench.measure import MAX_RSS_MIB, cpu_for, resident_mib
from tests.support import journal, lines
from tests.support.exporter import COMMAND, ENV, exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import free_port, running

COPIES, ROUNDS = 20, 3
BACKLOG = 1_000_000
MODEL = "llama3.1:8b"
# The replay loads a model every few milliseconds, and after each the exporter would search for its process.
LOG_ONLY = "--no-collector.processes"
# Each reader must arrive at the same totals.
COUNTS = ("api_requests_total", "prompt_truncations_total", "generated_tokens_total")


def run(home, results):
    def compare(measure, bar, form, ours):
        """In turns, because the speed of a shared core drifts."""
        rounds = []
        for _ in range(ROUNDS):
            theirs, totals = _mtail(home, form)
            rounds.append((ours(home, fake, form, totals), theirs))
        count = COPIES * traffic.LINES
        detail = "{:,.0f} a CPU second against {:,.0f}".format(
            *(count / median(seconds) for seconds in zip(*rounds, strict=True))
        )
        ratio = median(theirs / own for own, theirs in rounds)
        results.add(f"{measure}, of mtail's", ratio, at_least=bar, detail=detail)

    with fake_ollama() as fake:
        compare("bare lines from a file", 2, traffic.bare, _from_file)
        compare("lines behind syslog's prefix", 2, traffic.syslog, _from_file)
        compare("lines behind Kubernetes's prefix", 2, traffic.kubernetes, _from_file)
        if not find_spec("systemd"):
            print("the journal's figures need systemd-python: .venv/bin/pip install systemd-python")
            return
        compare("entries from the journal", 1, traffic.bare, _from_journal)

        fake.load(MODEL, 4096)
        log = traffic.bare(traffic.replay(BACKLOG // traffic.LINES)).splitlines()
        journal.write(home / "backlog", journal.entries([*log, *lines.start(), *lines.load(MODEL, 4096)]))
        _start(home, ("--ollama.url", fake.url, "--logs.journal-directory", home / "backlog"), results)


def _mtail(home, form):
    file, text = home / "mtail-input.log", form(traffic.replay(COPIES))
    file.write_text("")
    with peers.mtail(home, file) as mtail:
        done = lambda: mtail.total(COUNTS[0]) == COPIES * traffic.REQUESTS  # noqa: E731
        return cpu_for(mtail.pid, lambda: lines.append(file, text[:-1]), done), list(map(mtail.total, COUNTS))


def _from_file(home, fake, form, totals):
    file = home / "server.log"
    file.write_text("")
    with exporter(home, "--ollama.url", fake.url, LOG_ONLY, "--logs.file", file) as daemon:
        text = form(traffic.replay(COPIES))
        return _cpu(daemon, lambda: lines.append(file, text[:-1]), totals)


def _from_journal(home, fake, form, totals):
    directory = home / "journal"
    directory.mkdir()
    with exporter(home, "--ollama.url", fake.url, LOG_ONLY, "--logs.journal-directory", directory) as daemon:
        log = form(traffic.replay(COPIES)).splitlines()
        written = journal.write(home / "written", journal.entries(log, traffic.JOURNAL_FIELDS)).parent
        files = sorted(written.iterdir(), key=lambda file: file.stat().st_mtime)  # A full one is rotated.
        seconds = _cpu(daemon, lambda: [file.rename(directory / file.name) for file in files], totals)
    shutil.rmtree(directory)
    return seconds


def _cpu(daemon, give, totals):
    seconds = cpu_for(daemon.process.pid, give, lambda: daemon.scrape().value(COUNTS[0]) >= totals[0])
    for name, total in zip(COUNTS, totals, strict=True):
        daemon.wait_for(name, total)
    return seconds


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
                f"start to first scrape, {BACKLOG:,} entries behind", first, "s", at_most=1, detail=detail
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
