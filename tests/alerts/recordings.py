"""Parts of recorded logs, moved to a time of the test's choosing."""

import gzip
import re
from datetime import UTC, datetime

from tests.support import journal
from tests.support.programs import DATA


def dated(text, when):
    text = re.sub(
        r"(?m)^\[GIN\] \S+ - \S+", f"[GIN] {datetime.fromtimestamp(when):%Y/%m/%d - %H:%M:%S}", text
    )
    return re.sub(r"(?m)^time=\S+", f"time={datetime.fromtimestamp(when, UTC).isoformat()}", text)


def loads(name):
    """A log of Ollama 0.32.5 in pieces: its start, then each load with the requests that followed."""
    text = gzip.decompress((DATA / f"logs/ollama-0.32.5-{name}.log.gz").read_bytes()).decode()
    return re.split(r'(?m)^(?=time=.* msg="starting llama-server")', text)


def traffic(name):
    """A whole log of Ollama 0.33, from its start."""
    return gzip.decompress((DATA / f"traffic/{name}.log.gz").read_bytes()).decode(errors="replace")


def add_kill(directory, when, pid=679):
    """Adds the kernel's lines for a real kill of a runner under MemoryMax= to a journal."""
    recorded = journal.capture("o32-memcg-continue").decode(errors="replace").replace("679", str(pid))
    messages = re.findall(r"(?m)^MESSAGE=(oom-kill:.*|.*Killed process.*)", recorded)
    journal.write(directory, journal.entries(messages, journal.KERNEL, when))
