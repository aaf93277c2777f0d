"""Lines that say where a load puts its bytes, and how much room it had."""

import re

from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.placement import (
    Buffer,
    Described,
    FreeRam,
    Holds,
    Overflow,
    PlacementStep,
    WindowCells,
)
from ollama_exporter.records.events.requests import Task
from ollama_exporter.records.logged import FreeVram
from ollama_exporter.records.runner import RunnerFacts

_HOLDS = {" KV": Holds.CACHE, " RS": Holds.STATE}
_DESCRIBED = (
    "arch|n_layer|n_embd|n_ff|n_head|n_head_kv|n_embd_head_[kv]|n_swa|n_vocab|n_expert_used|n_ff_exp"
    "|ssm_d_conv|ssm_d_inner|ssm_d_state|ssm_n_group|pooling type"
)


def _summary(fields: Fields, what: str) -> Event | None:
    device, size = fields.get("device") or fields.get("buffer", ""), values.size(fields.get("size"))
    if size is None or not re.fullmatch(r"\w{1,24}", device):
        return None
    holds = Holds.CACHE if what == "kv cache" else Holds.WEIGHTS
    return Buffer(holds, values.device(device), size, from_llama_cpp=False)


def _buffer(_: Task | None, device: str, kind: str, size: str) -> Event:
    holds = _HOLDS.get(kind, Holds.MAPPED_WEIGHTS if device.endswith("_Mapped") else Holds.WEIGHTS)
    return Buffer(holds, values.device(device), values.mib(size), from_llama_cpp=True)


def _free_ram(fields: Fields) -> Event | None:
    free = values.size(fields.get("free"))
    return None if free is None else FreeRam(free, values.size(fields.get("total")))


def _free_vram(fields: Fields) -> Event | None:
    free, library = values.size(fields.get("free")), fields.get("library", "")[:16].lower()
    return None if free is None else FreeVram(library, fields.get("id", "")[:64], free)


SERVER: Rows = {
    r'(model weights|kv cache)"': _summary,
    r'total memory"': lambda f: PlacementStep.SUMMARY_ENDED,
    r'system memory"': _free_ram,
    r'gpu memory"': _free_vram,
    r'" architecture=([\w.-]{1,40}) ': lambda f, name: Described("arch", name),
}

RUNNER: Rows = {
    r"([A-Z]\w{1,23})( model| KV| RS|) buffer size = {1,9}<float> MiB": _buffer,
    r"fitting params to free memory took": lambda _: PlacementStep.TRIALS_ENDED,
    r"Flash Attention not supported, set to disabled": lambda _: RunnerFacts(flash_attention=False),
    r"creating {1,9}SWA KV cache, size = <int> cells": lambda _, cells: WindowCells(int(cells)),
    r"- (?!prompt ).{1,99}: {1,3}\d{1,4} layers \( {0,3}<int> overflowing\)": lambda _, n: Overflow(int(n)),
    r"(?:file|model) size {1,9}= (\d{1,9}\.\d\d [MG]iB)": lambda _, size: Described("file size", size),
    rf"({_DESCRIBED}) {{1,24}}= ([\w.-]{{1,40}}|\[[\d, ]{{1,2000}}\])$": lambda _, name, value: Described(
        name, value
    ),
}
