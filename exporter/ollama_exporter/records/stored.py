"""A model that is not installed, as its files describe it."""

from typing import NamedTuple

from ollama_exporter.records.readings import ModelInfo


class StoredModel(NamedTuple):
    info: ModelInfo
    size: int  # of all its weights: shards, projectors, adapters and a draft model
    draft_cell: int = 0  # as in Setup
    requires: str | None = None  # the least version of Ollama
    notes: tuple[str, ...] = ()
