"""The stretch of time that a report is about, and times as journalctl takes them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from time import tzname
from typing import NamedTuple

from ollama_exporter.records.times import iso_time, prefix_time

_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_UNITS = {
    name: seconds
    for names, seconds in (
        ("ms msec", 0.001),
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
        ("M month months", 2_629_800),
        ("y year years", 31_557_600),
    )
    for name in names.split()
}
_AMOUNT = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?([A-Za-z]{1,7}|$) ?", re.ASCII)
_CALENDAR = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6} )?(?:((?:\d\d)?\d\d-\d\d-\d\d)(?:[T ]|$))?"
    r"(?:(\d\d?:\d\d)(:\d\d(?:\.\d{1,9})?)? ?)?([A-Z][\w/+-]{0,40}|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_AS_PRINTED = re.compile(r"[A-Z][a-z]{2} \d\d? \d\d:\d\d(:\d\d)?", re.ASCII)
_LATEST = 2**37  # in the year 6325


class Period(NamedTuple):
    """Both ends belong to it, and None leaves that end open."""

    since: float | None = None
    until: float | None = None

    @property
    def is_bounded(self) -> bool:
        return self != (None, None)

    def holds(self, time: float | None) -> bool:
        """A line of unknown time is in no period that has an end."""
        if time is None:
            return not self.is_bounded
        return (self.since is None or time >= self.since) and not self.ends_before(time)

    def ends_before(self, time: float | None) -> bool:
        return time is not None and self.until is not None and time > self.until

    def __str__(self) -> str:
        ends = (("since", self.since), ("until", self.until))
        return " and ".join(f"{word} {format_time(time)}" for word, time in ends if time is not None)


ALL_TIME = Period()


def format_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def parse_time(text: str, now: float) -> float:
    """As in systemd.time(7). A time without a zone is local."""
    words = " ".join(text.split())
    time = _named(words, now) or _relative(words, now) or _calendar(words, now) or _as_printed(words, now)
    if words.startswith("@"):
        time = _span(words[1:])
    if time is None or not 0 <= time < _LATEST:
        raise ValueError(
            f"cannot read {text!r} as a time; write it like '2027-01-04 03:00', 03:00, yesterday, "
            "-1h, '1 hour ago' or @1799031600"
        )
    return time


def _named(words: str, now: float) -> float | None:
    day = words.removesuffix(" UTC")
    if day not in _DAYS:
        return now if words == "now" else None
    today = datetime.fromtimestamp(now, None if day == words else UTC)
    return (today.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(_DAYS[day])).timestamp()


def _relative(words: str, now: float) -> float | None:
    if words.startswith(("-", "+")):
        sign, span = int(f"{words[0]}1"), _span(words[1:].lstrip())
    else:
        amount, _, direction = words.rpartition(" ")
        sign = {"ago": -1, "left": 1}.get(direction, 0)
        span = _span(amount) if sign else None
    return None if span is None else now + sign * span


def _span(text: str) -> float | None:
    """Seconds in `1h 30min`. A number alone is seconds."""
    amounts = [(float(number), _UNITS.get(unit or "s", 0)) for number, unit in _AMOUNT.findall(text)]
    if not amounts or _AMOUNT.sub("", text) or not all(unit for _, unit in amounts):
        return None
    return sum(number * unit for number, unit in amounts)


def _calendar(words: str, now: float) -> float | None:
    if not (match := _CALENDAR.fullmatch(words)) or not (match[1] or match[2]):
        return None
    day, minute, second, zone = match.groups("")
    offset, name = (zone, "") if zone.startswith(("+", "-")) else ("", zone)
    try:
        region = _region(name)
    except (KeyError, ValueError, OSError):
        return None
    day = f"20{day}"[-10:] if day else f"{datetime.fromtimestamp(now, region):%Y-%m-%d}"
    text = f"{day}T{minute or '00:00':0>5}{second}{offset}"
    if (local := iso_time(text)) is None or not region:
        return local
    return datetime.fromisoformat(text).replace(tzinfo=region).timestamp()


def _region(name: str) -> tzinfo | None:
    """None for our own zone, which `systemctl status` prints by its short name."""
    if name in ("Z", "UTC"):
        return UTC
    if not name or name in tzname:
        return None
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def _as_printed(words: str, now: float) -> float | None:
    """`Jan 04 03:00:00`, copied from journalctl's output."""
    if not (match := _AS_PRINTED.fullmatch(words)):
        return None
    return prefix_time(words if match[1] else f"{words}:00", now)
