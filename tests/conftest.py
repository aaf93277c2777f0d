import os

import psutil
import pytest
from hypothesis import settings

from tests.support.ollama import real_ollama

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# A test is slow if it has the marker, if its ID starts with one of these, or if it starts a real server.
SLOW = (
    "tests/alerts/test_end_to_end.py",
    "tests/alerts/test_routing.py",
    "tests/alerts/test_rules.py::test_promtool_cases",
    "tests/commands/test_doctor.py::test_every_capture",
    "tests/daemon/test_endurance.py",
    "tests/daemon/test_failures.py",
    "tests/daemon/test_journal.py",
    "tests/daemon/test_llama_server.py",
    "tests/dashboards/test_queries.py",
    "tests/dashboards/test_schema.py",
    "tests/packaging/test_deb.py",
    "tests/test_install.py",
    "tests/web/test_config.py::test_a_real_prometheus",
    "tests/web/test_config_upstream.py",
    "tests/web/test_server_load.py",
)
# The fixtures that a test asks for, and the helpers that it calls, to get a real server or a browser.
REAL_FIXTURES = {"ollama", "server", "crowded", "browser"}
REAL_HELPERS = {"real_ollama", "prometheus"}


def pytest_itemcollected(item):
    if (
        item.nodeid.startswith(SLOW)
        or REAL_FIXTURES.intersection(item.fixturenames)
        or REAL_HELPERS.intersection(item.function.__code__.co_names)
    ):
        item.add_marker("slow")


def pytest_addoption(parser):
    parser.addoption("--update", action="store_true", help="rewrite the golden files")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program, so a skip there means that a test is not being run."""
    report = yield
    if report.skipped and os.environ.get("FAIL_ON_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def real_procfs():
    """A source that reads a made-up /proc points all of psutil at it."""
    yield
    psutil.PROCFS_PATH = "/proc"
    psutil.boot_time()  # Debian's psutil keeps the last that it read.


@pytest.fixture
def ollama(tmp_path):
    with real_ollama(tmp_path / "ollama") as server:
        yield server
