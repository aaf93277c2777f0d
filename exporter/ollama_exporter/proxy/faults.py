"""Keeps a fault in the accounting away from the request, and the request out of the log."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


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
