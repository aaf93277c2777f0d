"""The command line. A subcommand's code is imported only when it runs."""

import argparse
import os
import re
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from ollama_exporter import __version__
from ollama_exporter.cli import lean_imports, own_log, service_settings
from ollama_exporter.cli.flags import ENVIRONMENT_PREFIX, Parser, one_of
from ollama_exporter.cli.plan.flags import add_plan_flags, add_probe_flags, size
from ollama_exporter.collect.target import COLLECTORS, DEFAULT_UNIT, Target
from ollama_exporter.records.errors import UserError
from ollama_exporter.records.period import parse_time
from ollama_exporter.records.units import parse_duration, printable
from ollama_exporter.sources.endpoint import parse_endpoint
from ollama_exporter.web.address import parse_listen_address

PROGRAM = "ollama-exporter"
_BROKEN_PIPE = 128 + 13  # as after SIGPIPE, which Windows does not have
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.05, 86400


def _interval(text: str) -> float:
    seconds = parse_duration(text)
    if not _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL:
        raise ValueError("must be from 50ms to 24h")
    return seconds


def _unit(text: str) -> str:
    name = text.strip()
    if not re.fullmatch(r"[\w@.:\\-]{1,240}", name, re.ASCII):
        raise ValueError(f"{text!r} is not a unit's name; write it like ollama.service")
    return name if name.endswith((".service", ".scope")) else f"{name}.service"


def _url_path(text: str) -> str:
    if not re.fullmatch(r"/?(?!-/)[\w./~-]*[\w.~-]/?", text, re.ASCII):
        raise ValueError(f"{text!r} cannot be used; write it like /metrics")
    return "/" + text.removeprefix("/")


