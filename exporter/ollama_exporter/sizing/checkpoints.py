"""Context checkpoints: llama-server's copies, in RAM, of the part of a cache that it cannot roll back."""

from ollama_exporter.records.price import Setup
from ollama_exporter.records.settings import Applied
from ollama_exporter.records.versions import Version
from ollama_exporter.sizing.cache import cells, recurrent_bytes, window_cell_bytes

# These releases erase a checkpoint that is close to an earlier one. The others keep all, up to the cap.
_THINNED_FROM: Version = (0, 32, 0)
_THINNED_UNTIL: Version = (0, 34, 1)
_SPACING = 8192
_PER_PROMPT = 2  # near its end, and exempt from the spacing
_SHORT_TURN = 128  # tokens
_ONLY_THE_WINDOW: Version = (0, 31, 0)  # Before, a checkpoint also holds the cells that have left it.


def checkpoint_bytes(setup: Setup, applied: Applied) -> int:
    """What all slots hold once a chat has filled their context."""
    model, context = setup.model, applied.context
    state = recurrent_bytes(model, setup.version, applied) // applied.parallel // (1 + applied.draft)
    per_cell = window_cell_bytes(model, applied)
    if not applied.checkpoints or not (state or per_cell):
        return 0
    window = model.layers.window
    if setup.version < _ONLY_THE_WINDOW or setup.hoards_checkpoints:
        window = cells(model, applied)[1] // applied.parallel
    if _THINNED_FROM <= setup.version < _THINNED_UNTIL and not setup.hoards_checkpoints:
        lengths = [context] * min(-(-context // _SPACING) + _PER_PROMPT, applied.checkpoints)
    else:
        lengths = list(range(context, 0, -_SHORT_TURN)[: applied.checkpoints])
    return applied.parallel * sum(state + per_cell * min(length, window) for length in lengths)
