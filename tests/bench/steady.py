"""CPU, memory and scrapes at default settings, beside real Ollama with two models loaded."""

import time
from statistics import median

from tests.bench import peers
from tests.bench.measure import MAX_RSS_MIB, Scraper, cpu_seconds, resident_mib
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import LLAMA, fake_ollama
from tests.support.ollama import real_ollama

MINUTES, SCRAPE_INTERVAL = 2, 15
VOCABULARY = 260_000


def run(home, results):
    with real_ollama(home / "ollama", OLLAMA_KEEP_ALIVE="1h") as ollama:
        for name, geometry in (("llama", "llama3.1-8b"), ("gemma", "gemma3-1b")):
            ollama.create(name, geometry)
            ollama.generate(name)
        with (
            exporter(home, "--ollama.url", ollama.url, "--logs.file", ollama.log) as daemon,
            peers.node_exporter(home) as node,
            peers.process_exporter(home) as processes,
            peers.mtail(home, ollama.log) as mtail,
        ):
            daemon.wait_for("runner_up", 2)
            pids = [daemon.process.pid, node.pid, processes.pid, mtail.pid]
            scrapers = [Scraper(target.url) for target in (daemon, node, processes, mtail)]
            ours, *theirs = _cpu_a_minute(pids, scrapers)
            detail = (
                f"{ours * 1e3:.1f} ms a minute against {' + '.join(f'{cpu * 1e3:.1f}' for cpu in theirs)}"
            )
            results.add("CPU, of the three peers together", ours / sum(theirs), at_most=0.25, detail=detail)
            detail = f"the three have {sum(map(resident_mib, pids[1:])):.0f} MiB"
            results.add("RSS in that run", resident_mib(pids[0]), "MiB", detail=detail)
            daemon.client.get("/").raise_for_status()
            results.add("RSS with the page viewed", resident_mib(pids[0]), "MiB", at_most=MAX_RSS_MIB)
        _scrape_after_a_poll(home, ollama, results)
    _vocabulary(home, results)


def _cpu_a_minute(pids, scrapers):
    for scraper in scrapers:
        scraper.scrape()
    before = list(map(cpu_seconds, pids))
    for _ in range(MINUTES * 60 // SCRAPE_INTERVAL):
        time.sleep(SCRAPE_INTERVAL)
        for scraper in scrapers:
            scraper.scrape()
    return [(cpu_seconds(pid) - used) / MINUTES for pid, used in zip(pids, before, strict=True)]


def _scrape_after_a_poll(home, ollama, results):
    flags = ("--ollama.url", ollama.url, "--logs.file", ollama.log, "--poll.interval=1")
    with exporter(home, *flags) as daemon, peers.node_exporter(home) as node:
        daemon.wait_for("runner_up", 2)
        targets = [(Scraper(daemon.url), daemon.process.pid), (Scraper(node.url), node.pid)]
        rounds = []
        for number in range(20):
            lines.append(ollama.log, lines.access(took=f"{number}.5s"), lines.cut(4096, 9000 + number))
            rounds.append([_cost_of_a_scrape(*target) for target in targets])
    for clock in ("time", "CPU"):
        ours, theirs = (median(cost[clock] for cost in costs) for costs in zip(*rounds, strict=True))
        detail = f"{ours * 1e3:.2f} ms against {theirs * 1e3:.1f}"
        results.add(
            f"scrape after a poll, {clock} of node_exporter's", ours / theirs, at_most=0.4, detail=detail
        )


def _cost_of_a_scrape(scraper, pid):
    time.sleep(1.1)  # a poll passes, and each exporter starts with the processor's caches cold
    before = cpu_seconds(pid)
    seconds = scraper.scrape()
    time.sleep(0.01)  # a thread's CPU time is booked when it stops running
    return {"time": seconds, "CPU": cpu_seconds(pid) - before}


def _vocabulary(home, results):
    tokens = [f"▁token{number}" for number in range(VOCABULARY)]
    arrays = {"tokens": tokens, "merges": [f"{token} x" for token in tokens], "scores": [-0.5] * VOCABULARY}
    info = LLAMA | {"llama.attention.head_count_kv": [8] * 32}
    with fake_ollama() as fake:
        fake.install(
            "big:latest", info=info | {f"tokenizer.ggml.{key}": items for key, items in arrays.items()}
        )
        fake.load("big:latest", 4096)
        with exporter(home, "--ollama.url", fake.url) as daemon:
            daemon.wait_for("model_kv_cache_expected_bytes", 512 << 20)
            peak = resident_mib(daemon.process.pid, "VmHWM")
            results.add(f"peak RSS over a {VOCABULARY:,}-token /api/show", peak, "MiB", at_most=MAX_RSS_MIB)
