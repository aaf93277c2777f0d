"""Commands suit the way in which the server is run, and do what they say when pasted."""

import json
import subprocess

import pytest

from ollama_exporter.advice.commands import Commands
from ollama_exporter.grammar.hosting import from_cgroup
from ollama_exporter.records.hosting import Hosting, Manager
from ollama_exporter.records.prescription import Command
from tests.support import lines
from tests.support.rig import Rig, saved

UNIT = "ollama.service"
ID = "0123456789ab" + "c" * 52


@pytest.mark.parametrize(
    ("manager", "directory"),
    [(Manager.SYSTEM_UNIT, "etc/systemd/system"), (Manager.USER_UNIT, ".config/systemd/user")],
)
def test_a_later_paste_keeps_what_an_earlier_one_set(tmp_path, manager, directory):
    commands = Commands(Hosting(manager), UNIT)
    first = commands.set_environment({"OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_FLASH_ATTENTION": 1})
    second = commands.set_environment({"OLLAMA_KV_CACHE_TYPE": "q4_0"})
    script = f'sudo() {{ "$@"; }}; systemctl() {{ :; }}\n{first}\n{second}'.replace(
        "/etc/", f"{tmp_path}/etc/"
    )
    subprocess.run(["sh", "-ec", script], check=True, env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"})
    assert sorted(file.read_text() for file in (tmp_path / directory / f"{UNIT}.d").iterdir()) == [
        "[Service]\nEnvironment=OLLAMA_FLASH_ATTENTION=1\n",
        "[Service]\nEnvironment=OLLAMA_KV_CACHE_TYPE=q4_0\n",
    ]


@pytest.mark.parametrize("manager", [Manager.SHELL, Manager.DOCKER, Manager.KUBERNETES])
def test_a_name_reaches_ollama_create_as_text(tmp_path, manager):
    programs = {"ollama": 'echo "$2"; cat "$4"', "docker": 'shift 2; "$@"', "kubectl": 'shift 3; "$@"'}
    for program, script in programs.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / program).chmod(0o755)
    name = "it's;$(id) {x}:latest"
    command = Commands(Hosting(manager, "ollama-0"), UNIT).set_parameters(name, {"num_ctx": 8192})
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "TMPDIR": tmp_path}
    output = subprocess.check_output(["sh", "-ec", command], env=env, text=True)
    assert output == f"{name}\nFROM {name}\nPARAMETER num_ctx 8192\n"


def test_powershell_gets_its_own_quoting():
    assert Commands(Hosting(Manager.WINDOWS), UNIT).spell(Command.STOP_MODEL, "a'$b") == "ollama stop 'a''$b'"


@pytest.mark.parametrize("manager", sorted(set(Manager) - {Manager.SYSTEM_UNIT, Manager.USER_UNIT}))
def test_only_a_unit_gets_systemds_commands(manager):
    commands = Commands(Hosting(manager), UNIT)
    spelled = [commands.spell(command, "x") for command in Command] + [commands.set_environment({"A": 1})]
    assert not [each for each in spelled if "systemctl" in each or "journalctl" in each]


@pytest.mark.parametrize(
    ("cgroup", "hosting"),
    [
        ("/system.slice/ollama.service", (Manager.SYSTEM_UNIT, UNIT)),
        ("/system.slice/ollama-gpu1.service", (Manager.SYSTEM_UNIT, "ollama-gpu1.service")),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/ollama.service", (Manager.USER_UNIT, UNIT)),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.service", (Manager.SHELL, None)),
        ("/user.slice/user-1000.slice/session-3.scope", (Manager.SHELL, None)),
        (f"/system.slice/docker-{ID}.scope", (Manager.DOCKER, ID[:12])),
        (f"/docker/{ID}", (Manager.DOCKER, ID[:12])),
        (f"/machine.slice/libpod-{ID}.scope/container", (Manager.PODMAN, ID[:12])),
        (f"/kubepods.slice/kubepods-pod1.slice/docker-{ID}.scope", (Manager.KUBERNETES, None)),
        (f"/../cri-containerd-{ID}.scope", (Manager.KUBERNETES, None)),
        ("/system.slice/snap.ollama.listener.service", (Manager.UNKNOWN, None)),
        ("/", None),
    ],
)
def test_the_cgroup_says_how_it_is_run(cgroup, hosting):
    assert from_cgroup(cgroup, UNIT) == hosting


def test_a_live_servers_cgroup_outweighs_its_log():
    rig = Rig()
    rig.server = rig.server._replace(cgroup=f"/system.slice/docker-{ID}.scope")
    rig.log(lines.start(OLLAMA_MODELS="/home/me/.ollama/models"), lines.load("a:latest", 4096))
    rig.log(lines.cut(4096, 5000))
    rig.poll({"a:latest": 4096}, [])
    assert f"\ndocker exec {ID[:12]} sh -c " in rig.findings("OllamaPromptTruncated")[0].fix


def as_json_file(line):
    return json.dumps({"log": f"{line}\n", "stream": "stderr", "time": "2026-09-01T10:00:00Z"})


@pytest.mark.parametrize(
    ("settings", "wrap", "expected"),
    [
        ({"OLLAMA_MODELS": "/usr/share/ollama/.ollama/models"}, str, "sudo systemctl restart ollama.service"),
        ({}, "Sep 01 10:00:00 box ollama[7]: {}".format, "sudo systemctl restart ollama.service"),
        ({"OLLAMA_MODELS": "/home/me/.ollama/models"}, str, "\nexport OLLAMA_CONTEXT_LENGTH=8192"),
        (
            {"OLLAMA_HOST": "http://0.0.0.0:11434", "OLLAMA_MODELS": "/root/.ollama/models"},
            str,
            "\n-e OLLAMA_CONTEXT_LENGTH=8192",
        ),
        ({}, as_json_file, "\n-e OLLAMA_CONTEXT_LENGTH=8192"),
        ({}, "ollama-1  | {}".format, '\nOLLAMA_CONTEXT_LENGTH: "8192"'),
        ({}, "[pod/llm-7d9f8c6b5d-x2k4p/ollama] {}".format, "kubectl set env deployment/llm OLLAMA_CONTEXT"),
        ({}, "[pod/llm-0/ollama] {}".format, "kubectl set env statefulset/llm OLLAMA_CONTEXT"),
        ({"OLLAMA_MODELS": "/Users/me/.ollama/models"}, str, "slider in the Ollama app's settings to 8,192"),
        ({"OLLAMA_MODELS": r"C:\\Users\\me\\.ollama\\models"}, str, "slider"),
        ({}, str, "wherever it is started, which could not be seen"),
    ],
)
def test_a_saved_log_says_how_it_is_run(settings, wrap, expected):
    log = [*lines.start(**settings), *lines.load("a", 4096), lines.cut(4096, 5000)]
    fix = saved(list(map(wrap, log))).findings("OllamaPromptTruncated")[0].fix
    assert expected in fix
    assert ("systemctl" in fix) == ("systemctl" in expected)
    assert "slider" not in expected or "OLLAMA_CONTEXT_LENGTH" not in fix
