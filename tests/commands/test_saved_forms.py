"""Forms in which a saved log arrives, and text in it that is not the log's own."""

import json
import time

import pytest

from tests.support import lines
from tests.support.exporter import run
from tests.support.lines import go

CUT = go("truncating input prompt", "limit=2050 prompt=9000 keep=4 new=2050", "WARN")
LOG = [*lines.start(), *lines.load("a", 4096), CUT, lines.access()]


def report(tmp_path, *texts):
    for number, text in enumerate(texts):
        (tmp_path / str(number)).write_bytes(text.encode())
    return json.loads(run("doctor", "--json", *sorted(tmp_path.iterdir())).stdout)


@pytest.mark.parametrize(
    "text",
    [
        "\r".join(LOG),
        "\r\r\n".join(LOG),
        lines.text([json.dumps({"msg": line}) for line in LOG]),
        lines.text([json.dumps({"log": line, "kubernetes": {}}) for line in LOG]),
    ],
    ids=["CR", "CR CR LF", "a log store's export", "a shipper's records"],
)
def test_line_ends_and_exports(tmp_path, text):
    found = report(tmp_path, text)
    assert [load["context"] for load in found["loads"]] == [4096]
    assert [cut["prompt_tokens"] for cut in found["truncations"]] == [9000]
    assert found["totals"]["lines_cut"] == 0


def test_a_runners_line_is_not_joined_to_a_full_line_before_it(tmp_path):
    other = "ggml_backend_vk_get_device_memory called: uuid 8680a1a7"
    wrapped = [line[at : at + 100] for line in LOG for at in range(0, len(line), 100)]
    found = report(tmp_path, lines.text([*wrapped, other]))
    assert (found["totals"]["lines_cut"], len(found["truncations"])) == (0, 1)


@pytest.mark.parametrize(("second_starts", "is_doubted"), [(100, True), (700, False)])
def test_two_servers_in_two_files(tmp_path, second_starts, is_doubted):
    def server(start):
        return lines.text(
            [go("Listening on [::]:1 (version 0.33.0)", when=start), lines.access(when=start + 600)]
        )

    began = time.time() - 9000
    unseen = report(tmp_path, server(began), server(began + second_starts))["unseen"]
    assert any("at the same time" in spot for spot in unseen) == is_doubted
