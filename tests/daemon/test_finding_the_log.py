"""With no flag for it, the log that is read is that of the server at the address, and no other's."""

import json
import os
import shutil
import time

import psutil
import pytest

from ollama_exporter.collect.monitor import Monitor
from ollama_exporter.collect.target import Target
from ollama_exporter.records.errors import SourceError
from ollama_exporter.sources.endpoint import parse_endpoint
from ollama_exporter.sources.logfile import ROTATION_GRACE
from tests.support import journal, lines
from tests.support.exporter import exporter, run
from tests.support.fake_ollama import fake_ollama
from tests.support.host import SERVER, Host
from tests.support.ollama import real_ollama
from tests.support.programs import eventually

A = "a:latest"
FIRST, SECOND = "1a" * 32, "2b" * 32
USUAL = "/system.slice/ollama.service"
SESSION = "/user.slice/user-1000.slice/user@1000.service"


class Machine(Host):
    """A made-up /proc, and a real journal in which ollama.service has cut three prompts."""

    def __init__(self, root, fake):
        (root / "proc").mkdir()
        super().__init__(root / "proc", fake)
        psutil.PROCFS_PATH = str(self.root)
        psutil.boot_time()  # Debian's psutil keeps the last that it read.
        psutil.PROCFS_PATH = "/proc"
        self.journal = root / "journal"
        (self.root / "sys/kernel/random").mkdir(parents=True)
        (self.root / "sys/kernel/random/boot_id").write_text("01234567-89ab-cdef-0123-456789abcdef\n")
        self.end(SERVER)
        self.cut({"_SYSTEMD_UNIT": "ollama.service", "_PID": 50}, 3)

    def serve(self, cgroup, pid=SERVER, listens=True, address=None):
        """With an `address`, it is in a container that Docker publishes at the fake API's port."""
        self.start("new", "/usr/bin/ollama serve", parent=1, listens=listens and not address)
        directory, booted = self.root / "new", int((self.root / "stat").read_text().split()[-1])
        fields = (directory / "stat").read_text().split()
        fields[0], fields[21] = pid, int((time.time() - booted) * os.sysconf("SC_CLK_TCK"))
        (directory / "stat").write_text(" ".join(map(str, fields)))
        (directory / "cgroup").write_text(f"0::{cgroup}\n")
        if address:
            (directory / "net").unlink()
            (directory / "net").mkdir()
            (directory / "net/tcp").write_text("head\n0: 0:2CAA 0:0 0A 0:0 0:0 0 0 0 9\n")
            (directory / "net/fib_trie").write_text(f"  |-- {address}\n     /32 host LOCAL\n")
        if address and listens:
            ports = f"-host-port {self.fake.server_port} -container-ip {address} -container-port 11434"
            self.start(pid + 1, f"/usr/bin/docker-proxy {ports}", parent=1)
        return directory.rename(self.root / str(pid))  # so that a poll sees all of it or nothing

    def log(self, fields, messages, when=None):
        journal.write(self.journal, journal.entries(messages, {"_TRANSPORT": "stdout"} | fields, when))

    def cut(self, fields, times=1, when=None):
        self.log(fields, [lines.cut(4096, 9000 + n) for n in range(times)], when)

    def target(self, **flags):
        collectors = frozenset({"processes", "journal", "kernel"})
        return Target(
            parse_endpoint(self.fake.url),
            journal_directory=self.journal,
            procfs=self.root,
            collectors=collectors,
        )._replace(**flags)

    def examine(self, **flags):
        monitor = Monitor(self.target(**flags))
        monitor.examine()
        return monitor.tracker.snapshot(with_history=True)


@pytest.fixture
def machine(tmp_path):
    with fake_ollama() as fake:
        yield Machine(tmp_path, fake)


def container(identity, name="llm", uid=0):
    return {"CONTAINER_ID": identity[:12], "CONTAINER_NAME": name, "_UID": uid, "_COMM": "engine"}


def log_of(snapshot):
    (state,) = (state for state in snapshot.sources if state.source in ("journal", "file"))
    return state


