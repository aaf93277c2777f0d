import gzip
import json
import subprocess

import pytest
import yaml

from ollama_exporter.collect.saved_logs import read_saved_logs
from ollama_exporter.findings import examine
from ollama_exporter.tracker import Tracker
from tests.support import journal, lines
from tests.support.exporter import run
from tests.support.programs import ROOT, free_port, require

FORMATS = "short short-full short-iso short-precise short-monotonic short-unix with-unit cat verbose"
FORMATS += " export json json-pretty json-sse json-seq"


def doctor(*arguments, **options):
    result = run("doctor", "--json", *arguments, **options)
    assert not result.stderr
    return result.returncode, json.loads(result.stdout)


def read(*paths):
    tracker = Tracker("ollama.service", saved_log=True)
    read_saved_logs(paths, "ollama.service", tracker, lambda *_: None)
    return tracker.snapshot(with_history=True)


def journalctl(directory, *options):
    command = [require("journalctl", "apt install systemd"), "-D", directory, *options]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize("name", journal.TRUE_KILLS)
def test_every_capture_in_every_format_gives_the_true_kills(tmp_path, name):
    journal.write(tmp_path / "journal", journal.capture(name))
    for form in FORMATS.split():
        (tmp_path / form).write_bytes(journalctl(tmp_path / "journal", "--output", form))
    for path in tmp_path.iterdir():
        snapshot = read(path)
        ours = [(kill.killer, kill.pid) for kill in snapshot.history.kills if kill.ours]
        assert (ours, len(snapshot.history.kills) - len(ours)) == journal.TRUE_KILLS[name], path.name
        assert all(kill.runner for kill in snapshot.history.kills if kill.ours)
        assert ("OllamaOOMKilled" in [finding.name for finding in examine(snapshot)]) == bool(ours)


def test_the_units_log_and_the_kernels_in_two_files_show_each_kill_once(tmp_path):
    journal.write(tmp_path / "journal", journal.capture("d-memcg-continue"))
    unit, kernel = tmp_path / "unit", tmp_path / "kernel"
    unit.write_bytes(journalctl(tmp_path / "journal", "-u", "ollama"))
    kernel.write_bytes(journalctl(tmp_path / "journal", "_TRANSPORT=kernel", "-o", "short-monotonic"))
    assert [kill.pid for kill in read(unit).history.kills] == [None, None]
    for order in ((unit, kernel), (kernel, unit), (kernel, tmp_path / "journal")):
        assert sorted((kill.killer, kill.pid) for kill in read(*order).history.kills) == [
            ("cgroup", 1030),
            ("cgroup", 1037),
        ]


def test_the_json_of_a_saved_log():
    status, report = doctor(
        "-", input=lines.text(lines.start("0.24.0"), lines.load("a", 300, slots=2), lines.cut(300, 999))
    )
    assert (status, report["version"], report["context_shifts"], report["oom_kills"]) == (1, "0.24.0", 0, [])
    assert [(cut["prompt_tokens"], cut["kept_tokens"]) for cut in report["truncations"]] == [(999, 152)]
    load = {
        "model": None,
        "context": 300,
        "n_ctx": 1024,
        "parallel": 2,
        "kv_cache_type": "f16",
        "layers_total": None,
    }
    assert report["loads"][0].items() >= (load | {"kv_cache_bytes": 128 << 20}).items()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: text.rstrip().encode(),
        lambda text: b"x" * 70_000 + b"\n" + text.encode(),
    ],
)
def test_a_log_as_people_save_it(tmp_path, save):
    (tmp_path / "log").write_bytes(
        save(lines.text(lines.cut(4096, 9000), lines.access(took="5µs"), lines.cut(4096, 5000)))
    )
    snapshot = read(tmp_path / "log")
    assert [cut.sent for cut in snapshot.history.cuts] == [9000, 5000]
    assert snapshot.request_durations["/api/chat"].total == pytest.approx(5e-6)


