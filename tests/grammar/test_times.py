"""The time that each event gets."""

from datetime import UTC, datetime, timedelta, timezone

from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records.logs import LogBatch
from tests.support import lines

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
NEPAL = timezone(timedelta(hours=5, minutes=45))
BEGAN = lines.prompt(4096, 50)[0]


def access_in_nepal(when):
    return f"[GIN] {datetime.fromtimestamp(when, NEPAL):%Y/%m/%d - %H:%M:%S}" + lines.access()[27:]


def times(decoder, *parts, now=None, more=False):
    return [
        time for time, _ in decoder.decode(LogBatch(bool(now), lines.text(*parts), more=more), now).events
    ]


def test_access_lines_are_in_the_servers_zone():
    cut = lines.cut(4096, 9000, NOON).replace("12:00:00.000Z", "17:45:00.250+05:45")
    log = [access_in_nepal(NOON - 5), cut, access_in_nepal(NOON + 5)]
    assert times(Decoder(NOON), log) == [NOON - 5, NOON + 0.25, NOON + 5]


def test_an_access_line_that_has_just_come_shows_the_zone():
    assert times(Decoder(NOON - 60), access_in_nepal(NOON), now=NOON + 0.5) == [NOON]


def test_a_request_after_a_quiet_night_is_dated_by_its_access_line_even_in_the_next_batch():
    decoder = Decoder(NOON)
    assert times(decoder, lines.access(when=NOON - 40_000), BEGAN, BEGAN, more=True) == [NOON - 40_000]
    assert times(decoder, lines.access(when=NOON)) == [NOON] * 3


def test_a_live_line_keeps_its_own_time_and_one_without_is_dated_as_it_comes():
    decoder = Decoder(NOON - 60)
    assert times(decoder, lines.cut(4096, 9000, NOON + 0.125), now=NOON + 1) == [NOON + 0.125]
    assert times(decoder, BEGAN, now=NOON + 500) == [NOON + 500]
