"""The example route on a real Alertmanager."""

import re

import httpx
import pytest
import yaml

from tests.alerts.shipped import ALERTS, EXAMPLES, NAMES, alertmanager
from tests.support.programs import eventually

SEVERITY = {rule["alert"]: rule["labels"]["severity"] for rule in ALERTS}

# Each incident is on a server of its own: what fires there, and what each receiver should be sent.
INCIDENTS = {
    "kill": (
        "MemoryLow RunnerSwapping RunnerThrashing OOMKilled LoadFailing RunnerDead Down",
        {"page": "OOMKilled"},
    ),
    "thrashing": (
        "MemoryExhaustionPredicted MemoryLow RunnerSwapping RunnerThrashing QueueFull",
        {"page": "RunnerThrashing"},
    ),
    "leak": ("PromptCacheCanExceedMemory MemoryExhaustionPredicted MemoryLow", {"ticket": "MemoryLow"}),
    "host-down": ("ExporterDown Down MemoryLow PromptTruncated", {"page": "ExporterDown"}),
    "host-down-after-kill": ("OOMKilled ExporterDown", {"page": "OOMKilled"}),
    "server-down": ("Down RunnerOrphaned ExporterBlind", {"page": "Down"}),
    "gpu": ("GPULost GPUSpill", {"ticket": "GPULost"}),
    "stuck": ("RunnerStuck QueueFull", {"ticket": "RunnerStuck"}),
    "two-clients": (
        "ContextOverridden ModelReloading ContextNearlyFull PromptTruncated",
        {"ticket": "ModelReloading PromptTruncated"},
    ),
    "two-models": (
        "PromptTruncated ContextNearlyFull@other",
        {"ticket": "ContextNearlyFull PromptTruncated"},
    ),
    "unrelated": ("OOMKilled PromptTruncated", {"page": "OOMKilled", "ticket": "PromptTruncated"}),
}


def alert(word, instance):
    name, _, model = f"Ollama{word}".partition("@")
    labels = {"job": "ollama", "instance": instance, "model": model or "x:latest"}
    return {"labels": {"alertname": name, "severity": SEVERITY[name], **labels}}


@pytest.fixture(scope="module")
def notifications(tmp_path_factory):
    alerts = [alert(word, server) for server, (firing, _) in INCIDENTS.items() for word in firing.split()]
    with alertmanager(tmp_path_factory.mktemp("routing")) as manager:
        httpx.post(f"{manager.url}/api/v2/alerts", json=alerts, trust_env=False).raise_for_status()
        eventually(lambda: len(manager.notifications) >= sum(len(sent) for _, sent in INCIDENTS.values()))
        # One that is sent later still shows that every group has had its turn.
        httpx.post(f"{manager.url}/api/v2/alerts", json=[alert("Down", "last")], trust_env=False)
        eventually(lambda: manager.notifications[-1]["groupLabels"]["instance"] == "last")
        return manager.notifications


@pytest.mark.parametrize("incident", INCIDENTS)
def test_one_incident_is_one_notification(notifications, incident):
    sent = [
        (body["receiver"], " ".join(sorted(a["labels"]["alertname"][6:] for a in body["alerts"])))
        for body in notifications
        if body["groupLabels"]["instance"] == incident
    ]
    assert sorted(sent) == sorted(INCIDENTS[incident][1].items())


def test_inhibition_names_only_real_alerts():
    rules = yaml.safe_load((EXAMPLES / "alertmanager.yml").read_text())["inhibit_rules"]
    for matcher in (m for rule in rules for m in rule["source_matchers"] + rule["target_matchers"]):
        pattern = matcher.split('"')[1]
        matched = [name for name in NAMES if re.fullmatch(pattern, name)]
        assert len(matched) > pattern.count("|"), matcher
