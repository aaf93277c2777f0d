"""Clocks, a scraper that costs little itself, and the table of results."""

import socket
import time
from pathlib import Path
from statistics import median

from tests.support.programs import eventually

MAX_RSS_MIB = 45

# What Prometheus sends.
HEADERS = "Accept: application/openmetrics-text;version=1.0.0,text/plain;q=0.5\r\nAccept-Encoding: gzip"


def cpu_seconds(pid):
    """Of a whole process, to the nanosecond. /proc counts in hundredths."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_mib(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def cpu_for(pid, give, done):
    """The CPU time that a process takes over what `give` hands it. `done` is asked only once it is idle."""
    before = cpu_seconds(pid)
    give()
    while True:
        used = cpu_seconds(pid)
        time.sleep(0.7)
        if cpu_seconds(pid) - used < 0.02 and done():
            return used - before


class Scraper:
    def __init__(self, url, path="/metrics"):
        host, port = url.removeprefix("http://").split(":")
        self._request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{HEADERS}\r\n\r\n".encode()
        self._socket = eventually(lambda: socket.create_connection((host, int(port))))

    def scrape(self):
        """Seconds until the last byte."""
        began = time.perf_counter()
        self._socket.sendall(self._request)
        head, _, body = self._socket.recv(1 << 20).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
        while len(body) < int(length) if length else not body.endswith(b"0\r\n\r\n"):
            body += self._socket.recv(1 << 20)
        return time.perf_counter() - began

    def p50(self, scrapes):
        return median(self.scrape() for _ in range(scrapes))

    def close(self):
        self._socket.close()


class Results:
    def __init__(self):
        self.met = True

    def add(self, measure, figure, unit="×", at_most=None, at_least=None, detail=""):
        met = (at_most is None or figure <= at_most) and (at_least is None or figure >= at_least)
        self.met &= met
        bar = f"<= {at_most:g}" if at_most is not None else f">= {at_least:g}" if at_least is not None else ""
        verdict = "" if not bar else "ok" if met else "MISSED"
        print(f"{measure:<52}{figure:>8.3g} {unit:<7}{bar:<9}{verdict:<8}{detail}", flush=True)
