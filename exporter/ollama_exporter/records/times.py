"""Timestamps in logs, as Unix time. One that can't be read is None."""

import re
from datetime import datetime

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_ISO = re.compile(r"(\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?)( UTC)?")
_SYSLOG = re.compile(r"([A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d)(?:\.\d+)?(?: (\d{4}))?")
_UNIX = re.compile(r"\d{10}\.\d+")


class Inferred(float):
    """The time of a line that has none, taken from a line beside it."""


def iso_time(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if 1970 <= moment.year < 9000 else None
    except (ValueError, OverflowError):
        return None


def local_time(text: str, zone: str = "") -> float | None:
    """The access log's `2027/01/02 - 17:29:32`, in a zone such as `+01:00` or else in ours."""
    return iso_time(text.replace(" - ", "T").replace("/", "-") + zone)


def prefix_time(text: str, today: float) -> float | None:
    """What journalctl, syslog, dmesg or a container runtime put before a line."""
    if iso := _ISO.search(text):
        return iso_time(iso[1] + ("Z" if iso[2] else ""))
    if (syslog := _SYSLOG.search(text)) and syslog[1] in _MONTHS:
        rest = f"-{_MONTHS.index(syslog[1]) + 1:02}-{int(syslog[2]):02}T{syslog[3]}"
        year = int(syslog[4] or datetime.fromtimestamp(today).year)
        time = iso_time(f"{year}{rest}")
        # Syslog has no year: December, read in January, is last year's.
        return iso_time(f"{year - 1}{rest}") if time and not syslog[4] and time > today + 86400 else time
    return float(text) if _UNIX.fullmatch(text) else None
