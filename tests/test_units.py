import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.records import units
from ollama_exporter.records.names import canonical
from ollama_exporter.records.versions import NEWEST, parse_version


@pytest.mark.parametrize("text", ["32k", "32K", "32768", "32,768", "32 768", "32_768", " 32 k "])
def test_tokens_as_people_type_them(text):
    assert units.parse_tokens(text) == 32768


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("8GiB", 8 << 30),
        ("8G", 8 << 30),
        ("8gi", 8 << 30),
        ("8 GB", 8 * 10**9),
        ("1,5 GiB", 3 << 29),
        ("0 B", 0),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert units.parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "k", "-4k", "32.768", "4x", "1e9", "nan"])
def test_a_bad_or_ambiguous_count_shows_the_right_form(text):
    with pytest.raises(ValueError, match="32k or 32768"):
        units.parse_tokens(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("10", 10), ("10s", 10), ("500ms", 0.5), ("1m30s", 90), ("1h", 3600)]
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@given(st.integers(0, 1 << 50))
def test_a_printed_size_reads_back_within_its_rounding(size):
    assert units.parse_bytes(units.format_bytes(size)) == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("x", "x:latest"),
        ("llama3.1:8b", "llama3.1:8b"),
        ("registry.ollama.ai/library/x:latest", "x:latest"),
        ("registry.ollama.ai/team/x", "team/x:latest"),
        ("models.example:5000/library/x", "models.example:5000/library/x:latest"),
    ],
)
def test_one_spelling_of_a_name(name, spelling):
    assert canonical(name) == spelling


def test_source_builds_are_taken_to_be_current():
    assert parse_version("0.33.0-rc2") == (0, 33, 0)
    assert parse_version("0.0.0") == parse_version(None) == NEWEST
