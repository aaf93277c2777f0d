"""Commands that an operator can paste."""

import json
import shlex


def set_environment(unit: str, **variables: object) -> str:
    """One drop-in for each, so that a later paste undoes nothing else. `zz` wins over `systemctl edit`."""
    directory = f"/etc/systemd/system/{unit}.d"
    commands = [f"sudo mkdir -p {shlex.quote(directory)}"]
    for key, value in variables.items():
        content = shlex.join(["[Service]", f"Environment={key}={value}"])
        file = f"{directory}/zz-{key.lower().removeprefix('ollama_').replace('_', '-')}.conf"
        commands.append(f"printf '%s\\n' {content} | sudo tee {shlex.quote(file)}")
    return "\n".join([*commands, f"sudo systemctl daemon-reload && {restart(unit)}"])


def set_modelfile_context(model: str, context: int, batch: int | None = None) -> str:
    parameters = (f"PARAMETER {name} {value}" for name, value in _options(context, batch).items())
    lines = shlex.join([f"FROM {model}", *parameters])
    return f'f=$(mktemp) && printf \'%s\\n\' {lines} > "$f" && ollama create {shlex.quote(model)} -f "$f"'


def request_option(context: int, batch: int | None = None) -> str:
    return f'"options": {json.dumps(_options(context, batch))}'


def _options(context: int, batch: int | None) -> dict[str, int]:
    return {"num_ctx": context} | ({"num_batch": batch} if batch else {})


def restart(unit: str) -> str:
    return f"sudo systemctl restart {shlex.quote(unit)}"


def plan(model: str | None) -> str:
    return f"ollama-exporter plan {shlex.quote(model) if model else 'MODEL'}"
