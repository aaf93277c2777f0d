"""Keeps a fault in the accounting away from the request, and requests and floods out of the log."""

import functools
import logging
import time
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_LOG_INTERVAL_SECONDS = 60.0

log = logging.getLogger(__name__)
_quiet_until: dict[str, float] = {}


def complain(message: str, *arguments: object) -> None:
    """Warns of what clients can cause at will, once a minute for each kind."""
    if (now := time.monotonic()) >= _quiet_until.get(message, 0.0):
        _quiet_until[message] = now + _LOG_INTERVAL_SECONDS
        log.warning(message, *arguments)


def report(error: BaseException) -> None:
    """The exception's own text is left out, because it may quote a prompt."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    _report_once(type(error).__name__, f"{frame.filename}:{frame.lineno}")


@functools.cache
def _report_once(kind: str, place: str) -> None:
    log.error("the proxy passed a request on but could not count it: %s at %s. Please report it", kind, place)


def harmless(function: Callable[Parameters, Result]) -> Callable[Parameters, Result | None]:
    @functools.wraps(function)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report(error)
            return None

    return guarded
