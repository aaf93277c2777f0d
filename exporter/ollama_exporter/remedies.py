"""Commands that an operator can paste."""

import json
import shlex


def drop_in(unit: str, name: str, *lines: str) -> str:
    """Named to sort after the override.conf of `systemctl edit`, so that it wins."""
    directory = f"/etc/systemd/system/{unit}.d"
    content = shlex.join(["[Service]", *lines])
    return (
        f"sudo mkdir -p {shlex.quote(directory)}\n"
        f"printf '%s\\n' {content} | sudo tee {shlex.quote(f'{directory}/zz-{name}.conf')}\n"
        f"sudo systemctl daemon-reload && sudo systemctl restart {shlex.quote(unit)}"
    )


def set_environment(unit: str, **variables: object) -> str:
    name = next(iter(variables)).lower().removeprefix("ollama_").replace("_", "-")
    return drop_in(unit, name, *(f"Environment={key}={value}" for key, value in variables.items()))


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
