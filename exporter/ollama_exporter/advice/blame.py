"""What took the memory in a kill."""

from enum import Enum, auto

from ollama_exporter.records.history import Kill
from ollama_exporter.records.units import GIB

KILL_WINDOW = 86400  # A kill at night is still the news in the morning.
CULPRIT_SHARE = 0.25  # of the victim's memory

_RIVAL_SHARE = 0.5
_USUAL_VICTIM = 4 * GIB


class Culprit(Enum):
    CONTEXT = auto()
    PROMPT_CACHE = auto()
    CHECKPOINTS = auto()
    OTHER_PROGRAM = auto()


def culprit(kill: Kill) -> Culprit:
    resident, runner = kill.resident or _USUAL_VICTIM, kill.runner
    if runner and not runner.failure:
        cache, checkpoints = runner.prompt_cache or 0, runner.checkpoints or 0
        if max(cache, checkpoints) > CULPRIT_SHARE * resident:
            return Culprit.PROMPT_CACHE if cache >= checkpoints else Culprit.CHECKPOINTS
    # A load that is killed has not yet taken all that it wanted, so its size proves nothing.
    if kill.holder and kill.holder.size > _RIVAL_SHARE * resident and not (runner and runner.failure):
        return Culprit.OTHER_PROGRAM
    return Culprit.CONTEXT
