"""Lines that say where a load puts its bytes."""

import re

from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.placement import Buffer, Holds, PlacementStep
from ollama_exporter.records.events.requests import Task


def _summary(fields: Fields, what: str) -> Event | None:
    device, size = fields.get("device") or fields.get("buffer", ""), values.size(fields.get("size"))
    if size is None or not re.fullmatch(r"\w{1,24}", device):
        return None
    holds = Holds.CACHE if what == "kv cache" else Holds.WEIGHTS
    return Buffer(holds, values.device(device), size, from_llama_cpp=False)


def _buffer(_: Task | None, device: str, kind: str, size: str) -> Event:
    holds = Holds.CACHE if kind in (" KV", " RS") else Holds.WEIGHTS
    return Buffer(holds, values.device(device), values.mib(size), from_llama_cpp=True)


SERVER: Rows = {
    r'(model weights|kv cache)"': _summary,
    r'total memory"': lambda f: PlacementStep.SUMMARY_ENDED,
}

RUNNER: Rows = {
    r"([A-Z]\w{1,23})( model| KV| RS|) buffer size = {1,9}<float> MiB": _buffer,
    r"fitting params to free memory took": lambda _: PlacementStep.TRIALS_ENDED,
}
