"""A made-up /proc beside the fake API, read by the real poller. Nothing here waits for a clock."""

import shutil
import time
from pathlib import Path

from ollama_exporter.collect.poller import Poller
from ollama_exporter.collect.target import Target
from ollama_exporter.sources.endpoint import parse_endpoint
from tests.support.rig import Rig

SERVER = 100
_SOCKET = 7  # its inode


class Host(Rig):
    """Its server holds the fake API's socket, unless it is `contained` in a network of its own."""

    def __init__(self, root, fake, contained=False):
        super().__init__(fake.version)
        self.root, self.fake, self.elapsed = root, fake, 0
        listening = f"head\n0: 0100007F:{fake.server_port:04X} 00000000:0000 0A 0:0 0:0 0 999 0 {_SOCKET}\n"
        for name, table in (("self", listening), ("other", "head\n")):
            (root / name / "net").mkdir(parents=True)
            (root / name / "net/tcp").write_text(table)
        (root / "stat").write_text(f"cpu 1 1 1 1 1 1 1 1 1 1\nbtime {int(time.time()) - 3600}\n")
        self.start(SERVER, "/usr/bin/ollama serve", parent=1, listens=not contained)
        target = Target(parse_endpoint(fake.url), procfs=root, collectors=frozenset({"processes"}))
        self.poller = Poller(target)

    def start(self, pid, command, parent=SERVER, cpu_ticks=100, pages=1000, listens=False):
        """Or, for a PID that is running, changes its figures."""
        directory, name = self.root / str(pid), Path(command.split()[0]).name
        if not directory.exists():
            (directory / "fd").mkdir(parents=True)
            (directory / "fd/3").symlink_to(f"socket:[{_SOCKET if listens else pid}]")
            (directory / "net").symlink_to(self.root / ("self" if listens else "other") / "net")
        files = {
            "stat": f"{pid} ({name}) S {parent}{' 0' * 9} {cpu_ticks}{' 0' * 38}\n",
            "status": f"Name:\t{name}\nUid:\t999\t999\t999\t999\nVmRSS:\t{4 * pages} kB\nRssAnon:\t1000 kB\n",
            "cmdline": "\0".join(command.split()) + "\0",
            "environ": "",
            "cgroup": "0::/system.slice/some.scope\n",
        }
        for file, text in files.items():
            (directory / file).write_text(text)

    def end(self, pid):
        shutil.rmtree(self.root / str(pid))

    def look(self, polls=1, processes=True):
        """Polls 5 s apart, at runners that are an hour old. Returns the scrape."""
        for _ in range(polls):
            seen = self.poller.poll(self.tracker.hints())
            found = seen.processes if processes else None
            aged = found and found._replace(runners=tuple(r._replace(age=3600) for r in found.runners))
            self.elapsed += 5
            self.tracker.observe(seen._replace(began=seen.began + self.elapsed, processes=aged))
        return self.scrape()
