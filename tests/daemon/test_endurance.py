"""Long runs, floods, and a host that misbehaves."""

import builtins
import io
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from ollama_exporter.collect.feeds import Feed
from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.collect.target import Target
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.records.units import MIB
from ollama_exporter.sources.endpoint import Endpoint, parse_endpoint
from ollama_exporter.sources.processes import Processes
from ollama_exporter.tracker import Tracker
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import eventually

A = "a:latest"
QUICK = ("--poll.interval=50ms", "--no-collector.kernel", "--no-collector.journal")


@pytest.fixture
def fake():
    with fake_ollama() as server:
        yield server


def footprint(daemon):
    process = psutil.Process(daemon.process.pid)
    series = len(daemon.scrape().samples)
    # A poll has some files of its own for a moment.
    looks = [(process.num_threads(), process.num_fds(), time.sleep(0.011)) for _ in range(20)]
    return process.memory_info().rss, min(look[0] for look in looks), min(look[1] for look in looks), series


@pytest.mark.timeout(900)
def test_a_soak_of_ten_thousand_models_and_a_million_lines(fake, tmp_path):
    log, per_round, rounds, requests = tmp_path / "server.log", 100, 100, 90
    lines.append(log, lines.start())
    footprints = []
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file", log, *QUICK) as daemon:
        daemon.wait_for("server_default_context_tokens", 4096)
        chatter = [lines.access(took=f"{n}.5ms") for n in range(requests)]
        for number in range(rounds):
            names = [f"model-{number}-{n}:latest" for n in range(per_round)]
            fake.loaded, fake.installed, fake.calls = {}, {}, []
            for name in names:
                fake.load(name, 4096)
                lines.append(log, lines.load(name, 4096), lines.cut(512, 900), chatter, ["noise"] * 2)
            last = f'ollama_model_loads_total{{model="{names[-1]}"}} 1.0'
            eventually(lambda last=last: last in daemon.client.get("/metrics").text)
            if number in (rounds // 10, rounds - 1):
                scrape = daemon.wait_for("api_requests_total", (number + 1) * per_round * requests)
                assert [scrape.value("model_loads_total", model=name) for name in names] == [1] * per_round
                footprints.append(footprint(daemon))
    (early, late), loads = footprints, per_round * rounds
    assert scrape.value("exporter_log_lines_total", source="file") == 1_000_000
    assert (
        scrape.value("model_load_duration_seconds_count") == scrape.value("prompt_truncations_total") == loads
    )
    assert late[0] < early[0] + 3 * MIB
    assert late[1:] == early[1:]


def test_a_flood_without_line_ends_takes_no_memory(fake, tmp_path):
    log = tmp_path / "server.log"
    log.touch()
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file", log, *QUICK) as daemon:
        before = footprint(daemon)[0]
        with log.open("ab") as file:
            file.writelines([b"x" * MIB] * 200)
        lines.append(log, "", lines.cut(4096, 9000))
        assert daemon.wait_for("prompt_truncations_total", 1).value("exporter_log_lines_skipped_total") == 1
        assert footprint(daemon)[0] < before + 3 * MIB


@pytest.mark.parametrize("step", ["-3h", "+3650d"])
def test_polling_goes_on_when_the_clock_steps(fake, tmp_path, step):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("needs libfaketime: apt install libfaketime")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    env = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1"}
    env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    with exporter(tmp_path, "--ollama.url", fake.url, *QUICK, env=env) as daemon:
        (tmp_path / "next").write_text(step)
        (tmp_path / "next").rename(offset)
        eventually(
            lambda: abs(daemon.scrape().value("exporter_last_poll_timestamp_seconds") - time.time()) > 3600
        )
        fake.load(A, 4096)
        daemon.wait_for("model_loaded", 1)


def test_nothing_is_lost_over_a_suspend(fake, tmp_path):
    """A stopped process stands in: like one that slept, it wakes to passed deadlines."""
    log = tmp_path / "server.log"
    log.touch()
    with exporter(tmp_path, "--ollama.url", fake.url, "--logs.file", log, *QUICK) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        fake.load(A, 4096)
        lines.append(log, lines.load(A, 4096), lines.cut(4096, 9000))
        time.sleep(6)  # longer than a call may take
        daemon.process.send_signal(signal.SIGCONT)
        daemon.wait_for("prompt_truncations_total", 1, model=A)
        daemon.wait_for("up", 1)
        assert daemon.client.get("/-/healthy").is_success


def test_a_reader_that_breaks_is_reported_and_can_run_again():
    def follow():
        yield LogBatch(True, lines.text(lines.cut(4096, 9000)))
        raise ZeroDivisionError("prompt text")

    tracker, feed = Tracker("ollama.service"), Feed("log", ("file",), follow)
    for _ in range(2):
        feed.run(tracker)
    assert (
        tracker.sources()[0].problem
        == "unexpected ZeroDivisionError; run with --log.level=debug and report it"
    )
    assert len(tracker.snapshot(with_history=True).history.cuts) == 2


class ProcTree:
    """A procfs of copies of a real process's files, in which a PID can be made to change hands."""

    def __init__(self, root):
        self.root = root
        shutil.copy("/proc/stat", root)

    def add(self, pid, parent, command, born=100):
        directory = self.root / str(pid)
        directory.mkdir(exist_ok=True)
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
        fields[1], fields[19] = str(parent), str(born)
        (directory / "stat").write_text(f"{pid} ({Path(command.split()[0]).name}) {' '.join(fields)}")
        for name in ("status", "statm"):
            (directory / name).write_text(Path("/proc/self", name).read_text())
        (directory / "cmdline").write_text(command.replace(" ", "\0") + "\0")
        (directory / "cgroup").write_text("0::/system.slice/ollama.service\n")


@pytest.fixture
def proc(tmp_path):
    tree = ProcTree(tmp_path)
    tree.add(500, 1, "ollama serve")
    tree.add(600, 500, lines.command(A, 4096))
    tree.add(601, 500, "llama-server --list-devices --offline --verbose")
    processes = Processes(tmp_path, 11434, "ollama.service")
    tree.runners = lambda news=0: [
        r.pid for r in processes.read(True, frozenset({lines.blob(A)}), news).runners
    ]
    assert tree.runners() == [600]
    return tree


def test_a_reused_pid_is_not_the_runner(proc):
    proc.add(600, 1, "postgres", born=999)
    assert proc.runners() == []


def test_a_runner_is_found_under_a_pid_that_was_anothers(proc):
    proc.add(700, 1, "cron")
    shutil.rmtree(proc.root / "600")
    assert proc.runners(news=1) == []
    proc.add(700, 500, lines.command(A, 4096), born=999)
    assert proc.runners(news=2) == [700]


@pytest.mark.parametrize("file", ["stat", "status"])
@pytest.mark.parametrize("vanish", [Path.unlink, lambda path: path.write_text("")])
def test_a_process_that_goes_in_the_middle_of_a_read(proc, file, vanish):
    vanish(proc.root / "600" / file)
    assert proc.runners() == []


def test_a_steady_poll_opens_no_other_process(proc, monkeypatch):
    for pid in range(1000, 1050):
        proc.add(pid, 1, "sleep")
    proc.runners(news=1)
    opened, real_open = set(), open

    def spy(path, *arguments, **options):
        opened.add(Path(path).parent.name)
        return real_open(path, *arguments, **options)

    for module in (builtins, io):
        monkeypatch.setattr(module, "open", spy)
    for _ in range(20):
        proc.runners(news=1)
    assert set(filter(str.isdecimal, opened)) == {"500", "600", "601"}


def test_an_address_that_the_host_gets_after_the_start_is_local(fake, monkeypatch):
    target = Target(parse_endpoint(fake.url), collectors=frozenset({"memory"}))
    monkeypatch.setattr(Endpoint, "is_local", lambda endpoint: not fake.faults)
    fake.faults["*"] = lambda handler: handler.reply(502, b"")
    monitor = Monitor(target)
    monitor.poll()
    assert monitor.tracker.snapshot().memory is None
    fake.faults.clear()
    monitor.poll()
    assert monitor.tracker.snapshot().memory.limit > 0
