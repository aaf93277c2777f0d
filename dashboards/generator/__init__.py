"""The source of the dashboards' JSON. `python -m dashboards.generator` rewrites it."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, memory, traffic

DIRECTORY = Path(__file__).parents[1]


def _without_stray_defaults(board: dict[str, Any]) -> dict[str, Any]:
    """The SDK sets keys that Grafana's schema has dropped, and tucks links and annotations into a menu."""
    for variable in board["templating"]["list"]:
        del variable["auto"], variable["auto_count"], variable["auto_min"]
    for control in (*board["links"], *board["annotations"].get("list", ())):
        del control["placement"]
    for panel in board["panels"]:
        panel.get("options", {}).pop("footer", None)
    return board


def files() -> dict[Path, str]:
    generated = {}
    for module in (memory, traffic, fleet):
        board = _without_stray_defaults(json.loads(JSONEncoder().encode(module.build())))
        panels = [panel for top in board["panels"] for panel in (top, *top.get("panels", ()))]
        for number, panel in enumerate(panels, 1):
            panel["id"] = number
        generated[DIRECTORY / f"{board['uid']}.json"] = json.dumps(board, indent=2, sort_keys=True) + "\n"
    return generated
