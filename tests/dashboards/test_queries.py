"""Every query on a real Prometheus that scraped the exporters, and the tables that Grafana makes of them."""

import math
import re
import time
from dataclasses import dataclass

import pytest

from ollama_exporter.records.units import GIB, MIB
from tests.alerts.shipped import RULES
from tests.dashboards import servers
from tests.dashboards.boards import BOARDS, grafana_data, panel, queries
from tests.support.exporter import exporter
from tests.support.programs import eventually, free_port
from tests.support.prometheus import Prometheus, prometheus


@dataclass
class Fleet:
    prometheus: Prometheus
    began: float
    instances: dict

    def run(self, query, server=None, model=".+"):
        """Each series' labels and values, asked as Grafana asks, for one server or for all."""
        variables = {
            "job": ".+",
            "instance": self.instances[server] if server else ".+",
            "model": model,
            "__rate_interval": "4s",
            "__range": "1h",
            "__range_s": "3600",
        }
        expression = re.sub(r"\$([a-z_]+)", lambda name: variables[name[1]], query["expr"])
        if query.get("instant"):
            return [(s["metric"], [float(s["value"][1])]) for s in self.prometheus.query(expression)]
        found = self.prometheus.query_range(expression, self.began)
        return [(s["metric"], [float(value) for _, value in s["values"]]) for s in found]

    def latest(self, uid, title, server):
        """The last value of each of a panel's queries that has one, by its legend."""
        results = ((t.get("legendFormat"), self.run(t, server)) for t in panel(uid, title)["targets"])
        return {legend: found[0][1][-1] for legend, found in results if found}

    def table(self, uid, title, server=None):
        """A panel's columns, after Grafana's transformations."""
        shown = panel(uid, title)
        frames = []
        for target in shown["targets"]:
            found = self.run(target, server)
            labels = sorted({name for series, _ in found for name in series})
            value = f"Value #{target['refId']}" if len(shown["targets"]) > 1 else "Value"
            fields = [
                {"name": "Time", "type": "time", "values": [0] * len(found)},
                *({"name": n, "type": "string", "values": [s.get(n, "") for s, _ in found]} for n in labels),
                {"name": value, "type": "number", "values": [values[0] for _, values in found]},
            ]
            frames.append({"refId": target["refId"], "fields": fields if found else []})
        request = {"transformations": shown["transformations"], "frames": frames}
        [[columns]] = grafana_data(tables=[request])["tables"]
        named = {
            o["matcher"]["options"]
            for o in shown["fieldConfig"]["overrides"]
            if o["matcher"]["id"] == "byName"
        }
        assert named <= columns.keys()
        return columns


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fleet")
    nowhere = (f"--ollama.url=http://127.0.0.1:{free_port()}", "--no-collector.kernel", servers.FAST)
    with (
        servers.real(directory) as (real, use_real),
        servers.stand_in(directory) as (stand_in, use_stand_in),
        servers.busy(directory) as (busy, use_busy),
        exporter(directory, *nowhere) as no_ollama,
        exporter(directory, *nowhere) as doomed,
    ):
        urls = {"real": real.url, "stand-in": stand_in.url, "busy": busy.url}
        urls |= {"no Ollama": no_ollama.url, "gone": doomed.url}
        with prometheus(directory, *urls.values(), job="any-name", rules=[RULES]) as server:
            began = time.time()
            eventually(lambda: len(server.query("ollama_up")) == len(urls))
            doomed.process.kill()
            # Twice, because a series that is born with its first event has no rate until its second.
            for done in (1, 2):
                use_stand_in()
                use_busy()
                use_real()
                busy.wait_for("log_errors_total", done)
                real.wait_for("prompt_truncations_total", done)
                stand_in.wait_for("prompt_truncations_total", 3 * done)
                stand_in.wait_for("oom_kills_total", done)
                settled = f"min(ollama_exporter_last_poll_timestamp_seconds) > {time.time() + 1}"
                eventually(lambda settled=settled: server.query(settled))
            yield Fleet(server, began, {name: url.removeprefix("http://") for name, url in urls.items()})


