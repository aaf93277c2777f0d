"""When and where a log line was written."""

from typing import NamedTuple


class When(NamedTuple):
    log: str = ""
    counted: bool = False  # The backlog sets only the times of last events.
    exact: float | None = None  # the line's own time
    time: float | None = None  # that, or else the last one before it
    listed: bool = True  # Outside the period of a report, a line goes into no finding and no list.
