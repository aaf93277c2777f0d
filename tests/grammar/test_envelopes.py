import json
from datetime import UTC, datetime

import pytest

from ollama_exporter.grammar import runner
from ollama_exporter.grammar.decoder import Decoder
from ollama_exporter.grammar.eventless import EVENTLESS
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.logs import LogBatch
from tests.support import lines

TODAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
STAMP = "2027-01-02T17:39:14.123456789Z"
OLLAMA = [
    lines.cut(4096, 9000, when=TODAY),
    *lines.prompt(4096, 50),
    "llama_context: n_ctx = 512",
    lines.access(),
]


def decode(*parts):
    return Decoder(TODAY).decode(LogBatch(False, lines.text(*parts)))


def events(*parts):
    return [event for _, event in decode(*parts).events]


@pytest.mark.parametrize(
    "prefix",
    [
        "Jan 02 17:39:14 box ollama[7]: ",
        "Jan  2 17:39:14.000123 ollama[7]: ",
        "janv. 02 17:39:14 box ollama[7]: ",
        " 1月 02 17:39:14 box ollama[7]: ",
        "Thg 1 02 17:39:14 box ollama.listener[7]: ",
        "Jan 02 17:39:14 box ollama: ",
        "Jan 02 17:39:14 box 0123456789ab[7]: ",
        "Sat 2027-01-02 17:39:14 CET box ollama.service[7]: ",
        "Sat 2027-01-02 17:39:14 +03 box ollama[7]: ",
        "2027-01-02T17:39:14+0100 box ollama[7]: ",
        "[  568.397318] box ollama[7]: ",
        "1798911595.760510 box ollama[7]: ",
        f"{STAMP} ",
        f"{STAMP} stderr F ",
        "ollama-1  | ",
        f"ollama-1  | {STAMP} ",
        "\x1b[36mllm_1  |\x1b[0m ",
        "2027-01-02 17:39:14 app-ollama-1  | ",
        "[pod/ollama-abc/ollama] ",
        f"[pod/ollama-abc/ollama] {STAMP} ",
        "ollama_ollama.1.x8k2v9q0w3e4@node-1    | ",
        f"{STAMP} ollama_ollama.1.x8k2v9q0w3e4@node-1    | ",
        "ollama-7d9f8b6c5-x2x4z ollama ",
        f"ai ollama-7d9f8b6c5-x2x4z server {STAMP} ",
        "\x1b[1;32m[ollama] |\x1b[0m ",
        "0123456789ab ",
        f"<30>1 {STAMP} box ollama 7 - - ",
        f'<30>1 {STAMP} box ollama 7 - [timeQuality tzKnown="1"][origin ip="10.0.0.1"] ',
        "1234:",
        "server.log:",
        "C:\\Users\\me\\server.log:12:",
        "logs/syslog.1:1234:Jan  2 17:39:14 box ollama[7]: ",
        f"12:{STAMP} box ollama[7]: ",
        "Jan 02 17:39:14 box docker/llm: ",
        "Jan 02 17:39:14 box podman-compose[7]: [llm] | ",
        f'{STAMP} {{job="ollama"}} ',
        "gpu_box: ",
        "17:39:14 web.1     | ",
        "\ufeff",
        "    ",
        "> ",
    ],
)
@pytest.mark.parametrize("ending", ["", "\r"])
def test_prefixes(prefix, ending):
    assert events(f"{prefix}{line}{ending}" for line in OLLAMA) == events(OLLAMA)
    assert len(events(OLLAMA)) == 7


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[ 8523.347322] ",
        "[123456.347322] [   T1234] ",
        "[ 8523.347322][ T1234] ",
        "[Sat Jan  2 17:39:14 2027] ",
        "[Sa Jan  2 17:39:14 2027] ",
        "[Jan 2 17:39] ",
        "[  +0.000123] ",
        "<3>[ 8523.347322] ",
        "kern  :err   : [ 8523.347322] ",
        "2027-01-02T17:39:14,123456+00:00 ",
        "3,763,269852905,-;",
        "Jan  2 17:39:14 box kernel: [ 8523.347322] ",
        "/var/log/kern.log:Jan  2 17:39:14 box kernel: ",
        f"kern.log:12:{STAMP} box kernel: ",
        "12:[ 8523.347322] ",
        f"<3>1 {STAMP} box kernel - - - [ 8523.347322] ",
    ],
)
def test_kernel_prefixes(prefix):
    assert events(prefix + line for line in lines.oom(7)) == events(lines.oom(7))
    assert len(events(lines.oom(7))) == 3


def test_colours_in_the_access_log():
    line = "[GIN] 2027/01/02 - 17:29:32 |\x1b[97;42m 200 \x1b[0m|  2s |  ::1 |"
    line += '\x1b[97;46m POST    \x1b[0m "/api/chat"'
    assert events(line) == [Answered("/api/chat", "200", 2, "::1")]


