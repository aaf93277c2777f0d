"""`make bench`, or `make bench ARGS=logs` for one part. Exits 1 if a bar is missed."""

import sys
import tempfile
from pathlib import Path

from tests.bench import commands, logs, proxy, scale, steady
from tests.bench.measure import Results


def _proxy(_, results):
    results.met &= proxy.main()


PARTS = {
    "steady": steady.run,
    "logs": logs.run,
    "commands": commands.run,
    "scale": scale.run,
    "proxy": _proxy,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"no such part: {', '.join(unknown)}; the parts are {', '.join(PARTS)}")
results = Results()
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as home:
        PARTS[name](Path(home), results)
sys.exit(not results.met)