EVERY_QUERY = {f"{uid}: {where}": query for uid, board in BOARDS.items() for where, query in queries(board)}


@pytest.mark.parametrize("query", EVERY_QUERY.values(), ids=EVERY_QUERY)
def test_every_query_has_data_and_the_labels_that_it_prints(fleet, query):
    found = fleet.run(query)
    printed = set(re.findall(r"{{(\w+)}}", query.get("legendFormat", "") + query.get("textFormat", "")))
    assert found
    for labels, values in found:
        assert all(map(math.isfinite, values))
        assert printed <= labels.keys()


def test_the_variables_find_every_server(fleet):
    variable = BOARDS["ollama-fleet"]["templating"]["list"][-1]["query"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable).groups()
    assert {labels[label] for labels, _ in fleet.run({"expr": selector})} == set(fleet.instances.values())


def test_the_model_selector_lists_each_model(fleet):
    variable = BOARDS["ollama-requests"]["templating"]["list"][-1]["query"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable).groups()
    listed = {labels[label] for labels, _ in fleet.run({"expr": selector})}
    assert listed >= {servers.REAL_MODEL, servers.STAND_IN_MODEL}


def test_choosing_a_model_hides_the_others_and_leaves_the_totals(fleet):
    shown = {
        labels["model"]
        for uid in ("ollama-memory", "ollama-requests")
        for where, query in queries(BOARDS[uid])
        if not where.startswith(("Firing alerts", "Errors"))
        for labels, _ in fleet.run(query, model=servers.STAND_IN_MODEL)
        if "model" in labels
    }
    assert {name.partition(",")[0] for name in shown} - {"unknown"} == {servers.STAND_IN_MODEL}
    for target in panel("ollama-memory", "GPU memory")["targets"]:
        [(_, chosen)], [(_, every)] = (fleet.run(target, "stand-in", m) for m in (servers.REAL_MODEL, ".+"))
        assert chosen[-1] == every[-1]


def test_firing_alerts_are_listed_with_the_critical_first(fleet):
    columns = fleet.table("ollama-fleet", "Firing alerts", "stand-in")
    assert list(columns) == ["Severity", "Alert", "Server", "Model", "Since"]
    assert (columns["Alert"][0], columns["Severity"][-1]) == ("OllamaOOMKilled", "warning")
    assert all(fleet.began - 5 < since / 1000 < time.time() for since in columns["Since"])


def test_the_needed_context_stands_beside_the_applied_one(fleet):
    columns = fleet.table("ollama-requests", "Context needed, applied and fitting", "stand-in")
    row = {title: values[columns["Model"].index(servers.STAND_IN_MODEL)] for title, values in columns.items()}
    assert row["Applied"] == 256
    assert row["Applied"] < row["Holds 99%"] < row["Largest that fits"]
    assert math.log2(row["Holds 99%"]).is_integer()


def test_the_figures_at_a_glance(fleet):
    def shown(server):
        titles = ("Prompts cut", "Chats cut", "OOM kills", "In swap")
        return [fleet.latest("ollama-memory", title, server).get(None) for title in titles]

    [chats] = fleet.prometheus.query("sum(ollama_chat_truncations_total) >= 2")
    assert shown("real") == [2, float(chats["value"][1]), None, 0]
    # No proxy and no process to look at: those are unknown, not zero.
    assert shown("stand-in") == [6, None, 2, None]


def test_the_models_table_has_a_row_for_each_model(fleet):
    columns = fleet.table("ollama-memory", "Loaded models")
    rows = {row[1]: dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)}
    assert list(columns)[:7] == [
        *("Server", "Model", "Applied", "Configured", "Configured by", "Trained", "Largest that fits"),
    ]
    assert len(columns["Model"]) == len(rows) == 3
    real = {"Applied": 512, "Configured": 256, "Configured by": "server", "Trained": 32768, "On GPU": None}
    stand_in = {"Applied": 256, "KV cache": 32 * MIB, "Each 1k of context": 128 * MIB, "On GPU": 1}
    assert real.items() <= rows[servers.REAL_MODEL].items()
    assert stand_in.items() <= rows[servers.STAND_IN_MODEL].items()