def test_split_lines_are_joined_within_their_stream():
    cut, request = OLLAMA[0], OLLAMA[-1]
    parts = [("stderr", cut[:-12], False), ("stdout", request, True), ("stderr", cut[-12:], True)]
    cri = [f"{STAMP} {stream} {'F' if last else 'P'} {part}" for stream, part, last in parts]
    docker = [
        json.dumps({"log": part + "\n" * last, "stream": stream, "time": STAMP})
        for stream, part, last in parts
    ]
    assert events(cri) == events(docker) == events(request, cut)


def test_a_split_line_over_the_limit_is_skipped_and_counted():
    decoded = decode([f"{STAMP} stderr P {'x' * 16384}"] * 5, f"{STAMP} stderr F end", OLLAMA[0])
    assert (decoded.too_long, len(decoded.events)) == (1, 1)


def test_another_programs_lines_are_not_ollamas_or_the_kernels():
    assert not events(
        [f"Jan 02 17:39:14 box llama-server[9]: {line}" for line in lines.prompt(4096, 50)],
        [f"Jan 02 17:39:14 box ollama[7]: {line}" for line in lines.oom(7)],
        json.dumps({"MESSAGE": OLLAMA[1], "_SYSTEMD_UNIT": "chat.service"}),
        json.dumps(
            {"MESSAGE": lines.killed(7), "_SYSTEMD_UNIT": "ollama.service", "SYSLOG_IDENTIFIER": "kernel"}
        ),
    )


def test_a_journal_message_that_is_not_utf8():
    record = {"MESSAGE": [*OLLAMA[0].encode(), 32, 255], "_SYSTEMD_UNIT": "ollama.service"}
    assert events(json.dumps(record)) == events(OLLAMA[0])


def test_ollamas_own_timestamps_give_a_prefix_its_zone_and_year():
    when = datetime(2024, 12, 31, 22, tzinfo=UTC).timestamp()
    decoded = decode(
        f"Dec 31 03:30:00 box ollama[7]: {lines.cut(4096, 9000, when)}",
        f"Dec 31 03:30:05 box kernel: {lines.killed(7)}",
    )
    assert [time for time, _ in decoded.events] == [when, when + 5]


def test_a_writer_is_ollama_once_it_has_logged_as_ollama():
    raw = lines.prompt(4096, 50)
    assert events(f"llama-1  | {line}" for line in OLLAMA) == events(OLLAMA)
    assert not events(f"Jan 02 17:39:14 box start.sh[7]: {line}" for line in raw)
    assert events(f"llm  | {OLLAMA[0]}", [f"other  | {line}" for line in raw]) == events(OLLAMA[0])


def test_a_prefix_that_changes_with_every_line():
    log = lines.recording("0.32.5-requests").splitlines()
    assert events(f"server.log:{n}:{line}" for n, line in enumerate(log, 1)) == events(log)


@pytest.mark.parametrize("prefix", ["", "12:", "ollama-0 ollama ", "Jan 02 17:39:14 box ollama[7]: "])
@pytest.mark.parametrize("forged", [*OLLAMA, lines.killed(7)])
@pytest.mark.parametrize(
    "carrier",
    [
        lambda text: lines.go("chat request", f"prompt={json.dumps(f'x{chr(10)}{text}')}", "DEBUG"),
        lambda text: f'srv  log_server_r: request: {{"prompt": "{text}"}}',
        lambda text: f"common_chat: {text}".replace(": ", ": rendered ollama | ", 1),
        lambda text: f"what does this mean: {text}",
        lambda text: f"<|im_start|>user {text}",
    ],
)
def test_text_in_a_prompt_forges_nothing(prefix, forged, carrier):
    log = lines.start(when=TODAY)
    decoded = decode(prefix + line for line in [*log, carrier(forged), carrier(forged)])
    assert ([event for _, event in decoded.events], decoded.cut) == (events(log), 0)


def test_another_program_that_quotes_ollama_forges_nothing():
    log = [f"Jan 02 17:39:14 box webui[9]: user: {OLLAMA[0]}", f"Jan 02 17:39:14 box ollama[7]: {OLLAMA[-1]}"]
    assert events(log) == events(reversed(log)) == events(OLLAMA[-1])


@pytest.mark.parametrize("ending", ["", "  "])
def test_the_filter_passes_every_line_that_the_table_knows(ending):
    log = [line + ending for line in lines.recording("0.32.5-requests").splitlines()]
    log.append("srv    operator(): task id = 1, error: request (9 tokens) is too large to process")
    skipped = [line for line in log if EVENTLESS.match(line)]
    assert len(skipped) > len(log) / 4
    assert [line for line in skipped if runner.parse(line.rstrip())] == []


def test_an_error_in_one_line_loses_no_other(monkeypatch):
    monkeypatch.setattr(runner, "parse", lambda line: 1 / 0)
    decoded = decode(OLLAMA[0], OLLAMA[1], OLLAMA[-1])
    assert (len(decoded.events), decoded.failed) == (2, 1)
