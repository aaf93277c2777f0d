"""Keeps libraries from loading what the exporter never uses. Each of these costs megabytes."""

import sys
from types import SimpleNamespace
from typing import Any

# httpx imports these wherever they happen to be installed.
_OPTIONAL = ("httpx._main", "trio", "h2", "socksio", "brotli", "brotlicffi", "zstandard", "chardet")

# Debian 12's APScheduler asks pkg_resources for its own version and for plug-ins, and does without both.
_EMPTY_PKG_RESOURCES = SimpleNamespace(
    get_distribution={}.__getitem__, DistributionNotFound=KeyError, iter_entry_points=lambda group: ()
)


def install() -> None:
    """For the command's own process, before any library is imported."""
    stand_ins: dict[str, Any] = dict.fromkeys(_OPTIONAL) | {"pkg_resources": _EMPTY_PKG_RESOURCES}
    sys.modules.update(stand_ins)