def cuts(snapshot):
    return len(snapshot.history.cuts)


@pytest.mark.parametrize(
    ("cgroup", "fields", "name"),
    [
        (
            "/system.slice/ollama-gpu1.service",
            {"_SYSTEMD_UNIT": "ollama-gpu1.service"},
            "ollama-gpu1.service",
        ),
        ("/system.slice/llm.service", {"_SYSTEMD_UNIT": "llm.service", "_PID": SERVER}, "llm.service"),
        (
            "/system.slice/snap.ollama.listener.service",
            {"_SYSTEMD_UNIT": "snap.ollama.listener.service"},
            "snap.ollama.listener.service",
        ),
        (
            f"{SESSION}/app.slice/ollama.service",
            {"_SYSTEMD_USER_UNIT": "ollama.service", "_UID": 1000},
            "user unit ollama.service",
        ),
        (f"/system.slice/docker-{FIRST}.scope", container(FIRST), "container llm"),
        (f"/docker/{FIRST}", container(FIRST), "container llm"),
        (f"/machine.slice/libpod-{FIRST}.scope/container", container(FIRST), "container llm"),
        (f"{SESSION}/user.slice/libpod-{FIRST}.scope", container(FIRST, uid=1000), "container llm"),
    ],
)
def test_the_cgroup_leads_to_the_servers_own_entries(machine, cgroup, fields, name):
    machine.serve(cgroup)
    machine.cut(fields)
    machine.cut(container(FIRST, uid=1001) | {"_SYSTEMD_USER_UNIT": "ollama.service"})  # another user's
    snapshot = machine.examine()
    assert (log_of(snapshot).problem, log_of(snapshot).detail) == (None, f"the journal of {name}")
    assert cuts(snapshot) == 1


@pytest.mark.parametrize(
    ("cgroup", "stderr", "remedy"),
    [
        (f"/system.slice/docker-{FIRST}.scope", "pipe:[5]", "--log-driver=journald"),
        (f"{SESSION}/app.slice/terminal.scope", "/dev/pts/999", "ollama serve >> FILE 2>&1"),
        ("/system.slice/supervisor.service", None, "--logs.file"),
    ],
)
def test_a_log_out_of_reach_is_blind_and_has_its_remedy(machine, cgroup, stderr, remedy):
    directory = machine.serve(cgroup)
    if stderr:
        (directory / "fd/2").symlink_to(stderr)
    machine.log({"_SYSTEMD_UNIT": "supervisor.service", "_PID": 7}, ["spawned: 'ollama' with pid 100"])
    snapshot = machine.examine()
    assert remedy in log_of(snapshot).remedy
    assert not snapshot.visible.log
    assert cuts(snapshot) == 0


def test_a_unit_that_sends_its_output_elsewhere_is_not_taken_for_quiet(machine, monkeypatch):
    shutil.rmtree(machine.journal)
    machine.cut({"_SYSTEMD_UNIT": "ollama.service", "_PID": 50}, when=time.time() - 60)
    machine.serve(USUAL)
    assert log_of(machine.examine()).problem is None  # It has only just started.
    monkeypatch.setattr("ollama_exporter.collect.locate._STARTING", 0)
    assert "--logs.file" in log_of(machine.examine()).remedy
    machine.log({"_SYSTEMD_UNIT": "ollama.service", "_PID": 99}, [lines.access()])  # from `| tee`
    assert log_of(machine.examine()).detail == "the journal of ollama.service"


def test_a_unit_that_discards_standard_error_is_blind_despite_its_access_lines(machine):
    (machine.serve("/system.slice/ollama-b.service") / "fd/2").symlink_to("/dev/null")
    machine.log({"_SYSTEMD_UNIT": "ollama-b.service", "_PID": SERVER}, [lines.access()])
    snapshot = machine.examine()
    assert not snapshot.visible.log
    assert "StandardError=journal in ollama-b.service" in log_of(snapshot).remedy


