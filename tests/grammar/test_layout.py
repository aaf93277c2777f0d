"""Logs as terminals and pagers leave them."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.records.events.requests import Answered, PromptCut
from ollama_exporter.records.logs import LogBatch
from tests.support import lines

PREFIXES = ["", "Jan 02 17:39:14 box ollama[7]: "]
RECORDINGS = ["0.32.5-two-models", "0.24.0-requests"]
SAMPLES = [
    prefix + line for prefix in PREFIXES for line in (*lines.start(), *lines.load("a", 99), lines.access())
]


def read(log, step=10**6):
    decoder, parts = Decoder(2e9), [log[n : n + step] for n in range(0, len(log), step)]
    batches = [decoder.decode(LogBatch(False, lines.text(part), more=bool(part))) for part in (*parts, [])]
    assert not any(batch.failed for batch in batches)
    return [event for batch in batches for _, event in batch.events], sum(batch.cut for batch in batches)


def at_the_edge(line, width):
    return [line[n : n + width] for n in range(0, len(line) or 1, width)]


def between_words(line, width):
    """As PowerShell and `fold -s` do it, with the space left at the end of the line."""
    return re.findall(rf".{{1,{width}}}$|.{{1,{width - 1}}} |.{{{width}}}", line) or [""]


def without_the_spaces(line, width):
    return textwrap.wrap(line, width, break_on_hyphens=False, replace_whitespace=False) or [""]


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("width", [80, 119, 200])
@pytest.mark.parametrize("wrap", [at_the_edge, between_words, without_the_spaces])
def test_wrapped_lines_are_joined(name, prefix, width, wrap):
    log = [prefix + line for line in lines.recording(name).splitlines()]
    wrapped = [piece for line in log for piece in wrap(line, width)]
    assert read(wrapped) == read(wrapped, step=97) == (read(log)[0], 0)


@pytest.mark.parametrize("width", range(60, 135))
def test_a_number_that_is_wrapped_stays_whole(width):
    log = [lines.cut(4096, 9000 + n, when=1e9) for n in range(3)]
    assert read([piece for line in log for piece in at_the_edge(line, width)]) == (read(log)[0], 0)


@pytest.mark.parametrize("forged", [lines.access(), "llama_context: n_ctx = 512", *lines.prompt(4096, 50)])
def test_a_wrapped_prompt_forges_nothing(forged):
    start = lines.go("chat request", 'prompt="', "DEBUG").ljust(200, "x")
    prompt = start + forged.replace('"', r"\"").ljust(200) + '"'
    wrapped = [piece for line in (*lines.start(), prompt) for piece in at_the_edge(line, 100)]
    assert read(wrapped) == (read(lines.start())[0], 0)


def figures(event):
    """Every value that an event states."""
    if isinstance(event, tuple) and hasattr(event, "_fields"):
        named = zip(event._fields, event, strict=True)
        return {(type(event), name, *inner) for name, value in named for inner in figures(value)}
    return {(event,)} if event and not isinstance(event, str) else set()


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("mark", [">", ""])
def test_lines_cut_at_any_width_give_no_wrong_number(name, prefix, mark):
    log = [prefix + line for line in lines.recording(name).splitlines()[:400]]
    true = set().union(*map(figures, read(log)[0]))
    for width in range(80, 260, 3):
        events, cut = read([line[: width - len(mark)] + mark if len(line) > width else line for line in log])
        assert set().union(*map(figures, events)) <= true, width
        long = sum(len(line) > width for line in log)
        assert long <= cut <= long + sum(len(line) == width for line in log), width


def test_a_cut_line_keeps_what_is_sure():
    cut = lines.cut(4096, 90000)
    assert read([cut[: cut.index("90000") + 4] + ">"]) == ([PromptCut(2050, None, None, 2050)], 1)
    assert read([lines.access()[:-4] + ">"]) == ([], 1)
    assert read([lines.access("/api/chat?key=abc")[:-2] + ">"])[0] == [
        Answered("/api/chat", "200", 1.5, "127.0.0.1")
    ]


def test_lines_that_end_in_a_tag_or_in_dots_were_not_cut():
    log = [
        lines.go("discovering available GPUs..."),
        lines.go("stopped", "error=<nil>"),
        "print_info: EOS token             = 2 <|im_end|>",
    ]
    assert read(log) == ([], 0)


def test_what_powershell_makes_of_standard_error():
    log = [*lines.start(OLLAMA_CONTEXT_LENGTH=8192), *lines.load("a", 8192), lines.cut(8192, 9000)]
    complaint = [
        "At line:1 char:1",
        "+ ollama serve 2>&1 > server.log",
        '    + CategoryInfo          : NotSpecified: (time=2027-01-02...LLEL:1]":String) [], RemoteException',
        " ",
    ]
    first, *rest = (between_words(line, 119) for line in (f"ollama.exe : {log[0]}", *log[1:]))
    assert read([*first, *complaint, *(piece for line in rest for piece in line)]) == (read(log)[0], 0)


@pytest.mark.parametrize("dots", ["…", "..."])
def test_lines_that_systemctl_status_shortened_in_the_middle(dots):
    log = [PREFIXES[1] + line for line in lines.recording("0.32.5-requests").splitlines()[:400]]
    true = set().union(*map(figures, read(log)[0]))
    for width in range(100, 200, 3):
        head, tail = width * 9 // 10 - len(dots), width - width * 9 // 10
        events, cut = read([line[:head] + dots + line[-tail:] if len(line) > width else line for line in log])
        assert set().union(*map(figures, events)) <= true, width
        assert cut >= sum(len(line) > width for line in log), width


@given(st.lists(st.tuples(st.sampled_from(SAMPLES), st.integers(0, 200), st.text('> "\\=:|9\n', max_size=3))))
def test_damaged_lines_raise_no_error(damage):
    read([line[:at] + text + line[at + len(text) :] for line, at, text in damage], step=3)
