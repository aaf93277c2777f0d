"""The JSON against Grafana's own types and units."""

import copy

import pytest

from tests.dashboards.boards import BOARDS, field_configs, grafana_data, panels, schema_errors


def first(board, kind):
    return next(panel for panel in panels(board) if panel["type"] == kind)


MISTAKES = {
    "unknown-key": lambda board: board.update(refreshRate="1m"),
    "variable-refresh": lambda board: board["templating"]["list"][1].update(refresh=7),
    "grid": lambda board: first(board, "stat")["gridPos"].pop("w"),
    "option": lambda board: first(board, "stat")["options"].update(colorMode="colour"),
    "custom-field": lambda board: first(board, "trend")["fieldConfig"]["defaults"]["custom"].update(fill=1),
    "override": lambda board: first(board, "timeseries")["fieldConfig"]["overrides"][0]["properties"].append(
        {"id": "custom.lineStyle", "value": {"fill": "dashed"}}
    ),
    "table-cell": lambda board: first(board, "table")["fieldConfig"]["defaults"]["custom"].update(
        cellOptions={"type": "colour-text"}
    ),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    broken = {name: copy.deepcopy(BOARDS["ollama-memory"]) for name in MISTAKES}
    for name, plant in MISTAKES.items():
        plant(broken[name])
    return schema_errors(BOARDS | broken, tmp_path_factory.mktemp("schema"))


@pytest.mark.parametrize("uid", BOARDS)
def test_dashboard_fits_grafanas_schema(errors, uid):
    assert errors[uid] == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_schema_check_catches_a_planted_mistake(errors, mistake):
    assert errors[mistake]


def test_grafana_knows_every_unit():
    configs = [c for board in BOARDS.values() for panel in panels(board) for c in field_configs(panel)]
    units = sorted({config["unit"] for config in configs if "unit" in config} | {"byte"})
    shown = dict(zip(units, grafana_data(units=units)["units"], strict=True))
    assert [unit for unit in units if shown[unit] is None] == ["byte"]
    assert shown["bytes"] == "2 KiB"
    assert shown["suffix:tokens/s"] == "2048 tokens/s"
