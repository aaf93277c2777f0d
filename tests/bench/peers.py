"""What operators assemble today for part of the job: Debian's node_exporter, process-exporter and mtail."""

import contextlib
import shutil
import sys
from typing import NamedTuple

import httpx

from ollama_exporter.tracker.buckets import REQUEST_SECONDS
from tests.support.programs import eventually, free_port, running

INSTALL = "apt install prometheus-node-exporter prometheus-process-exporter mtail"

# The counters and the histogram that the exporter takes from the same lines.
MTAIL_PROGRAM = rf"""
counter requests by path, code
histogram duration by path buckets {", ".join(map(str, REQUEST_SECONDS))}
counter truncations
counter dropped_tokens

/^\[GIN\] .{{21}} \| (?P<code>\d+) \| +(?P<t>\d+\.\d+)(?P<unit>µs|ms|s) \|[^|]*\| \w+ +"(?P<path>[^"?]*)/ {{
  requests[$path][$code]++
  $unit == "s" {{
    duration[$path] = $t
  }}
  $unit == "ms" {{
    duration[$path] = $t / 1000.0
  }}
  $unit == "µs" {{
    duration[$path] = $t / 1000000.0
  }}
  stop
}}
/msg="truncating input prompt" limit=\d+ prompt=(?P<prompt>\d+) keep=\d+ new=(?P<kept>\d+)/ {{
  truncations++
  dropped_tokens += $prompt - $kept
}}
"""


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
    (home / "programs").mkdir(exist_ok=True)
    (home / "programs/ollama.mtail").write_text(MTAIL_PROGRAM)
    flags = ("-address=127.0.0.1", "-port={port}", "-logtostderr", "-progs", home / "programs", "-logs", log)
    return _peer(home, "mtail", *flags)
