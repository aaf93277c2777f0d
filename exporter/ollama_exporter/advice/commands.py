"""Commands that an operator can paste."""

import json
import shlex

from ollama_exporter.records.names import is_name
from ollama_exporter.records.prescription import Command

_COMMANDS = {
    Command.STATUS: "systemctl status {unit}",
    Command.RESTART: "sudo systemctl restart {unit}",
    Command.CHECK_DRIVER: "nvidia-smi || rocm-smi\nsudo systemctl restart {unit}",
    Command.STOP_MODEL: "ollama stop {operand}",
    Command.END_PROCESS: "sudo kill {operand}",
    Command.SHOW_LOG: "journalctl -u {unit} --since -1h --no-pager",
    Command.SHOW_KERNEL_LOG: "journalctl -k --since -1h --no-pager",
    Command.SHOW_PROCESSES: "ps -eo rss,user,comm --sort=-rss | head",
    Command.PLAN: "ollama-exporter plan {operand}",
}


def spell(command: Command, unit: str, operand: str | None = None) -> str:
    return _COMMANDS[command].format(unit=shlex.quote(unit), operand=shlex.quote(operand or ""))


def plan(model: str | None) -> str:
    return spell(Command.PLAN, "", model if model and is_name(model) else "MODEL")


def set_environment(unit: str, **variables: object) -> str:
    """One drop-in for each, so that a later paste undoes nothing else. `zz` wins over `systemctl edit`."""
    directory = f"/etc/systemd/system/{unit}.d"
    commands = [f"sudo mkdir -p {shlex.quote(directory)}"]
    for key, value in variables.items():
        content = shlex.join(["[Service]", f"Environment={key}={value}"])
        file = f"{directory}/zz-{key.lower().removeprefix('ollama_').replace('_', '-')}.conf"
        commands.append(f"printf '%s\\n' {content} | sudo tee {shlex.quote(file)}")
    return "\n".join([*commands, f"sudo systemctl daemon-reload && {spell(Command.RESTART, unit)}"])


def set_modelfile_context(model: str, context: int, batch: int | None = None) -> str:
    parameters = (f"PARAMETER {name} {value}" for name, value in _options(context, batch).items())
    lines = shlex.join([f"FROM {model}", *parameters])
    return f'f=$(mktemp) && printf \'%s\\n\' {lines} > "$f" && ollama create {shlex.quote(model)} -f "$f"'


def request_option(context: int, batch: int | None = None) -> str:
    return f'"options": {json.dumps(_options(context, batch))}'


def _options(context: int, batch: int | None) -> dict[str, int]:
    return {"num_ctx": context} | ({"num_batch": batch} if batch else {})
