"""Building the .deb, as `make deb` does."""

import os
import subprocess

import pytest

from tests.support.programs import ROOT

NAME = "prometheus-ollama-exporter"


def build(directory, version=""):
    command = [ROOT / "packaging/build-deb", directory]
    done = subprocess.run(command, env=os.environ | {"DEB_VERSION": version}, capture_output=True, text=True)
    if done.returncode == 2:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0, done.stderr
    [package] = directory.glob("*.deb")
    return package
