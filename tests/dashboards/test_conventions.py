"""The rules of grafana/dashboard-linter, and that the committed files agree with each other."""

import itertools
import re

import pytest
import yaml

from dashboards import generator
from tests.dashboards.boards import BOARDS, panel, panels, queries

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
SELECTOR = re.compile(r"(\w+\()?\b(ollama_\w+|up|ALERTS\w*)\b(\{[^}]*\})?(\[[^\]]*\])?")

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


# The SDK prefers a newer format, which Grafana 10 and 11 cannot import.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_committed_json_is_current():
    committed = {path: path.read_text() for path in generator.DIRECTORY.glob("*.json")}
    assert committed == generator.files(), "run: python -m dashboards.generator"


@each_board
def test_variables(board):
    datasource, *labels = board["templating"]["list"]
    assert not board["editable"]
    assert [datasource[key] for key in ("name", "label", "query")] == [
        "datasource",
        "Data source",
        "prometheus",
    ]
    names = ["job", "instance"] if board["uid"] == "ollama-fleet" else ["job", "instance", "model"]
    assert [(each["name"], each["label"]) for each in labels] == [(name, name.title()) for name in names]
    for variable in labels:
        wanted = {"datasource": DATASOURCE, "multi": True, "includeAll": True, "allValue": ".+", "refresh": 2}
        assert wanted.items() <= variable.items()


@each_board
def test_every_panel_is_complete(board):
    for each in panels(board):
        assert each["title"] and each["description"] and each["targets"], each
        assert each["fieldConfig"]["defaults"]["unit"], each["title"]
        assert each["datasource"] == DATASOURCE


@each_board
def test_panels_have_their_own_id_and_place(board):
    assert len({each["id"] for each in panels(board)}) == len(panels(board))
    cells = [
        cell
        for grid in (each["gridPos"] for each in panels(board))
        for cell in itertools.product(
            range(grid["x"], grid["x"] + grid["w"]), range(grid["y"], grid["y"] + grid["h"])
        )
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23


@each_board
def test_every_selector_follows_the_variables(board):
    for where, query in queries(board):
        assert query["datasource"] == DATASOURCE
        selectors = SELECTOR.findall(query["expr"])
        assert selectors, where
        defined = {
            "__range",
            "__range_s",
            "__rate_interval",
            *(v["name"] for v in board["templating"]["list"]),
        }
        assert set(re.findall(r"\$([a-z_]+)", query["expr"])) <= defined, where
        assert all(
            labels.startswith('{job=~"$job", instance=~"$instance"') for _, _, labels, _ in selectors
        ), where


@each_board
def test_counters_are_only_rated(board):
    for where, query in queries(board):
        # The one exception to the linter's rules: a single figure counts over the whole time range.
        wanted = "[$__range]" if query.get("instant") else "[$__rate_interval]"
        for function, name, _, window in SELECTOR.findall(query["expr"]):
            if name.endswith(("_total", "_bucket", "_count", "_sum")):
                assert function in ("rate(", "increase(") and window == wanted, f"{where}: {name}"


def test_the_fleet_links_to_the_main_dashboard():
    settings = [
        s for o in panel("ollama-fleet", "Servers")["fieldConfig"]["overrides"] for s in o["properties"]
    ]
    [[link]] = [setting["value"] for setting in settings if setting["id"] == "links"]
    linked = BOARDS[re.match(r"/d/([\w-]+)\?", link["url"])[1]]
    assert linked["title"] == "Ollama / Memory vs context"
    assert set(re.findall(r"var-(\w+)=", link["url"])) == {"job", "instance"}


def test_the_provisioned_data_source_knows_the_example_scrape_interval():
    provisioning = generator.DIRECTORY / "provisioning"
    [source] = yaml.safe_load((provisioning / "datasources.yml").read_text())["datasources"]
    example = yaml.safe_load((generator.DIRECTORY.parent / "alerts/examples/prometheus.yml").read_text())
    assert source["jsonData"]["timeInterval"] == example["global"]["scrape_interval"]
