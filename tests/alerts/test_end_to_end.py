"""Real Ollama, the exporter, Prometheus and Alertmanager, with the rules and the route as they ship."""

import time

import httpx

from tests.alerts import recordings
from tests.alerts.shipped import EXAMPLES, PACKAGED_RULES, RULES, alertmanager
from tests.support.exporter import exporter
from tests.support.ollama import real_ollama
from tests.support.programs import eventually, free_port, require, running
from tests.support.prometheus import prometheus

MODEL = "team/summariser:8b"


def truncation_alerts(manager):
    alerts = [alert for body in manager.notifications for alert in body["alerts"]]
    return [alert for alert in alerts if alert["labels"]["alertname"] == "OllamaPromptTruncated"]


def test_an_overlong_prompt_arrives_at_a_webhook(tmp_path):
    with real_ollama(tmp_path / "ollama", OLLAMA_CONTEXT_LENGTH="256") as ollama:
        ollama.create(MODEL, "qwen2.5-0.5b")
        flags = (f"--ollama.url={ollama.url}", f"--logs.file={ollama.log}", "--no-collector.kernel")
        with (
            exporter(tmp_path, *flags) as daemon,
            alertmanager(tmp_path) as manager,
            prometheus(
                tmp_path, daemon.url, job="any-name", rules=[RULES], alertmanager=manager.url
            ) as server,
        ):
            ollama.generate(MODEL, "a prompt that fits")
            eventually(lambda: server.query("ollama_model_context_tokens == 256"))
            assert not truncation_alerts(manager)

            sent = time.time()
            ollama.generate(MODEL, "x" * 700)
            alert, *_ = eventually(lambda: truncation_alerts(manager), timeout=60)
            scrape = daemon.scrape()
            groups = server.client.get("/api/v1/rules").json()["data"]["groups"]

    assert alert["status"] == "firing"
    assert alert["labels"] == {
        "alertname": "OllamaPromptTruncated",
        "severity": "warning",
        "input": "prompt",
        "model": MODEL,
        "job": "any-name",
        "instance": daemon.url.removeprefix("http://"),
    }
    tokens = scrape.value("prompt_truncation_last_prompt_tokens")
    description = alert["annotations"]["description"]
    assert 700 <= tokens <= 705
    assert description.startswith(f"A prompt to {MODEL} on ")
    assert f"had {tokens:.0f} tokens, when the context was 256. A context of " in description
    assert scrape.value("prompt_truncation_last_timestamp_seconds") >= sent - 1
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def test_a_start_fires_what_the_exporter_just_missed_and_nothing_old(tmp_path):
    def started_after(seconds):
        when, log, kernel = time.time() - seconds, tmp_path / f"{seconds}.log", tmp_path / str(seconds)
        log.write_text(recordings.dated("".join(recordings.loads("requests")[:2]), when))
        recordings.add_kill(kernel, when)
        nowhere = f"--ollama.url=http://127.0.0.1:{free_port()}"
        return exporter(tmp_path, nowhere, f"--logs.file={log}", f"--logs.journal-directory={kernel}")

    with (
        started_after(300) as recent,
        started_after(3 * 3600) as old,
        prometheus(tmp_path, recent.url, old.url, rules=[RULES]) as server,
    ):
        for event in ("oom_kill", "prompt_truncation"):
            eventually(lambda event=event: len(server.query(f"ollama_{event}_last_timestamp_seconds")) == 2)
        evaluated = f'count(timestamp(ALERTS{{alertstate="firing"}}) > {time.time() + 1}) >= 3'
        eventually(lambda: server.query(evaluated))
        firing = [alert["labels"] for alert in server.alerts() if alert["state"] == "firing"]

    assert sorted((labels["alertname"], f"http://{labels['instance']}") for labels in firing) == [
        ("OllamaOOMKilled", recent.url),
        ("OllamaPromptRejected", recent.url),
        ("OllamaPromptTruncated", recent.url),
    ]


def test_with_the_examples_a_page_names_the_host_and_links_to_its_runbook(tmp_path):
    recordings.add_kill(tmp_path / "kernel", time.time() - 60)
    log = tmp_path / "ollama.log"
    log.write_text(recordings.dated("".join(recordings.loads("requests")[:2]), time.time() - 60))
    flags = (f"--logs.file={log}", f"--logs.journal-directory={tmp_path / 'kernel'}")
    with (
        exporter(tmp_path, f"--ollama.url=http://127.0.0.1:{free_port()}", *flags) as daemon,
        alertmanager(tmp_path) as manager,
    ):
        config = (EXAMPLES / "prometheus.yml").read_text()
        for shipped, here in (
            ("127.0.0.1:11480", daemon.url.removeprefix("http://")),
            ("127.0.0.1:9093", manager.url.removeprefix("http://")),
            (PACKAGED_RULES, str(RULES)),
            ("15s", "1s"),
        ):
            config = config.replace(shipped, here)
        (tmp_path / "prometheus.yml").write_text(config)
        command = [
            require("prometheus", "apt-get install prometheus"),
            f"--config.file={tmp_path / 'prometheus.yml'}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address=127.0.0.1:{free_port()}",
        ]
        with running(command, tmp_path / "prometheus.log"):
            page, *_ = eventually(
                lambda: [body for body in manager.notifications if body["receiver"] == "page"], timeout=90
            )
        annotations = page["alerts"][0]["annotations"]
        assert annotations["description"].startswith("Ollama on gpu1 was killed")
        assert annotations["runbook_url"] == "http://gpu1:11480/runbooks#ollamaoomkilled"
        reply = httpx.get(
            annotations["runbook_url"].replace("http://gpu1:11480", daemon.url), trust_env=False
        )

    assert reply.headers["content-type"].startswith("text/html")
    assert '<h2 id="ollamaoomkilled">' in reply.text
