"""The grammar, tracker and metrics in one process, with made-up polls."""

import time

from ollama_exporter.findings import examine
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.metrics.exposition import render
from ollama_exporter.records import readings as r
from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.records.units import GIB
from ollama_exporter.sizing.model import read_model
from ollama_exporter.tracker import Tracker
from tests.support import lines
from tests.support.exporter import Scrape
from tests.support.fake_ollama import LLAMA

UNIT = "ollama.service"


def runner(name, context, pid=600, port=40001, **figures):
    command = tuple(lines.command(name, context, port=port).split())
    return r.RunnerProcess(pid, command, False, 5.0, GIB, GIB, 0, 0, 1.0)._replace(**figures)


class Rig:
    def __init__(self, version="0.32.5", saved_log=False):
        self.tracker = Tracker(UNIT, saved_log=saved_log, remembered=1000)
        self.tracker.report("log", r.SourceState("journal"))
        self.version, self.saved_log = version, saved_log
        self.infos = {}
        self.server = r.ServerProcess(500, 999, 1e9, GIB // 16, f"/system.slice/{UNIT}", False, None)
        self.memory = r.MemoryReading(64 * GIB, 60 * GIB, False, 0.0, 0, 0)
        self._decoder = Decoder(time.time())

    def install(self, name, weights=None, info=LLAMA, num_ctx=None):
        self.infos[name] = r.ModelInfo(lines.blob(weights or name), read_model(info), num_ctx, None, None)

    def log(self, *parts, live=True, name="log"):
        now = time.time() if live and not self.saved_log else None
        self.tracker.consume(
            "journal", name, self._decoder.decode(LogBatch(live, lines.text(*parts)), now), live
        )
        assert not any(count.failed for count in self.tracker.snapshot().log_counts.values())

    def poll(self, loaded=None, runners=None, later=0, gpus=None, up=True, **listed):
        """`loaded` is context by name. Without `runners`, processes are not seen."""
        for name in (loaded or {}).keys() - self.infos.keys():
            self.install(name)
        models = tuple(
            r.PsRow(name, name, "llama", "Q4_K_M", 5 * GIB, 0, context, None)._replace(**listed)
            for name, context in (loaded or {}).items()
        )
        installed = tuple(r.Installed(name, name, 4_900_000_000, False) for name in self.infos)
        infos = self.infos | {model.digest: self.infos[model.name] for model in models}
        api = r.ApiReading(self.version, installed, models, infos, searched=True)
        processes = None if runners is None else r.ProcessReading(self.server, tuple(runners))
        states = (r.SourceState.of("api", None if up else SourceError("cannot reach Ollama", "start it")),)
        began = time.monotonic() + later
        self.tracker.observe(
            r.Observation(time.time(), began, api if up else None, processes, self.memory, gpus, states)
        )

    def scrape(self):
        return Scrape(render(self.tracker.snapshot()).decode())

    def value(self, name, **labels):
        return self.scrape().value(name, **labels)

    def findings(self, name=None):
        return [
            finding
            for finding in examine(self.tracker.snapshot(with_history=True))
            if name in (None, finding.name)
        ]


def saved(*parts):
    """A rig that has read a whole saved log."""
    rig = Rig(saved_log=True)
    rig.log(*parts)
    rig.tracker.end_of_backlog()
    rig.tracker.name_the_rest()
    return rig
