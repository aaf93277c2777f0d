import dataclasses
import itertools
import re
import subprocess
from enum import Enum
from types import MappingProxyType

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from ollama_exporter.metrics.reference import reference
from ollama_exporter.records.readings import Gpu
from ollama_exporter.records.units import GIB
from tests.support import lines
from tests.support.exporter import exporter
from tests.support.fake_ollama import fake_ollama
from tests.support.programs import DATA, ROOT, require
from tests.support.rig import Rig, runner

A = "llama3.1:8b"
GOLDEN = DATA / "metrics.prom"
VOLATILE = re.compile(
    r"^(ollama_exporter_build_info|\w+_timestamp_seconds|ollama_server_start_time_seconds)\b.*\n", re.M
)


def eventful():
    rig = Rig()
    rig.log(lines.start(gpu=True, OLLAMA_KV_CACHE_TYPE="q8_0", OLLAMA_DEBUG="DEBUG"))
    rig.log(lines.go("requested context size too large for model", "num_ctx=200000 n_ctx_train=131072"))
    rig.log(
        lines.load(A, 4096, device="CUDA0"), lines.cut(4096, 9928), lines.prompt(4096, 2050), lines.access()
    )
    rig.log(
        lines.go("truncating input messages which exceed context length"),
        lines.oom(600),
        lines.go("Load failed"),
    )
    gpus = (Gpu("nvidia0", 16 * GIB, 6 * GIB, MappingProxyType({600: 5 * GIB})),)
    rig.poll({A: 4096}, [runner(A, 4096)], gpus=gpus, vram=5 * GIB, expires=4e9)
    return rig


def test_the_exposition_is_the_golden_one(request):
    """`pytest --update` rewrites it."""
    # prometheus-client 0.16 writes 1e+10 as 1e+010.
    text = re.sub(r"e\+0(\d\d)", r"e+\1", VOLATILE.sub("", eventful().scrape().text))
    if request.config.getoption("--update"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_promtool_finds_nothing_wrong():
    promtool = require("promtool", "apt install prometheus")
    check = subprocess.run(
        [promtool, "check", "metrics"], input=eventful().scrape().text, text=True, capture_output=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


def test_the_reference_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == reference(), "run `make docs`"


def test_formats_and_encodings(tmp_path):
    with (
        fake_ollama() as fake,
        exporter(tmp_path, "--ollama.url", fake.url, "--web.telemetry-path=/m") as daemon,
    ):
        plain = daemon.client.get("/m", headers={"Accept-Encoding": "gzip;q=0"})
        assert plain.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert "Content-Encoding" not in plain.headers
        assert "\nollama_up 1.0\n" in plain.text

        accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"
        reply = daemon.client.get("/m", headers={"Accept": accept, "Accept-Encoding": "gzip"})
        assert reply.headers["Content-Encoding"] == "gzip"
        assert "ollama_up" in [family.name for family in text_string_to_metric_families(reply.text)]
        assert daemon.client.get("/metrics").status_code == 404


def mutable_parts(value, path="snapshot"):
    if isinstance(value, MappingProxyType):
        parts = value.items()
    elif isinstance(value, tuple | frozenset):
        parts = zip(getattr(value, "_fields", itertools.count()), value, strict=False)
    elif dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        return [] if isinstance(value, str | int | float | Enum | None) else [path]
    return [found for name, part in parts for found in mutable_parts(part, f"{path}.{name}")]


def test_nothing_in_a_snapshot_can_change():
    rig = eventful()
    snapshot = rig.tracker.snapshot(with_history=True)
    assert mutable_parts(snapshot) == []
    assert mutable_parts(snapshot._replace(kills={})) == ["snapshot.kills"]
    before = repr(snapshot)
    rig.log(lines.cut(4096, 5000), lines.load(A, 8192), lines.access())
    rig.poll()
    assert repr(snapshot) == before