def test_the_stacks_add_up(fleet):
    host = fleet.latest("ollama-memory", "Host memory", "real")
    [resident] = fleet.prometheus.query("ollama_runner_resident_memory_bytes")
    runner = host["Weights"] + host["KV cache"] + host["Rest of the runners"]
    assert runner == pytest.approx(float(resident["value"][1]) + host["Of which in swap"], rel=0.05)
    assert runner + host["Other processes"] < host["Limit"]
    gpu = fleet.latest("ollama-memory", "GPU memory", "stand-in")
    assert (gpu["Weights"] + gpu["KV cache"] + gpu["The rest"], gpu["Total"]) == (GIB, 8 * GIB)


def test_the_projection_rises_with_context_against_a_level_limit(fleet):
    columns = fleet.table("ollama-memory", "Projected memory by context", "stand-in")
    assert columns.pop("Context") == [4096, 8192, 16384, 32768, 65536, 131072]
    assert columns.pop(f"{servers.STAND_IN_MODEL}, available") == [7 * GIB + 85 * MIB] * 6
    [needed] = columns.values()
    assert needed == sorted(needed)
    assert needed[-1] > 16 * GIB
    on_cpu = fleet.table("ollama-memory", "Projected memory by context", "real")
    assert on_cpu.keys() == {"Context", servers.REAL_MODEL, f"{servers.REAL_MODEL}, available"}


def test_the_fleet_is_worst_first(fleet):
    columns = fleet.table("ollama-fleet", "Servers")
    overrides = panel("ollama-fleet", "Servers")["fieldConfig"]["overrides"]
    [[mapping]] = [p["value"] for o in overrides for p in o["properties"] if p["id"] == "mappings"]
    states = [mapping["options"][str(rank)]["text"] for rank in columns["State"]]
    assert columns["Server"] == [
        fleet.instances[name] for name in ("gone", "no Ollama", "stand-in", "busy", "real")
    ]
    assert states == ["Exporter down", "Ollama down", "OOM killed", "Runner crashed", "Prompt cut"]
    assert columns["Job"] == ["any-name"] * 5
    assert columns["Version"][2:] == ["0.32.5", "0.33.0", "0.24.0"]


def test_a_request_that_both_the_log_and_the_proxy_saw_counts_once(fleet):
    [target] = panel("ollama-requests", "Requests")["targets"]
    logged = (
        '60 * sum(rate(ollama_api_requests_total{instance="$instance", code="404"}[$__rate_interval])) > 0'
    )
    [(_, once)] = fleet.run({"expr": logged}, "real")
    assert [values for labels, values in fleet.run(target, "real") if labels["code"] == "404"] == [once]


def test_the_alerts_see_the_same_trouble(fleet):
    def active(server):
        alerts = [a["labels"] for a in fleet.prometheus.alerts()]
        return {
            a["alertname"].removeprefix("Ollama") for a in alerts if a["instance"] == fleet.instances[server]
        }

    assert active("real") >= {"PromptTruncated", "ContextNearlyFull", "ContextOverridden"}
    assert active("stand-in") >= {"OOMKilled", "LoadFailing", "PromptTruncated", "ContextNearlyFull"}
    assert not active("stand-in") & {"GPUSpill", "GPULost", "KVCacheLargerThanExpected", "ExporterBlind"}
    assert active("busy") >= {"RunnerCrashed", "ReplyTruncated", "LogErrors"}
    losses = fleet.prometheus.query(f'ALERTS{{input!="", instance="{fleet.instances["busy"]}"}}')
    assert {tuple(map(s["metric"].get, ("input", "evidence", "limit"))) for s in losses} == {
        ("prompt", None, None),
        ("chat_history", "inferred", None),
        ("embedding", None, "batch"),
        ("embedding", None, "context"),
    }
    assert "Down" in active("no Ollama")
    assert "ExporterDown" in active("gone")
