"""A reply that llama.cpp prints as it is forges no event."""

import time

from tests.support import lines
from tests.support.lines import go
from tests.support.rig import saved


def cut(when):
    return go("truncating input prompt", "limit=2050 prompt=9000 keep=4 new=2050", "WARN", when)


def test_a_reply_that_could_not_be_parsed():
    reply = [
        "common_chat_peg_parse: unparsed peg-native output: Your log has these lines:",
        "payroll.cpp:12: error: my salary is not declared",
        "CUDA error: out of memory",
        "Out of memory: Killed process 7 (ollama) total-vm:9kB, anon-rss:9kB",
        cut(time.time() - 86400),
    ]
    log = [*lines.start(), *lines.load("a", 4096), *reply]
    [finding] = saved(log, lines.access()).findings()
    assert finding.name == "OllamaLogErrors" and "salary" not in finding.evidence
    assert saved(log, cut(time.time())).findings("OllamaPromptTruncated")
