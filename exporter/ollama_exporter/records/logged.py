"""What the lines of a load say about the model and the memory around it."""

from typing import NamedTuple


class FreeVram(NamedTuple):
    library: str
    id: str
    free: int


class Logged(NamedTuple):
    """None is not logged. The free memory is that just before the load."""

    total_ram: int | None = None
    free_ram: int | None = None
    gpus: tuple[FreeVram, ...] = ()  # those that the load was offered
    file_size: int | None = None
    host_weights: int | None = None  # what stayed in RAM although every layer went to a GPU
    metadata: tuple[tuple[str, str], ...] = ()  # by llama.cpp's names, such as n_layer
    window_cells: int = 0  # of one slot
    window_cache: int = 0  # the part of the cache that sliding-window layers hold
    recurrent: int = 0  # the part that recurrent layers hold
    draft_cache: int = 0

    @property
    def free_vram(self) -> int | None:
        return sum(gpu.free for gpu in self.gpus) if self.gpus else None
