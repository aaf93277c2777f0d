"""Commands that an operator can paste, for the way in which that server is run."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from ollama_exporter.records.hosting import Hosting, Manager
from ollama_exporter.records.names import is_name
from ollama_exporter.records.prescription import Command
from ollama_exporter.records.snapshot import Snapshot

Values = Mapping[str, str | int]


class Dialect(NamedTuple):
    """An empty command is one that does not exist there."""

    how: str  # to give the server a variable
    variable: str
    restart: str = ""
    status: str = ""
    log: str = ""
    inside: str = ""  # runs a command where Ollama's own program is
    limit: str = "its memory limit"
    placeholder: str = ""  # for a name that is not known
    kernel_log: str = "sudo dmesg -T | grep -iE 'out of memory|oom-kill'"
    processes: str = "ps -eo rss,user,comm --sort=-rss | head"
    driver: str = "nvidia-smi || rocm-smi"
    kill: str = "sudo kill {operand}"


def _unit(systemctl: str, journalctl: str, sudo: str) -> Dialect:
    return Dialect(
        how="in its unit, and restart it",
        variable="",
        restart=f"{sudo}{systemctl} restart {{name}}",
        status=f"{systemctl} status {{name}}",
        log=f"{journalctl} -u {{name}} --since -1h --no-pager",
        limit="the unit's MemoryMax=",
        kernel_log="journalctl -k --since -1h --no-pager",
    )


def _container(program: str) -> Dialect:
    return Dialect(
        how=f"by creating its container again, with this added to `{program} run` or its Compose file",
        variable="-e {key}={value}",
        restart=f"{program} restart {{name}}",
        status=f"{program} ps --all",
        log=f"{program} logs --since 1h {{name}}",
        inside=f"{program} exec {{name}} ",
        limit="the container's memory limit",
        placeholder="CONTAINER",
    )


_MACOS = Dialect(
    how="and restart the app; launchctl forgets this at a reboot",
    variable="launchctl setenv {key} {value}",
    restart="osascript -e 'quit app \"Ollama\"'; sleep 2; open -a Ollama",
    status="pgrep -il ollama",
    log="tail -n 200 ~/.ollama/logs/server.log",
    kernel_log="",
    processes="ps -Amo rss,user,comm | head",
    driver="",
)
_DIALECTS = {
    Manager.SYSTEM_UNIT: _unit("systemctl", "journalctl", "sudo "),
    Manager.USER_UNIT: _unit("systemctl --user", "journalctl --user", ""),
    Manager.DOCKER: _container("docker"),
    Manager.PODMAN: _container("podman"),
    Manager.COMPOSE: _container("docker compose")._replace(
        how="under `environment:` in its Compose file, and run `docker compose up -d`",
        variable='{key}: "{value}"',
        placeholder="SERVICE",
    ),
    Manager.KUBERNETES: Dialect(
        how="in its manifest, or with this, which restarts its pods",
        variable="",
        restart="kubectl rollout restart {name}",
        status="kubectl describe {name}",
        log="kubectl logs --since=1h {name}",
        inside="kubectl exec {name} -- ",
        limit="the pod's memory limit",
        placeholder="deployment/NAME",
        kernel_log="kubectl get events --sort-by=.lastTimestamp",
        driver="kubectl exec {name} -- nvidia-smi",
    ),
    Manager.SHELL: Dialect(
        "in the shell that runs `ollama serve`, and start it again", "export {key}={value}"
    ),
    Manager.MACOS: _MACOS,
    Manager.HOMEBREW: _MACOS._replace(
        how="and restart its service; launchctl forgets this at a reboot",
        restart="brew services restart ollama",
        log='tail -n 200 "$(brew --prefix)/var/log/ollama.log"',
    ),
    Manager.WINDOWS: Dialect(
        how="in PowerShell, then quit Ollama from the taskbar and start it again",
        variable="setx {key} {value}",
        status="Get-Process ollama*",
        log=r"Get-Content -Tail 200 $env:LOCALAPPDATA\Ollama\server.log",
        kernel_log="",
        processes="Get-Process | Sort-Object WorkingSet -Descending | Select-Object -First 10",
        driver="nvidia-smi",
        kill="Stop-Process -Id {operand}",
    ),
    Manager.UNKNOWN: Dialect(
        "wherever it is started, which could not be seen, and restart it", "export {key}={value}"
    ),
}
_UNITS = {
    Manager.SYSTEM_UNIT: ("/etc/systemd/system/", "sudo ", "sudo systemctl"),
    Manager.USER_UNIT: ("~/.config/systemd/user/", "", "systemctl --user"),
}


class Commands:
    def __init__(self, hosting: Hosting, unit: str) -> None:
        self._manager = hosting.manager
        self.dialect = _DIALECTS[hosting.manager]
        name = _workload(hosting.name) if hosting.manager is Manager.KUBERNETES else hosting.name
        self._name = name or self.dialect.placeholder or unit

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Commands":
        return cls(snapshot.hosting, snapshot.unit)

    def spell(self, command: Command, operand: str | None = None) -> str:
        dialect = self.dialect
        lines = {
            Command.STATUS: dialect.status,
            Command.RESTART: dialect.restart,
            Command.CHECK_DRIVER: f"{dialect.driver}\n{dialect.restart}".strip(),
            Command.STOP_MODEL: f"{dialect.inside}ollama stop {{operand}}",
            Command.END_PROCESS: dialect.kill,
            Command.SHOW_LOG: dialect.log,
            Command.SHOW_KERNEL_LOG: dialect.kernel_log,
            Command.SHOW_PROCESSES: dialect.processes,
            Command.PLAN: "ollama-exporter plan {operand}",
        }[command]
        return lines.format(name=self._quote(self._name), operand=self._quote(operand or ""))

    def set_environment(self, variables: Values) -> str:
        if self._manager in _UNITS:
            return self._drop_ins(variables)
        if self._manager is Manager.KUBERNETES:
            pairs = (f"{key}={value}" for key, value in variables.items())
            return shlex.join(["kubectl", "set", "env", self._name, *pairs])
        lines = [
            self.dialect.variable.format(key=key, value=self._quote(str(value)))
            for key, value in variables.items()
        ]
        # A container that is only restarted keeps its environment.
        restart = "" if self.dialect.inside else self.spell(Command.RESTART)
        return "\n".join([*lines, restart]).strip()

    def set_parameters(self, model: str, parameters: Values) -> str:
        """FROM its own name keeps the rest of its Modelfile."""
        lines = [f"FROM {model}", *(f"PARAMETER {name} {value}" for name, value in parameters.items())]
        quoted, name = [self._quote(line) for line in lines], self._quote(model)
        if self._manager is Manager.WINDOWS:
            return f"$f = New-TemporaryFile; Set-Content $f {','.join(quoted)}; ollama create {name} -f $f"
        script = f'f=$(mktemp) && printf \'%s\\n\' {" ".join(quoted)} > "$f" && ollama create {name} -f "$f"'
        if not self.dialect.inside:
            return script
        # The words go as arguments, which saves quoting them twice.
        script = 'f=$(mktemp) && printf "%s\\n" "$@" > "$f" && ollama create "$0" -f "$f"'
        inside = self.dialect.inside.format(name=self._quote(self._name))
        return f"{inside}sh -c '{script}' {name} {' '.join(quoted)}"

    def _drop_ins(self, variables: Values) -> str:
        """One for each, so that a later paste undoes nothing else. `zz` wins over `systemctl edit`."""
        root, sudo, systemctl = _UNITS[self._manager]
        directory = root + shlex.quote(f"{self._name}.d")
        lines = [f"{sudo}mkdir -p {directory}"]
        for key, value in variables.items():
            content = shlex.join(["[Service]", f"Environment={key}={value}"])
            file = f"zz-{key.lower().removeprefix('ollama_').replace('_', '-')}.conf"
            lines.append(f"printf '%s\\n' {content} | {sudo}tee {directory}/{file}")
        return "\n".join([*lines, f"{systemctl} daemon-reload && {self.spell(Command.RESTART)}"])

    def _quote(self, word: str) -> str:
        if self._manager is not Manager.WINDOWS:
            return shlex.quote(word)
        if re.fullmatch(r"\w[\w.:/-]*", word):
            return word
        # PowerShell takes typographic quotes for plain ones.
        return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"


def _workload(pod: str | None) -> str | None:
    if found := re.fullmatch(r"(.+)-[0-9a-z]{6,10}-[0-9a-z]{5}", pod or ""):
        return f"deployment/{found[1]}"
    found = re.fullmatch(r"(.+)-\d{1,4}", pod or "")
    return f"statefulset/{found[1]}" if found else None


def plan(model: str | None) -> str:
    return f"ollama-exporter plan {shlex.quote(model if model and is_name(model) else 'MODEL')}"


def request_options(options: Values) -> str:
    return f'"options": {json.dumps(dict(options))}'
