import re
import subprocess
import tomllib

import pytest

from ollama_exporter import __version__
from tests.packaging.package import NAME, build
from tests.support.exporter import run
from tests.support.programs import ROOT, require


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build(tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="module")
def root(package):
    subprocess.run(["dpkg-deb", "--extract", package, package.parent / "root"], check=True)
    return package.parent / "root"


def test_it_depends_on_the_libraries_that_pip_would_install(package):
    assert package.name == f"{NAME}_{__version__}_all.deb"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    debian_names = {"markdown-it-py": "markdown-it", "pyyaml": "yaml", "systemd-python": "systemd"}
    expected = set()
    for requirement in project["dependencies"] + project["optional-dependencies"]["journal"]:
        name, version = re.match(r"([\w-]+)>=([\d.]+)", requirement.lower()).groups()
        if name != "nvidia-ml-py":
            expected.add(f"python3-{debian_names.get(name, name)} (>= {version})")
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True).strip()
    assert {entry for entry in depends.split(", ") if entry.startswith("python3-")} == expected


@pytest.mark.parametrize(
    ("source", "patterns", "installed"),
    [
        ("exporter", ["**/*.py", "**/*.html", "**/*.css", "**/*.md"], "usr/lib/python3/dist-packages"),
        ("alerts", ["*.yml"], f"usr/share/{NAME}/alerts"),
        ("dashboards", ["*.json"], f"usr/share/{NAME}/dashboards"),
        ("alerts/examples", ["*"], f"usr/share/doc/{NAME}/examples"),
        ("docs", ["*.md"], f"usr/share/doc/{NAME}/docs"),
    ],
)
def test_it_holds_every_file_of(root, source, patterns, installed):
    def files(directory):
        return {path.relative_to(directory) for pattern in patterns for path in directory.glob(pattern)}

    assert files(ROOT / source)
    assert files(ROOT / source) <= files(root / installed)


def test_it_is_tied_to_no_python_version(root):
    assert (root / "usr/bin" / NAME).read_text().startswith("#!/usr/bin/python3\n")
    assert [path.name for path in (root / "usr/lib").glob("python*")] == ["python3"]


def test_an_instance_needs_settings_of_its_own(root):
    main, template = (
        set((root / "lib/systemd/system" / unit).read_text().splitlines())
        for unit in (f"{NAME}.service", f"{NAME}@.service")
    )
    assert template - main == {
        "Description=Prometheus exporter for Ollama (%i)",
        f"EnvironmentFile=/etc/default/{NAME}@%i",
    }


def test_the_manual_page_has_the_flags_of_serve():
    def flags(text):
        return set(re.findall(r"--(?!no-collector|collector)\w+\.[\w.-]*\w", text))

    manual = (ROOT / "packaging" / f"{NAME}.1").read_text().replace("\\-", "-")
    assert flags(manual) == flags(run("serve", "--help", env={"COLUMNS": "500"}).stdout)


def test_missing_build_tools_are_named(tmp_path):
    require("dpkg-query", "build on Debian or Ubuntu")
    (tmp_path / "status").touch()
    done = subprocess.run(
        [ROOT / "packaging/build-deb", tmp_path],
        env={"DPKG_ADMINDIR": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "apt install debhelper dh-python" in done.stderr