def test_a_healthy_log_exits_0_and_says_what_it_cannot_show():
    result = run("doctor", "-", input=lines.text(lines.start(), lines.load("a", 4096), lines.access()))
    assert result.returncode == 0
    assert "No problem in what could be seen" in result.stdout
    assert "OLLAMA_DEBUG=1" in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file or directory; check the path"),
        (b"", "has no line of Ollama's or the kernel's"),
        (b"Jan  2 10:00:00 box sshd[4]: Accepted publickey\n", "has no line of Ollama's or the kernel's"),
        (b'time=2027-01-02T10:00:00Z level=INFO source=main.go:1 msg="another program"\n', "has no line of"),
        (b"[Wed Oct 11 14:32:52 2000] [error] client denied\n", "has no line of"),
        (lines.access("/orders").encode(), "has no line of"),
        (lines.cut(4096, 9000)[:40].encode() + b">", "a pager or terminal cut the lines"),
        (bytes(range(256)) * 99, "has no line of"),
        (b"\x1f\x8bnot really", "damaged or incomplete gzip file"),
        (b"\xfd7zXZ\0", "use `xzcat FILE"),
    ],
)
def test_what_is_not_a_log_is_not_called_healthy(tmp_path, content, message):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    result = run("doctor", tmp_path / "log")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_text_from_a_log_cannot_drive_the_terminal_or_the_shell():
    name = "[bold]x;$(id)\x07"
    log = lines.text(
        lines.load("a", 4096), lines.go("template selection", f"model={name}"), lines.cut(4096, 9000)
    )
    report = run("doctor", "-", input=log).stdout
    assert "ollama create '[bold]x;$(id)\ufffd:latest'" in report
    assert "\x07" not in report


def test_the_readmes_example():
    result = run("doctor", ROOT / "docs/examples/oom-kill.log")
    assert result.returncode == 1
    assert "CRITICAL OllamaOOMKilled" in result.stdout


def test_with_no_server_it_could_not_look():
    flags = ("--no-collector.journal", "--no-collector.kernel", "--no-collector.memory")
    status, report = doctor(f"--ollama.url=127.0.0.1:{free_port()}", *flags)
    assert (status, [finding["name"] for finding in report["findings"]]) == (2, ["OllamaDown"])
    assert any("--logs.file" in spot for spot in report["unseen"])


def test_on_real_ollama_the_fix_can_be_pasted(ollama):
    ollama.create("llama3.1:8b", "llama3.1-8b", parameters={"num_ctx": 128})
    flags = ("--ollama.url", ollama.url, "--logs.file", ollama.log, "--no-collector.kernel")
    ollama.generate("llama3.1:8b")
    status, report = doctor(*flags)
    assert (status, [(m["context"], m["chosen_by"]) for m in report["models"]]) == (0, [(128, "modelfile")])

    for length in (150, 199):
        ollama.generate("llama3.1:8b", "x" * length)
    status, report = doctor(*flags)
    (finding,) = report["findings"]
    assert status == 1
    assert finding["evidence"].startswith(
        "llama3.1:8b: 2 prompts cut in the last hour, the longest 200 tokens at context 128."
    )
    assert "Sent by 127.0.0.1. 256 would hold" in finding["evidence"]
    env = {
        "PATH": f"{ollama.binary.parent}:/usr/bin:/bin",
        "OLLAMA_HOST": ollama.url,
        "HOME": str(ollama.log.parent),
    }
    subprocess.run(finding["fix"].partition("\n")[2], shell=True, env=env, check=True, capture_output=True)
    assert ollama.generate("llama3.1:8b", "x" * 199)["prompt_eval_count"] == 200


def test_findings_that_warn_have_the_name_of_an_alert_or_are_documented():
    rules = yaml.safe_load((ROOT / "alerts/ollama.rules.yml").read_text())
    alerts = {rule.get("alert") for group in rules["groups"] for rule in group["rules"]}
    source = "".join(path.read_text() for path in (ROOT / "exporter/ollama_exporter/findings").glob("*.py"))
    names = {
        word
        for word in source.split('"')
        if word.startswith("Ollama") and word.isalpha() and word != "Ollama"
    }
    page = (ROOT / "docs/doctor.md").read_text()
    assert len(names & alerts) > 15
    assert [name for name in names - alerts if f"`{name}`" not in page] == []


def test_rotated_logs_are_read_oldest_first(tmp_path):
    lines.append(tmp_path / "server.log", lines.start("0.32.5", gpu=True, when=2e9))
    lines.append(tmp_path / "server.log.1", lines.start("0.24.0", when=1e9))
    status, report = doctor(tmp_path / "server.log", "--log.level=info", tmp_path / "server.log.1")
    assert (status, report["version"]) == (0, "0.32.5")


def test_a_reversed_log_is_refused():
    log = [line for n in range(5) for line in lines.load("a", 4096, when=1e9 + n)]
    result = run("doctor", "-", input=lines.text(reversed(log)))
    assert (result.returncode, "newest lines first" in result.stderr) == (2, True)


def test_the_kernels_log_alone_says_nothing_of_prompts():
    status, report = doctor("-", input="[    1.000000] usb 1-1: new device\n")
    assert (status, report["context_shifts"], report["totals"]) == (0, None, None)
    assert ["journalctl -u ollama.service" in spot for spot in report["unseen"]] == [True]
    assert "No problem" not in run("doctor", "-", input="[    1.000000] usb 1-1: new device\n").stdout
