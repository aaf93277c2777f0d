"""A model's metadata, reduced to the few numbers that sizing needs."""

from dataclasses import dataclass
from typing import NamedTuple


class Attention(NamedTuple):
    """Elements that one layer keeps for each token, over all its KV heads."""

    keys: int
    values: int
    windowed: bool


@dataclass(frozen=True, slots=True)
class Layers:
    attention: tuple[tuple[Attention, int], ...] = ()  # each kind of layer, and how many there are
    window: int = 0
    latent: bool = False  # the values are a slice of the keys
    state: int = 0  # recurrent elements for each slot, over all layers
    draft_width: int = 0  # elements for each token in the multi-token-prediction layers
    windows_unknown: bool = False  # there is a window, but nothing says which layers use it
    doubt: str | None = None
    encoder: bool = False  # it reads its whole input at once and keeps nothing


@dataclass(frozen=True, slots=True)
class Graph:
    """The widths that compute buffers grow with. One that the metadata lacks is 0 or estimated."""

    width: int
    heads: int
    activations: int  # elements alive for each token at the widest point of a layer
    vocabulary: int
    image_scores: int = 0  # attention scores of a vision tower on its largest image


@dataclass(frozen=True, slots=True)
class Model:
    architecture: str
    trained_context: int | None
    embedding: bool
    vision: bool
    unsizable: str | None
    layers: Layers
    graph: Graph
    engine_accepts: bool  # whether Ollama's engine would take the file, given the architecture
    head_lengths: tuple[int, int]  # of keys and of values; 0 is unknown
    decision: bool = False  # its slots share one context
    host_weights: int = 0  # embedding tables that no GPU gets, from the list of tensors
    host_elements: int = 0  # the same without that list, as a count of parameters
    parameters: int = 0
    scheduler_cell: int = 0  # bytes for each token in the rough estimate by which Ollama evicts