@pytest.mark.parametrize(
    ("unit", "stderr", "remedy"),
    [
        ("gnome-terminal-server.service", "/dev/pts/999", ">> FILE"),
        ("cron.service", "pipe:[5]", ">> FILE"),
        ("ollama-b.service", "pipe:[5]", "join the group"),
        ("llm.service", "socket:[5]", "join the group"),
    ],
)
def test_the_journal_is_asked_for_only_where_it_has_the_log(machine, monkeypatch, unit, stderr, remedy):
    def closed(*_):
        raise SourceError("closed", "join the group")

    monkeypatch.setattr("ollama_exporter.collect.locate.Locator._has_written", closed)
    (machine.serve(f"/system.slice/{unit}") / "fd/2").symlink_to(stderr)
    assert remedy in log_of(machine.examine()).remedy


def test_a_found_file_is_still_read_when_its_name_is_gone(machine, tmp_path):
    log = tmp_path / "server.log"
    lines.append(log, lines.cut(4096, 9000))
    (machine.serve(f"{SESSION}/app.slice/terminal.scope") / "fd/2").symlink_to(log)
    flags = (f"--path.procfs={machine.root}", f"--logs.journal-directory={machine.journal}")
    with exporter(tmp_path, f"--ollama.url={machine.fake.url}", *flags) as daemon:
        daemon.wait_for("exporter_source_up", 1, source="file")
        log = log.rename(tmp_path / "server.log.1")
        time.sleep(ROTATION_GRACE + 0.5)
        lines.append(log, lines.cut(4096, 9001))
        daemon.wait_for("prompt_truncations_total", 1)
        assert "source=file" not in daemon.log.read_text()


@pytest.mark.parametrize("volume", [None, "/", "/@data"])
def test_dockers_file_is_found_wherever_it_keeps_its_data(machine, tmp_path, volume):
    home = tmp_path / "data disk" / "containers" / FIRST
    home.mkdir(parents=True)
    record = {"log": lines.cut(4096, 9000) + "\n", "stream": "stderr"}
    (home / f"{FIRST}-json.log").write_text(json.dumps(record) + "\n")
    directory = machine.serve(f"/system.slice/docker-{FIRST}.scope", address="172.17.0.2")
    disk = rf"{tmp_path}/data\040disk"
    source = f"{(volume or disk).rstrip('/')}/containers/{FIRST}/hostname"
    (directory / "mountinfo").write_text(f"1 2 8:1 {source} /etc/hostname rw - ext4 /dev/sda1 rw\n")
    if volume:
        (machine.root / "self").mkdir(exist_ok=True)
        (machine.root / "self/mountinfo").write_text(f"1 2 8:1 {volume} {disk} rw - ext4 /dev/sda1 rw\n")
    snapshot = machine.examine()
    assert (log_of(snapshot).detail, cuts(snapshot)) == (f"{home}/{FIRST}-json.log", 1)


def test_the_published_port_tells_a_container_from_the_unit_and_from_another(machine):
    machine.serve(USUAL, 50, listens=False)
    machine.serve(f"/system.slice/docker-{FIRST}.scope", 60, listens=False, address="172.17.0.2")
    machine.serve(f"/system.slice/docker-{SECOND}.scope", 70, address="172.17.0.3")
    machine.cut(container(FIRST, "other"), 2)
    machine.cut(container(SECOND))
    machine.log(journal.KERNEL, lines.oom(51))
    snapshot = machine.examine()
    assert (log_of(snapshot).detail, cuts(snapshot)) == ("the journal of container llm", 1)
    assert not any(count for (ours, _), count in snapshot.kills.items() if ours)
    assert sum(snapshot.kills.values()) == 1


def test_two_servers_of_a_user_whose_sockets_are_closed_are_told_by_their_first_lines(machine):
    for pid, unit in ((50, "ollama.service"), (60, "ollama-b.service")):
        shutil.rmtree(machine.serve(f"/system.slice/{unit}", pid) / "fd")
    snapshot = machine.examine()
    assert (bool(log_of(snapshot).problem), cuts(snapshot)) == (True, 0)

    listening = lines.go(f"Listening on 127.0.0.1:{machine.fake.server_port} (version 0.32.5)")
    machine.log({"_SYSTEMD_UNIT": "ollama-b.service", "_PID": 60}, [listening, lines.cut(4096, 9000)])
    snapshot = machine.examine()
    assert (log_of(snapshot).detail, cuts(snapshot)) == ("the journal of ollama-b.service", 1)


