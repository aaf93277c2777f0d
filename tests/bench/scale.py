"""What ten times the work costs."""

import contextlib
import itertools
import subprocess
import time

from tests.bench.measure import Scraper, cpu_seconds, resident_mib
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.ollama import real_ollama

POLLS, INTERVAL = 60, 0.1
SECONDS, ROUNDS = 3, 4
_NUMBERS_A_TASK = 9  # A runner takes one for the task, and one for each of the recorded reply's tokens.


def _cost_of_a_poll(daemon):
    """With a scrape after each."""
    scraper, pid = Scraper(daemon.url), daemon.process.pid
    scraper.scrape()
    before = cpu_seconds(pid)
    for _ in range(POLLS):
        time.sleep(INTERVAL)
        scraper.scrape()
    return (cpu_seconds(pid) - before) / POLLS


def _models(home, loaded):
    log = home / f"{loaded}.log"
    with fake_ollama() as fake:
        for number in range(10 * loaded):
            fake.install(f"model{number}:latest")
        for number in range(loaded):
            fake.load(f"model{number}:latest", 4096)
            lines.append(log, lines.load(f"model{number}:latest", 4096))
        with exporter(
            home, "--ollama.url", fake.url, "--logs.file", log, f"--poll.interval={INTERVAL}"
        ) as daemon:
            daemon.wait_for("model_kv_cache_allocated_bytes", loaded * 512 << 20)
            return _cost_of_a_poll(daemon), resident_mib(daemon.process.pid)


@contextlib.contextmanager
def _sleepers(count):
    processes = [subprocess.Popen(["sleep", "600"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _processes(home, ollama, count):
    with (
        _sleepers(count),
        exporter(home, "--ollama.url", ollama.url, f"--poll.interval={INTERVAL}") as daemon,
    ):
        daemon.wait_for("runner_up", 1)
        return _cost_of_a_poll(daemon)


def _requests(home, rate):
    """The share of a core, for the lines that a recorded 0.32.5 prints for one request."""
    recorded = lines.recording("0.32.5-two-models").splitlines()
    first = next(n for n, line in enumerate(recorded) if "done request: POST /tokenize" in line)
    last = next(n for n, line in enumerate(recorded) if n > first and "all slots are idle" in line)
    log, tasks = home / "requests.log", itertools.count(step=_NUMBERS_A_TASK)

    def request():
        """With the next task number, and dated now, since older lines would not be counted."""
        task = f"| task {next(tasks)} |"
        return [
            lines.access("/api/generate") if line.startswith("[GIN]") else line.replace("| task 0 |", task)
            for line in recorded[first : last + 1]
        ]

    log.write_text("")
    with fake_ollama() as fake:
        fake.load("a:latest", 256)
        with exporter(home, "--ollama.url", fake.url, "--logs.file", log) as daemon:
            before = cpu_seconds(daemon.process.pid)
            for _ in range(10 * SECONDS):
                lines.append(log, *(request() for _ in range(rate // 10)))
                time.sleep(0.1)
            time.sleep(1)
            used = cpu_seconds(daemon.process.pid) - before
            daemon.wait_for("context_fill_ratio_count", rate * SECONDS, model="a:latest")
    return used / SECONDS


def run(home, results):
    (few, _), (many, resident) = _models(home, 5), _models(home, 50)
    detail = f"{many * 1e3:.1f} ms a poll and scrape; {resident:.0f} MiB"
    results.add("CPU, 50 of 500 models loaded over 5 of 50", many / few, at_most=10, detail=detail)

    with real_ollama(home / "ollama") as ollama:
        ollama.create("gemma", "gemma3-1b")
        ollama.generate("gemma")
        few, many = _processes(home, ollama, 500), _processes(home, ollama, 5000)
    detail = f"{many * 1e3:.1f} ms a poll and scrape"
    results.add("CPU, 5,000 processes over 500", many / few, at_most=2, detail=detail)

    # In turns, and the least of each, because the speed of a shared core drifts.
    few, many = map(
        min, zip(*((_requests(home, 100), _requests(home, 1000)) for _ in range(ROUNDS)), strict=True)
    )
    results.add(
        "CPU, 1,000 requests a second over 100", many / few, at_most=10, detail=f"{many:.1%} of a core"
    )
