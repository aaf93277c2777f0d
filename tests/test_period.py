from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records.period import Period, parse_time

NOW = datetime(2027, 1, 4, 16, 30).timestamp()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2027-01-04 03:00", datetime(2027, 1, 4, 3)),
        ("Mon 2027-01-04 03:00:05.5", datetime(2027, 1, 4, 3, 0, 5, 500000)),
        ("2026-12-31", datetime(2026, 12, 31)),
        ("2027-01-04 03:00 UTC", datetime(2027, 1, 4, 3, tzinfo=UTC)),
        ("2027-01-04T03:00:00+01:00", datetime(2027, 1, 4, 2, tzinfo=UTC)),
        ("2027-01-04 03:00 Europe/Berlin", datetime(2027, 1, 4, 2, tzinfo=UTC)),
        (f"Mon 2027-01-04 03:00:00 {datetime(2027, 1, 4).astimezone().tzname()}", datetime(2027, 1, 4, 3)),
        ("27-01-04 03:00", datetime(2027, 1, 4, 3)),
        ("Jan 04 03:00:05", datetime(2027, 1, 4, 3, 0, 5)),
        ("Dec 31 23:00", datetime(2026, 12, 31, 23)),
        ("3:00", datetime(2027, 1, 4, 3)),
        ("now", datetime(2027, 1, 4, 16, 30)),
        ("today", datetime(2027, 1, 4)),
        ("yesterday", datetime(2027, 1, 3)),
        ("-1h", datetime(2027, 1, 4, 15, 30)),
        ("-1h30min", datetime(2027, 1, 4, 15)),
        ("+90", datetime(2027, 1, 4, 16, 31, 30)),
        ("1 hour ago", datetime(2027, 1, 4, 15, 30)),
        ("2 days 30 min ago", datetime(2027, 1, 2, 16)),
        ("@1799031600", datetime(2027, 1, 4, 3, tzinfo=UTC)),
        ("@0", datetime(1970, 1, 1, tzinfo=UTC)),
    ],
)
def test_times_as_journalctl_takes_them(text, moment):
    assert parse_time(text, NOW) == moment.timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1h",
        "01/02/2027",
        "25:00",
        "2027-02-30",
        "-1 fortnight",
        "@",
        "-99y",
        "03:00 Europe",
        "03:00 Mars/Base",
        "03:00 PM",
    ],
)
def test_what_is_no_time_gets_examples(text):
    with pytest.raises(ValueError, match="write it like"):
        parse_time(text, NOW)


@given(st.text("0123456789-+@:. hTZago", max_size=24))
def test_any_text_is_refused_or_gives_a_time_that_can_be_shown(text):
    try:
        shown = str(Period(parse_time(text, NOW)))
    except ValueError as error:
        shown = str(error)
    assert shown.startswith(("since ", "cannot read "))


def test_a_period_holds_its_ends_and_no_unknown_time():
    assert [Period(10, 20).holds(time) for time in (9, 10, 20, 21, None)] == [False, True, True, False, False]
    assert Period().holds(None)