def test_a_container_that_may_only_be_ours_is_not_read(machine):
    """The address may as well be a tunnel to another host."""
    machine.serve(f"/machine.slice/libpod-{FIRST}.scope", listens=False)
    machine.cut(container(FIRST))
    snapshot = machine.examine()
    assert (bool(log_of(snapshot).problem), cuts(snapshot)) == (True, 0)


def test_flags_win(machine, tmp_path):
    machine.serve("/system.slice/ollama-b.service")
    machine.cut({"_SYSTEMD_UNIT": "ollama-b.service"})
    lines.append(tmp_path / "named", lines.cut(4096, 9000), lines.cut(4096, 9001))
    assert cuts(machine.examine(log_files=(tmp_path / "named",))) == 2
    assert cuts(machine.examine(collectors=frozenset({"processes"}))) == 0
    assert "does not run as ollama.service" in log_of(machine.examine(unit_was_named=True)).problem


@pytest.mark.slow
def test_each_cut_counts_once_as_the_server_moves(machine, tmp_path):
    unit = {"_SYSTEMD_UNIT": "ollama.service"}
    moves = [
        (USUAL, unit, "ollama.service"),
        (f"/docker/{FIRST}", container(FIRST), "container llm"),
        (f"/docker/{SECOND}", container(SECOND), "container llm"),
        (USUAL, unit, "ollama.service"),
    ]
    flags = (f"--path.procfs={machine.root}", f"--logs.journal-directory={machine.journal}")
    with exporter(tmp_path, f"--ollama.url={machine.fake.url}", "--poll.interval=100ms", *flags) as daemon:
        for count, (cgroup, fields, name) in enumerate(moves, 1):
            time.sleep(3)  # A process's start is known to two seconds.
            machine.serve(cgroup, pid := SERVER * count)
            machine.cut(fields)
            daemon.wait_for("prompt_truncations_total", count)
            eventually(lambda name=name: name in daemon.log.read_text().rpartition("reading Ollama's log")[2])
            machine.end(pid)
        assert daemon.scrape().value("prompt_truncations_total") == len(moves)


def test_a_real_ollama_that_writes_to_a_file_needs_no_flag(tmp_path):
    with (
        real_ollama(tmp_path / "other") as other,
        real_ollama(tmp_path / "ours") as ollama,
        exporter(tmp_path, f"--ollama.url={ollama.url}") as daemon,
    ):
        for server, context in ((other, 64), (ollama, 32)):
            server.create(A, "qwen2.5-0.5b")
            server.generate(A, "x" * 100, num_ctx=context)
        scrape = daemon.wait_for("prompt_truncations_total", 1, model=A)
        assert scrape.value("prompt_truncations_total") == 1
        assert scrape.value("exporter_source_up", source="file") == 1
        assert f"log={ollama.log}" in daemon.log.read_text()
        report = json.loads(run("doctor", "--json", f"--ollama.url={ollama.url}").stdout)
        assert "OllamaPromptTruncated" in [finding["name"] for finding in report["findings"]]


@pytest.mark.parametrize(("until", "status"), [("-2h", 2), ("-30min", 0)])
def test_a_period_before_the_log_begins_gets_no_all_clear(machine, until, status):
    machine.serve("/system.slice/ollama-b.service")
    unit = {"_SYSTEMD_UNIT": "ollama-b.service", "_PID": SERVER}
    shutil.rmtree(machine.journal)
    machine.cut(unit, when=time.time() - 3600 * 1.5)
    flags = (f"--path.procfs={machine.root}", f"--logs.journal-directory={machine.journal}")
    period = ("--since=-3h" if status else "--since=-1h", f"--until={until}")
    result = run("doctor", f"--ollama.url={machine.fake.url}", "--no-collector.memory", *flags, *period)
    assert (result.returncode, "after --until" in result.stdout) == (status, bool(status)), result.stdout
