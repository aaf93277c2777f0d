"""The status page in headless Chromium."""

import os

import pytest
from ollama import Client
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import eventually, free_port, require

HOSTILE = '<img src=x onerror="document.title=1">' + "w" * 90 + ":latest"
ISOLATED = ("--no-collector.processes", "--no-collector.kernel", "--no-collector.journal")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium", "apt install chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    for flag in (*flags.split(), f"user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(require("chromedriver", "apt install chromium-driver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    log = directory / "server.log"
    lines.append(
        log, lines.start(), lines.load("llama3.1:8b", 4096), lines.load(HOSTILE, 300), lines.cut(4096, 9928)
    )
    with fake_ollama() as fake:
        fake.load("llama3.1:8b", 4096)
        fake.load(HOSTILE, 300)
        with exporter(directory, "--ollama.url", fake.url, "--logs.file", log, *ISOLATED) as daemon:
            daemon.wait_for("prompt_truncation_last_prompt_tokens", 9928, model="llama3.1:8b")
            yield daemon, log


def text_of(browser, selector):
    return " ".join(element.text for element in browser.find_elements(By.CSS_SELECTOR, selector))


def test_it_shows_models_findings_events_and_sources(browser, served):
    browser.get(served[0].url)
    assert "9,928 tokens at context 4,096. 16,384 would hold it" in text_of(browser, "#findings")
    assert "PARAMETER num_ctx 16384" in text_of(browser, "#prescription pre")
    assert "cache 512 MiB" in text_of(browser, ".model")
    assert "9,928 tokens cut to 2,050" in text_of(browser, "#events")
    assert "file: ok" in text_of(browser, "#sources")

    card = browser.find_elements(By.CSS_SELECTOR, ".model")[-1]
    bar, applied = (
        card.find_element(By.CSS_SELECTOR, part).rect["width"] for part in (".bar", ".bar .applied")
    )
    assert applied / bar == pytest.approx(4096 / 131072, abs=0.003)
    assert card.find_element(By.TAG_NAME, "polyline").rect["height"] > 20
    assert "limit" in card.text


def test_names_stay_text_and_nothing_is_fetched(browser, served):
    browser.get(served[0].url)
    assert HOSTILE in text_of(browser, ".model h3")
    assert not browser.find_elements(By.CSS_SELECTOR, "img, script")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_it_fits_a_phone_in_light_and_dark(browser, served):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    backgrounds = set()
    for scheme in ("light", "dark"):
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.get(served[0].url)
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
        backgrounds.add(browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_it_refreshes_itself(browser, served):
    daemon, log = served
    browser.get(daemon.url)
    lines.append(log, lines.cut(4096, 7777))
    eventually(lambda: "7,777" in text_of(browser, "#events"), timeout=30)


def test_with_no_ollama_it_says_what_it_tried_and_what_to_do(browser, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with exporter(tmp_path, "--ollama.url", url, *ISOLATED) as daemon:
        browser.get(daemon.url)
    assert text_of(browser, ".verdict") == "Not answering"
    assert f"Cannot reach Ollama at {url}" in text_of(browser, "#findings")
    assert "--ollama.url" in text_of(browser, "#findings")


def test_with_the_proxy_it_names_the_client_and_shows_tokens(browser, ollama, tmp_path):
    ollama.create("gemma", "gemma3-1b")
    address = f"127.0.0.1:{free_port()}"
    flags = ("--ollama.url", ollama.url, "--logs.file", ollama.log, "--proxy.listen-address", address)
    with exporter(tmp_path, *flags) as daemon:
        options = {"num_ctx": 256, "num_predict": 3}
        reply = Client(address, trust_env=False).generate("gemma", "hi", options=options)
        daemon.wait_for("model_context_tokens", 256)
        daemon.wait_for("proxy_generated_tokens_total", 3)
        browser.get(daemon.url)
    assert "a request from ollama-python set the context to 256" in text_of(browser, "#findings")
    assert f"Tokens {reply.prompt_eval_count} in, 3 out" in text_of(browser, ".model")
