"""The example route on a real Alertmanager."""

import re
from datetime import UTC, datetime

import httpx
import pytest
import yaml

from tests.alerts.shipped import ALERTS, EXAMPLES, NAMES, alertmanager
from tests.support.programs import eventually

SEVERITY = {rule["alert"]: rule["labels"]["severity"] for rule in ALERTS}

CRITICAL = sorted(name.removeprefix("Ollama") for name in NAMES if SEVERITY[name] == "critical")
EVENTS = sorted({rule["alert"].removeprefix("Ollama") for rule in ALERTS if "offset30m" in rule["expr"]})
OUTAGES = [
    "Down",
    "ExporterDown",
    "RunnerThrashing",
    "RequestsFailing",
    "QueueFull",
    "RunnerStuck",
    "GPULost",
    "ExporterBlind",
]

# Each incident is on a server of its own: what fires there, then its pages, then what its one ticket holds.
INCIDENTS = {
    "kill": ("MemoryLow RunnerSwapping OOMKilled LoadFailing,reason=killed RunnerDead", "OOMKilled", ""),
    "kill-and-a-damaged-model": ("OOMKilled LoadFailing,reason=other", "OOMKilled", "LoadFailing"),
    "thrashing": (
        "MemoryExhaustionPredicted MemoryLow RunnerSwapping RunnerThrashing QueueFull",
        "RunnerThrashing",
        "",
    ),
    "leak": ("PromptCacheCanExceedMemory MemoryExhaustionPredicted MemoryLow", "", "MemoryLow"),
    "host-down": ("ExporterDown MemoryLow PromptTruncated", "ExporterDown", ""),
    "server-down": ("Down RunnerOrphaned ExporterBlind RequestsFailing", "Down", ""),
    "crash": ("RunnerCrashed RunnerDead", "", "RunnerCrashed"),
    "gpu": ("GPULost GPUSpill", "", "GPULost"),
    "stuck": ("RunnerStuck QueueFull", "", "RunnerStuck"),
    "two-clients": (
        "ContextOverridden ModelReloading ContextNearlyFull PromptTruncated",
        "",
        "ModelReloading PromptTruncated",
    ),
    "two-models": ("PromptTruncated ContextNearlyFull,model=other", "", "ContextNearlyFull PromptTruncated"),
    "unrelated": ("OOMKilled PromptTruncated", "OOMKilled", "PromptTruncated"),
}


def post(manager, server, *words, ended=False):
    alerts = []
    for word in words:
        name, *more = f"Ollama{word}".split(",")
        labels = {"alertname": name, "severity": SEVERITY[name], "job": "ollama", "instance": server}
        labels |= {"model": "x:latest"} | dict(pair.split("=") for pair in more)
        alerts.append({"labels": labels} | ({"endsAt": datetime.now(UTC).isoformat()} if ended else {}))
    httpx.post(f"{manager.url}/api/v2/alerts", json=alerts, trust_env=False).raise_for_status()


def sent(manager, server, receiver, status="firing"):
    """For each notification, the names of its alerts in that state."""
    names = (
        sorted(
            a["labels"]["alertname"].removeprefix("Ollama") for a in body["alerts"] if a["status"] == status
        )
        for body in manager.notifications
        if (body["groupLabels"]["instance"], body["receiver"]) == (server, receiver)
    )
    return sorted(" ".join(each) for each in names if each)


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    """Whatever arrives here would have arrived within 30 seconds."""
    with alertmanager(tmp_path_factory.mktemp("routing"), patience=30) as running:
        yield running


@pytest.fixture(scope="module")
def incidents(manager):
    for server, (firing, _, _) in INCIDENTS.items():
        post(manager, server, *firing.split())
    for outage in OUTAGES:
        post(manager, outage, *EVENTS, outage)
    # What is sent later shows that every group has had its turn.
    for server in ("later", "last"):
        post(manager, server, "Down")
        eventually(lambda server=server: sent(manager, server, "page"))
    return manager


@pytest.mark.parametrize("incident", INCIDENTS)
def test_an_incident_sends_its_cause_and_not_what_follows(incidents, incident):
    _, pages, ticket = INCIDENTS[incident]
    assert sent(incidents, incident, "page") == pages.split()
    assert sent(incidents, incident, "ticket") == ([ticket] if ticket else [])


@pytest.mark.parametrize("outage", OUTAGES)
def test_no_event_hides_a_lasting_outage(incidents, outage):
    assert {"OOMKilled", "RunnerCrashed", "PromptTruncated"} <= set(EVENTS)
    receiver = "page" if outage in CRITICAL else "ticket"
    assert outage in " ".join(sent(incidents, outage, receiver)).split()


@pytest.mark.parametrize("earlier", ["RunnerThrashing", "Down", "OOMKilled,model=other"])
def test_a_kill_pages_promptly_after_another_page(manager, earlier):
    server = f"after {earlier}"
    post(manager, server, earlier)
    eventually(lambda: sent(manager, server, "page"))
    post(manager, server, "OOMKilled")
    eventually(lambda: len(sent(manager, server, "page")) == 2)
    assert "OOMKilled" in " ".join(sent(manager, server, "page"))


@pytest.mark.parametrize("page", CRITICAL)
def test_a_page_gets_its_resolved_whatever_fires_after_it(manager, page):
    server = f"resolved {page}"
    post(manager, server, page)
    eventually(lambda: sent(manager, server, "page"))
    post(manager, server, *{name.removeprefix("Ollama") for name in NAMES} - {page})
    post(manager, server, page, ended=True)
    assert eventually(lambda: sent(manager, server, "page", "resolved")) == [page]


def test_inhibition_names_only_real_alerts():
    rules = yaml.safe_load((EXAMPLES / "alertmanager.yml").read_text())["inhibit_rules"]
    matchers = [m for rule in rules for m in rule["source_matchers"] + rule["target_matchers"]]
    for matcher in (m for m in matchers if m.startswith("alertname")):
        pattern = matcher.split('"')[1]
        matched = [name for name in NAMES if re.fullmatch(pattern, name)]
        assert len(matched) > pattern.count("|"), matcher
