"""The committed dashboards, and Grafana's own libraries to check them with."""

import json
import subprocess
from pathlib import Path

from tests.support.programs import ROOT, require

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "dashboards").glob("*.json"))}
GRAFANA = Path(__file__).parent / "grafana"
INSTALL = "npm install --prefix tests/dashboards/grafana"


def panels(board):
    everything = [panel for top in board["panels"] for panel in (top, *top.get("panels", ()))]
    return [panel for panel in everything if panel["type"] != "row"]


def panel(uid, title):
    [found] = [each for each in panels(BOARDS[uid]) if each["title"] == title]
    return found


def queries(board):
    """(where, query) for the panels and the annotations."""
    targets = [(f"{each['title']} {t['refId']}", t) for each in panels(board) for t in each["targets"]]
    return targets + [(f"annotation {a['name']}", a) for a in board["annotations"].get("list", ())]


def field_configs(panel):
    """The defaults, then each override in the same shape."""
    yield panel["fieldConfig"]["defaults"]
    for override in panel["fieldConfig"]["overrides"]:
        config = {}
        for setting in override["properties"]:
            custom, _, name = setting["id"].rpartition(".")
            (config.setdefault(custom, {}) if custom else config)[name] = setting["value"]
        yield config


def _compiler():
    require("node", "apt-get install nodejs npm")
    return require(GRAFANA / "node_modules" / ".bin" / "tsc", INSTALL)


def schema_errors(boards, directory):
    """What TypeScript finds wrong with each of the named boards, given Grafana's types."""
    for name, board in boards.items():
        typed = [("Dashboard", board)]
        for each in panels(board):
            typed.append((f"Options['{each['type']}']", each["options"]))
            typed += [(f"Fields['{each['type']}']", config) for config in field_configs(each)]
        lines = [f"import type {{ Dashboard, Fields, Options }} from {json.dumps(str(GRAFANA / 'types'))};"]
        lines += [f"({json.dumps(value)}) satisfies {kind};" for kind, value in typed]
        (directory / f"{name}.ts").write_text("\n".join(lines))
    command = [_compiler(), "--noEmit", "--strict", "--skipLibCheck", "--lib", "es2022"]
    result = subprocess.run(
        command + [f"{name}.ts" for name in boards], cwd=directory, capture_output=True, text=True
    )
    errors = {name: [] for name in boards}
    assert not result.stderr
    for line in result.stdout.splitlines():
        if not line.startswith(" "):
            name = line.partition(".ts(")[0]
            assert name in errors, result.stdout
            errors[name].append(line)
    return errors


def grafana_data(**request):
    """See grafana/data.cjs."""
    _compiler()
    command = ["node", GRAFANA / "data.cjs"]
    result = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
