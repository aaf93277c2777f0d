"""What operators assemble today for part of the job: Debian's node_exporter, process-exporter and mtail."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.support.programs import eventually, free_port, running

INSTALL = "apt install prometheus-node-exporter prometheus-process-exporter mtail"

PROGRAM = Path(__file__).with_name("ollama.mtail")


class Peer(NamedTuple):
    pid: int
    url: str

    def total(self, metric):
        lines = httpx.get(f"{self.url}/metrics", trust_env=False).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(metric + "{"))


@contextlib.contextmanager
def _peer(home, program, *flags):
    if not shutil.which(program):
        sys.exit(f"the benchmarks need {program}: {INSTALL}")
    port = free_port()
    with running(
        [program, *(str(flag).format(port=port) for flag in flags)], home / f"{program}.log"
    ) as process:
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: httpx.get(f"{url}/metrics", trust_env=False).is_success)
        yield Peer(process.pid, url)


def node_exporter(home):
    return _peer(home, "prometheus-node-exporter", "--web.listen-address=127.0.0.1:{port}")


def process_exporter(home):
    flags = ("-web.listen-address=127.0.0.1:{port}", "-procnames=ollama,llama-server")
    return _peer(home, "prometheus-process-exporter", *flags)


def mtail(home, log):
    flags = ("-address=127.0.0.1", "-port={port}", "-logtostderr", "-progs", PROGRAM, "-logs", log)
    return _peer(home, "mtail", *flags)
