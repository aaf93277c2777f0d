"""Measured loads of real runners, and the metadata of the models that they loaded."""

import csv
import json
from dataclasses import dataclass, replace
from pathlib import Path

from ollama_exporter.records.model import Model
from ollama_exporter.records.price import Setup
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.versions import LLAMA_SERVER, parse_version
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.price import price_as
from ollama_exporter.sizing.settings import apply

DATA = Path(__file__).parents[1] / "data/kv"
SHOW = json.loads((DATA / "show.json").read_text())
SHOW_PLAIN = json.loads((DATA / "show-plain.json").read_text())
MODELS = {name: read_model(info) for name, info in SHOW.items()}

ENGINES = (0, 24, 0)  # the last release with Ollama's own engine and the bundled llama.cpp
GGUF_ENGINES = [engine for engine in Engine if engine is not Engine.MLX]


@dataclass
class Load:
    row: dict
    model: Model
    version: tuple
    applied: Applied

    def __getitem__(self, column):
        return int(self.row[column])


def _load(row):
    model, server = MODELS[row["model"]], row["version"].startswith("b")
    version = LLAMA_SERVER if server else parse_version(row["version"])
    requested = Requested(
        context=int(row["num_ctx"]),
        parallel=int(row["parallel"]),
        kv_cache_type=row["kv_cache_type"],
        flash_attention={"True": True, "False": False, "": None}[row["flash_attention"]],
        batch=int(row["num_batch"]),
        new_engine=row["new_engine_env"] == "True",
    )
    applied = apply(model, version, requested)
    if applied.engine is Engine.LLAMA_SERVER:
        # It was started by hand, also with slots that Ollama would not have asked for.
        applied = replace(applied, parallel=requested.parallel)
    return Load(row, model, version, applied)


LOADS = [_load(row) for row in csv.DictReader((DATA / "measured.csv").read_text().splitlines())]
CURRENT = [load for load in LOADS if load.version >= (0, 13, 2)]


def total_bytes(model, version, applied, weights):
    return price_as(Setup(model, version, Requested(), weights, running=applied), applied).total


def metadata(architecture, **keys):
    """Eight layers of 2 KV heads of 64, so 512 bytes for each cell. `__` in a key is a dot."""
    keys = {
        "block_count": 8,
        "context_length": 131072,
        "embedding_length": 512,
        "attention__head_count": 8,
        "attention__head_count_kv": 2,
    } | keys
    named = {f"{architecture}.{key.replace('__', '.')}": value for key, value in keys.items()}
    return {"general.architecture": architecture} | named
