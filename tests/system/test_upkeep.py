"""What happens to a service over months: rotations, restarts, an upgrade and the end."""

import pytest

from ollama_exporter import __version__
from tests.packaging.package import NAME, build
from tests.system.service import SETTINGS, create_model, generate, install, next_poll


@pytest.mark.parametrize(
    "disturbance",
    [
        "journalctl --rotate; journalctl -q --vacuum-time=1s",
        "systemctl restart systemd-journald",
        "systemctl restart ollama",
    ],
)
def test_each_cut_prompt_counts_once_across(guest, disturbance):
    model = create_model(guest, "cut")

    def cut_a_prompt():
        assert generate(guest, model, 4, prompt="x" * 100)
        return next_poll(guest)

    exporter = guest.show(NAME, "InvocationID")
    before = cut_a_prompt().value("prompt_truncations_total", model=model)
    guest.run(disturbance)
    guest.wait_for_ollama()
    after = cut_a_prompt()
    assert after.value("prompt_truncations_total", model=model) == before + 1
    assert after.value("runner_up", model=model) == 1
    assert all(source.value for source in after.select("exporter_source_up"))
    assert guest.show(NAME, "InvocationID") == exporter


def test_an_upgrade_keeps_the_settings_and_a_purge_leaves_only_the_user(guest, tmp_path):
    units = [NAME, f"{NAME}@other"]
    guest.write(f"{SETTINGS}@other", "ARGS=--web.listen-address=127.0.0.1:11481\n")
    guest.run(f"systemctl enable --now {NAME}@other")
    settings = guest.run(f"cat {SETTINGS}")
    before = [guest.show(unit, "InvocationID") for unit in units]

    install(guest, build(tmp_path, f"{__version__}+1"))

    assert guest.run(f"cat {SETTINGS}") == settings
    for unit, invocation in zip(units, before, strict=True):
        assert guest.show(unit, "ActiveState") == "active"
        assert guest.show(unit, "InvocationID") != invocation

    guest.run(f"apt-get purge -y {NAME}")

    assert guest.run(f"pgrep -au {NAME}", check=False) == ""
    assert guest.run("systemctl list-units --all --plain --no-legend '*ollama?exporter*'") == ""
    assert guest.run(f"find / /run -xdev -iname '*ollama?exporter*' -o -user {NAME}") == ""
    assert guest.run(f"getent passwd {NAME}")
