"""Keeps libraries from loading modules that the exporter never uses. Each costs megabytes."""

import sys
from types import SimpleNamespace
from typing import Any

_STAND_INS: dict[str, Any] = {
    "httpx._main": None,  # httpx's command line, which imports click, pygments and rich
    "trio": None,  # httpcore imports it wherever it is installed, for clients that are not ours
    # Debian 12's APScheduler asks it for its own version and for plug-ins, and does without both.
    "pkg_resources": SimpleNamespace(
        get_distribution={}.__getitem__, DistributionNotFound=KeyError, iter_entry_points=lambda group: ()
    ),
}


def install() -> None:
    """For the command's own process, before any library is imported."""
    sys.modules.update(_STAND_INS)
