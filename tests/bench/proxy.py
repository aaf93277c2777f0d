"""What the proxy adds to a stream: `python -m tests.bench.proxy`.

One thread plays both the client and Ollama, and sends a chunk only when the one before has arrived, so
every chunk pays the proxy's whole cost. Direct and proxied requests alternate, and medians are compared.

The bars are judged with both processes on one core. Across two, the time to wake an idle core is added
twice, whatever the relay, and in a virtual machine it is the larger part. That figure is printed too.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import psutil

from tests.proxy.scripted import MODEL, proxied, scripted, send
from tests.proxy.streams import STREAMS

FIRST_CHUNK_BAR, LATER_CHUNK_BAR = 1e-3, 0.06e-3
REQUESTS, CHUNKS = 150, 100
CONCURRENT = 200
REQUEST = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "word " * 200}]}


class Route:
    """The times of one stream's chunks on one kept-alive connection."""

    def __init__(self, upstream, port, stream):
        self.upstream, self.port, self.stream = upstream, port, stream
        self.connection, self.first, self.later = None, [], []

    def request(self):
        chunk = self.stream.token("word")
        began = perf_counter()
        self.connection = send(self.port, self.stream.path, REQUEST, connection=self.connection)
        call = self.upstream.next()
        call.body()
        call.stream(self.stream.content_type)
        call.chunk(chunk)
        reply = self.connection.getresponse()
        reply.read1()
        self.first.append(perf_counter() - began)
        for _ in range(CHUNKS):
            began = perf_counter()
            call.chunk(chunk)
            reply.read1()
            self.later.append(perf_counter() - began)
        call.chunk(self.stream.last)
        call.end()
        reply.read()


def intact_streams(upstream, port, chunks=50):
    """How many of CONCURRENT open streams, of every kind, arrive byte for byte."""
    running = []
    for number in range(CONCURRENT):
        stream = STREAMS[number % len(STREAMS)]
        connection = send(port, stream.path, REQUEST)
        call = upstream.next()
        call.body()
        call.stream(stream.content_type)
        running.append((stream, connection, call))
    for index in range(chunks):
        for number, (stream, _, call) in enumerate(running):
            call.chunk(stream.token(f"{number}.{index}"))
    intact = 0
    for number, (stream, connection, call) in enumerate(running):
        call.chunk(stream.last)
        call.end()
        tokens = [stream.shown_token(f"{number}.{index}") for index in range(chunks)]
        intact += connection.getresponse().read() == b"".join(tokens) + stream.shown_last
        connection.close()
    return intact


def pin(process, cores):
    for thread in process.threads():
        with contextlib.suppress(ProcessLookupError):  # It has just ended.
            os.sched_setaffinity(thread.id, cores)


@contextlib.contextmanager
def pinned(process, core):
    before = process.cpu_affinity()
    pin(process, [core])
    try:
        yield
    finally:
        pin(process, before)


def measure(upstream, port, stream):
    """For the first chunk and for later ones: the seconds added, and the ratio to a direct connection."""
    direct, through = Route(upstream, upstream.server_port, stream), Route(upstream, port, stream)
    for _ in range(REQUESTS):
        direct.request()
        through.request()
    pairs = ((direct.first, through.first), (direct.later, through.later))
    return [(median(b) - median(a), median(b) / median(a)) for a, b in pairs]


def main():
    met, cores = True, sorted(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory() as home,
        scripted() as upstream,
        proxied(Path(home), upstream.url) as proxy,
    ):
        process = psutil.Process(proxy.daemon.process.pid)
        titles = ("first chunk", "later chunks", "first, two cores", "later, two cores")
        print(f"{'added by the proxy':<22}" + "".join(f"{title:>20}" for title in titles))
        for stream in STREAMS:
            figures = []
            for core in cores[:2]:
                with pinned(psutil.Process(), cores[0]), pinned(process, core):
                    figures += measure(upstream, proxy.port, stream)
            met &= figures[0][0] <= FIRST_CHUNK_BAR and figures[1][0] <= LATER_CHUNK_BAR
            cells = (f"{added * 1e3:.3f} ms ({ratio:.1f}×)" for added, ratio in figures)
            print(f"{stream.path:<22}" + "".join(f"{cell:>20}" for cell in cells))
        print(f"{'bar':<22}{FIRST_CHUNK_BAR * 1e3:>17g} ms{LATER_CHUNK_BAR * 1e3:>17g} ms")
        intact = intact_streams(upstream, proxy.port)
        resident = process.memory_info().rss >> 20
        print(f"{intact} of {CONCURRENT} concurrent streams intact; the daemon's RSS is {resident} MiB")
    return met and intact == CONCURRENT


if __name__ == "__main__":
    sys.exit(not main())
