"""One guest serves every test, and a Prometheus outside it evaluates the packaged rules unchanged."""

import pytest

from tests.packaging.package import NAME, build
from tests.support.programs import eventually
from tests.support.prometheus import prometheus as real_prometheus
from tests.system.guest import booted
from tests.system.service import QUICK_POLLS, RULES, SETTINGS, configure_ollama, install


@pytest.fixture(scope="session")
def machine():
    with booted() as guest:
        yield guest


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return build(tmp_path_factory.mktemp("package"))


@pytest.fixture
def guest(machine, package):
    """The package installed and reachable from outside, beside an Ollama with no limit and no swap."""
    if not machine.run(f"command -v {NAME}", check=False):
        install(machine, package)
        machine.run(f"sed -i 's/^ARGS=.*/ARGS=--web.listen-address=:11480/' {SETTINGS}")
        machine.run(f"echo {QUICK_POLLS} >>{SETTINGS}")
        machine.run(f"systemctl restart {NAME}")
    machine.run(f"systemctl start {NAME}")
    eventually(lambda: machine.scrape().value("up") == 1, timeout=60)
    yield machine
    # pytest shows this only for a failure.
    print(machine.run(f"journalctl -n 3000 | grep -E '{NAME}|oom-kill:|Killed' | tail -40", check=False))
    configure_ollama(machine)


@pytest.fixture
def prometheus(guest, tmp_path):
    rules = tmp_path / "ollama.rules.yml"
    rules.write_text(guest.run(f"cat {RULES}"))
    with real_prometheus(tmp_path, f"http://{guest.exporter_address}", rules=[rules]) as server:
        yield server
