"""Crashes, errors that have no rule, and requests that failed."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.runner import Runner


class Crash(NamedTuple):
    time: float | None
    reason: Reason
    cause: str  # the line that says most
    silent: bool  # It printed nothing, and ended as a killed runner does.
    runner: Runner | None
    prompt_tokens: int | None  # of the request that it was serving


class LoggedError(NamedTuple):
    text: str
    times: int
    last: float | None


class FailingRequests(NamedTuple):
    total: int
    failed: Mapping[tuple[str, str], int]  # by route and status
    until: float | None = None  # the end of the worst stretch, if a saved log is not failing as a whole


class Failures(NamedTuple):
    crash_counts: Mapping[tuple[str, Reason], int] = MappingProxyType({})  # by model and reason
    last_crashes: Mapping[tuple[str, Reason], float] = MappingProxyType({})
    error_count: int = 0
    last_error: float | None = None

    # Only with the history
    crashes: tuple[Crash, ...] = ()
    errors: tuple[LoggedError, ...] = ()
    requests: FailingRequests | None = None
