"""The filter drops most of a real log's lines, and none that gives an event."""

import pytest

from ollama_exporter.grammar import runner
from ollama_exporter.grammar.eventless import Filter
from tests.support import lines


@pytest.mark.parametrize("ending", ["", "  "])
@pytest.mark.parametrize("prefix", ["", "Jan 02 17:39:14 box ollama[7]: "])
def test_it_keeps_every_line_that_the_table_knows(prefix, ending):
    log = [*lines.recording("0.33.0-whole").splitlines(), "slot print_timing: id  0 | task 7 |"]
    eventless = Filter()
    eventless.learn(prefix)
    kept = eventless.other_lines(lines.text(prefix + line + ending for line in log))
    messages = [line.removeprefix(prefix).rstrip() for line in kept]
    assert len(kept) < len(log) / 4
    assert list(filter(None, map(runner.parse, messages))) == [
        event for line in log if (event := runner.parse(line.rstrip()))
    ]
