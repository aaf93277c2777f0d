"""The status page in headless Chromium."""

import os
import re
import socket
import time
from urllib.parse import quote

import pytest
from ollama import Client
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from ollama_exporter.records.readings import MemoryReading
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.web.page import REFRESH, render
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import eventually, free_port, require
from tests.support.rig import Rig, runner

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
    # Under any name but localhost, a page over plain http is no secure context, as on a LAN.
    options.add_argument("--host-resolver-rules=MAP lan.test 127.0.0.1")
    options.add_argument("--no-proxy-server")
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
    assert "room for" in card.text


def test_it_names_the_host_and_gives_clock_times(browser, served):
    browser.get(served[0].url)
    assert text_of(browser, "h1") == f"Ollama on {socket.gethostname()}"
    assert re.search(r"\d\d:\d\d:\d\d\sStarted\sOllama 0.32.5", text_of(browser, "#events"))


def test_a_finding_links_to_its_runbook(browser, served):
    browser.get(served[0].url)
    browser.find_element(By.LINK_TEXT, "OllamaPromptTruncated").click()
    assert text_of(browser, "h2:target") == "OllamaPromptTruncated"


def test_a_command_is_copied_over_plain_http_by_a_click_that_spans_a_refresh(browser, served):
    browser.get(served[0].url.replace("127.0.0.1", "lan.test"))
    assert browser.execute_script("return isSecureContext") is False
    commands, button = (
        browser.find_element(By.CSS_SELECTOR, f"#prescription {tag}") for tag in ("pre", "button")
    )
    wanted = commands.get_property("textContent")
    ActionChains(browser).click_and_hold(button).perform()
    time.sleep(REFRESH + 1)
    ActionChains(browser).release().perform()
    assert button.text != "Copy"
    button.click()  # A browser lets a page copy only within a few seconds of a press.
    assert button.text == "Copied"
    browser.get("data:text/html,<textarea></textarea>")
    field = browser.find_element(By.TAG_NAME, "textarea")
    field.send_keys(Keys.CONTROL, "v")
    assert field.get_property("value") == wanted


def test_no_other_script_runs(browser, served):
    browser.get(served[0].url)
    add = "document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))"
    assert browser.execute_script(f"{add}; return window.ran") is None


def show(browser, rig):
    html = render(rig.tracker.snapshot(with_history=True), "http://gpu-1:11434", "/metrics")
    browser.get(f"data:text/html,{quote(html)}")


def test_a_context_that_does_not_fit_shows_the_mark_and_the_room(browser):
    rig = Rig()
    rig.memory = MemoryReading(8 * GIB, GIB // 2, False, 0.0, 4 * GIB, GIB)
    rig.log(lines.start(), lines.load("a:latest", 32768))
    rig.poll(
        {"a:latest": 32768}, [runner("a:latest", 32768, resident=7 * GIB, anonymous=7 * GIB, swap=834 * MIB)]
    )
    show(browser, rig)
    (model,) = rig.tracker.snapshot().loaded
    bar, mark, chart, room = (
        browser.find_element(By.CSS_SELECTOR, part) for part in (".bar", ".fit", ".chart > svg", "line.room")
    )
    assert 0 < model.fit < model.context
    assert (mark.rect["x"] - bar.rect["x"]) / bar.rect["width"] == pytest.approx(
        model.fit / 131072, abs=0.005
    )
    on_top = """const mark = arguments[0]; mark.scrollIntoView({block: "center"});
        const box = mark.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === mark"""
    assert browser.execute_script(on_top, mark)
    assert (room.rect["y"] - chart.rect["y"]) / chart.rect["height"] < 0.7
    assert "834 MiB in swap\n" in text_of(browser, ".model")
    assert text_of(browser, "h1") == "Ollama on gpu-1"


def test_it_gives_no_all_clear_without_the_log(browser, tmp_path):
    with fake_ollama() as fake, exporter(tmp_path, "--ollama.url", fake.url, *ISOLATED) as daemon:
        browser.get(daemon.url)
    assert text_of(browser, ".verdict").startswith("No verdict")


def test_names_stay_text_and_nothing_is_fetched(browser, served):
    browser.get(served[0].url)
    assert HOSTILE in text_of(browser, ".model h3")
    assert not browser.find_elements(By.CSS_SELECTOR, "img, body script")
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
    eventually(lambda: "2 times" in browser.execute_script("return document.body.innerText"), timeout=30)


def test_with_no_ollama_it_says_what_it_tried_and_what_to_do(browser, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with exporter(tmp_path, "--ollama.url", url, *ISOLATED) as daemon:
        browser.get(daemon.url)
    assert text_of(browser, ".verdict") == "Not answering"
    assert f"Cannot reach Ollama at {url}" in text_of(browser, "#findings")
    assert "--ollama.url" in text_of(browser, "#findings")
    # The exporter has gone too, and the page must not go on as if it were current.
    eventually(lambda: text_of(browser, ".verdict") == "The exporter is not answering", timeout=30)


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
