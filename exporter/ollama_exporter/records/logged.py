"""What the lines of a load say about the model and the memory around it."""

from typing import NamedTuple


class Logged(NamedTuple):
    """None is not logged. The free memory is that just before the load."""

    total_ram: int | None = None
    free_ram: int | None = None
    free_vram: int | None = None  # over the GPUs that the load was offered
    gpus: int = 0
    file_size: int | None = None
    host_weights: int | None = None  # what stayed in RAM although every layer went to a GPU
    metadata: tuple[tuple[str, str], ...] = ()  # by llama.cpp's names, such as n_layer
    window_cells: int = 0  # of one slot
    window_cache: int = 0  # the part of the cache that sliding-window layers hold
    recurrent: int = 0  # the part that recurrent layers hold
    compute: int = 0
    draft_cache: int = 0