def _path(text: str) -> Path:
    if not text:
        raise ValueError("needs a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111, as Path.expanduser raises for an unknown user


def _mount(parser: Parser, filesystem: str, default: str) -> None:
    def convert(text: str) -> Path:
        # A host may well lack the default, and then the source is blind or does not apply.
        if text != default and not os.access(f"{_path(text)}/.", os.R_OK):
            raise ValueError(f"{text} is not a directory that this user may read")
        return _path(text)

    parser.value(f"--path.{filesystem}", "DIR", f"where {filesystem} is mounted", convert, default)


def _log_file(text: str) -> Path:
    if os.path.isdir(_path(text)):  # noqa: PTH112, as Path.is_dir raises where it may not look
        raise ValueError(f"{text} is a directory; name a file, or use --logs.journal-directory")
    return _path(text)


def _add_target_flags(parser: Parser) -> None:
    parser.value("--ollama.url", "URL", "Ollama's address [OLLAMA_HOST, else http://127.0.0.1:11434]")
    parser.value("--ollama.unit", "UNIT", "Ollama's systemd unit [found from its process]", _unit)
    parser.value("--ollama.token-file", "FILE", "bearer token for a reverse proxy before Ollama", _path)
    parser.value("--ollama.ca-file", "FILE", "CA certificates for an https address", _path)
    parser.value(
        "--logs.file", "PATH", "Ollama's log [found from its process]; - is stdin", _log_file, None, True
    )
    parser.value("--logs.journal-directory", "DIR", "a journal other than the system's", _path)
    parser.value("--memory.reserve", "SIZE", "RAM that a fit leaves free [up to 1 GiB]", size)
    _mount(parser, "procfs", "/proc")
    _mount(parser, "cgroupfs", "/sys/fs/cgroup")
    _mount(parser, "sysfs", "/sys")
    for name in COLLECTORS:
        parser.collector(name)
    parser.value(
        "--log.level", "LEVEL", "debug, info, warn or error", one_of("debug", "info", "warn", "error"), "info"
    )
    parser.value("--log.format", "FORMAT", "logfmt or json", one_of("logfmt", "json"), "logfmt")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")


def _add_serve_flags(parser: Parser) -> None:
    parser.value(
        "--web.listen-address", "ADDRESS", "where to serve", parse_listen_address, "127.0.0.1:11480", True
    )
    parser.value("--web.telemetry-path", "PATH", "where the metrics are", _url_path, "/metrics")
    parser.value("--web.config.file", "FILE", "TLS and basic auth, in exporter-toolkit's format", _path)
    parser.value("--poll.interval", "DURATION", "time between polls", _interval, "10s")
    parser.value(
        "--proxy.listen-address", "ADDRESS", "also be a reverse proxy to Ollama", parse_listen_address
    )


def _add_doctor_flags(parser: Parser) -> None:
    what = "a saved log, a journal directory or - for stdin; without one, the live server is examined"
    parser.add_argument("logs", metavar="LOG", nargs="*", type=Path, help=what)
    moment = partial(parse_time, now=time.time())
    parser.value("--since", "TIME", "count only lines from then on, as in '1 hour ago' or 03:00", moment)
    parser.value("--until", "TIME", "count only lines up to then", moment)
    parser.switch("--json", "print JSON")


_COMMANDS = {
    "serve": ("serve metrics and a status page (the default)", "", _add_serve_flags),
    "doctor": (
        "say what is wrong with a server, or in a saved log, and how to fix it",
        "[LOG...] ",
        _add_doctor_flags,
    ),
    "plan": ("show what fits, and at which context, without loading anything", "[MODEL...] ", add_plan_flags),
    "probe": ("load a model, and measure its context, memory and speed", "MODEL ", add_probe_flags),
}


def _parse(words: Sequence[str]) -> tuple[str, argparse.Namespace]:
    variables = f"Every flag has a variable: --ollama.url is {ENVIRONMENT_PREFIX}OLLAMA_URL."
    named = bool(words) and not words[0].startswith("-")
    command = words[0] if named else "serve"
    if command not in _COMMANDS:
        raise UserError(f"unknown command {command!r}; the commands are {', '.join(_COMMANDS)}")
    if not named and (late := next((word for word in words if word in _COMMANDS), None)):
        raise UserError(f"flags go after the command: {PROGRAM} {late} --FLAG ...")
    summary, operands, add_flags = _COMMANDS[command]
    overview = "\n".join(f"  {name:8}{text}" for name, (text, *_) in _COMMANDS.items())
    parser = Parser(
        prog=f"{PROGRAM} {command}" if named else PROGRAM,
        usage=f"%(prog)s {operands if named else '[COMMAND] '}[options]",
        description=summary if named else f"Prometheus exporter for Ollama.\n\ncommands:\n{overview}",
        epilog=variables,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_flags(parser)
    _add_target_flags(parser)
    return command, parser.read(words[named:])


def _service_parser(environment: Mapping[str, str]) -> Parser:
    parser = Parser(environment, prog=PROGRAM)
    _add_serve_flags(parser)
    _add_target_flags(parser)
    return parser


def _target(arguments: argparse.Namespace, environment: Mapping[str, str] = os.environ) -> Target:
    from_ollama_host = arguments.ollama_url is None
    endpoint = parse_endpoint(
        environment.get("OLLAMA_HOST", "") if from_ollama_host else arguments.ollama_url,
        arguments.ollama_token_file,
        arguments.ollama_ca_file,
        from_ollama_host=from_ollama_host,
    )
    return Target(
        endpoint=endpoint,
        unit=arguments.ollama_unit or DEFAULT_UNIT,
        unit_was_named=bool(arguments.ollama_unit),
        log_files=tuple(dict.fromkeys(arguments.logs_file)),
        journal_directory=arguments.logs_journal_directory,
        procfs=arguments.path_procfs,
        cgroupfs=arguments.path_cgroupfs,
        sysfs=arguments.path_sysfs,
        reserve=arguments.memory_reserve,
        collectors=frozenset(name for name in COLLECTORS if getattr(arguments, f"collector_{name}")),
    )


def main() -> int:
    lean_imports.install()
    try:
        command, arguments = _parse(sys.argv[1:])
        own_log.configure(arguments.log_level, as_json=arguments.log_format == "json")
        environment: Mapping[str, str] = os.environ
        if command != "serve" and not getattr(arguments, "logs", None):
            environment = service_settings.adopt(arguments, _service_parser, command == "doctor")
        module = import_module(f"{__name__}.{command}" + ("" if command == "serve" else ".command"))
        status: int = module.run(arguments, _target(arguments, environment))
        sys.stdout.flush()
    except UserError as error:
        print(f"{PROGRAM}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `doctor | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return status
