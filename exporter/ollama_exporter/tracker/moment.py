"""The circumstances of the event that is being applied."""

from dataclasses import dataclass


@dataclass(slots=True)
class Moment:
    log: str = ""
    counted: bool = False  # The backlog sets only the times of last events.
    exact: float | None = None  # the line's own time
    time: float | None = None  # that, or else the last one before it
