"""How long a person waits."""

import contextlib
import subprocess
import time
from statistics import median

from tests.bench import traffic
from tests.bench.logs import MODEL
from tests.bench.measure import Scraper, resident_mib
from tests.support import headers, lines
from tests.support.exporter import COMMAND, ENV, exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import free_port

GIGABYTE = 10**9


def timed(*arguments):
    """Seconds and peak MiB."""
    began = time.perf_counter()
    peak = 0
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=ENV, stdout=subprocess.DEVNULL) as process:
        # The peak that wait4 reports would start from this process's own.
        while process.poll() is None:
            with contextlib.suppress(StopIteration):
                peak = resident_mib(process.pid, "VmHWM")
            time.sleep(0.005)
    assert process.returncode in (0, 1)
    return time.perf_counter() - began, peak


def run(home, results):
    log = home / "server.log"
    traffic.write(log, traffic.bare, 1)
    lines.append(log, lines.start(), lines.load(MODEL, 4096))
    with fake_ollama() as fake:
        fake.load(MODEL, 4096)
        flags = ("--ollama.url", fake.url, "--logs.file", log)
        for name, arguments in {
            "--help": ["--help"],
            "plan": ["plan", MODEL, *flags],
            "doctor, live": ["doctor", *flags],
            "doctor, 15,000 saved lines": ["doctor", log],
        }.items():
            results.add(name, median(timed(*arguments)[0] for _ in range(5)), "s", at_most=0.5)
        with exporter(home, *flags) as daemon:
            page = Scraper(daemon.url, "/")
            results.add("status page, first view", page.scrape(), "s", at_most=0.5)
            results.add("status page, later views", page.p50(20), "s", at_most=0.5)

    model = headers.write(home / "model.gguf", *headers.llama(vocabulary=260_000))
    nobody = f"--ollama.url=http://127.0.0.1:{free_port()}"
    for machine, flags in (("this host", ()), ("--gpu", ("--gpu=24GiB",))):
        seconds, peaks = zip(*(timed("plan", model, nobody, *flags) for _ in range(5)), strict=True)
        results.add(f"plan, a 260,000-token file, {machine}", median(seconds), "s", at_most=0.5)
        results.add("  its peak RSS", max(peaks), "MiB", at_most=60)

    for form in (traffic.bare, traffic.syslog):
        figures = []
        for size in (GIGABYTE // 10, GIGABYTE):
            traffic.write(log, form, size)
            figures.append(timed("doctor", log))
        (_, small), (seconds, large) = figures
        # What grows is the lists of loads and cuts, up to their 10,000 entries.
        detail = f"{small:.0f} MiB for 100 MB; the gigabyte takes {seconds:.0f} s"
        results.add(f"doctor's peak RSS for 1 GB, {form.__name__}", large, "MiB", at_most=64, detail=detail)
