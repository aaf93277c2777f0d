"""Why a log that can be read still cannot be trusted, in the same words for `serve` and `doctor`."""

from collections.abc import Sequence

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.units import printable


def foreign(name: str) -> SourceError:
    return SourceError(
        f"{name} has no line of Ollama's, only those of other programs",
        "set --logs.file to the file that `ollama serve` writes",
    )


def nothing_in(name: str, unit: str) -> SourceError:
    return SourceError(
        f"{name} has no line of Ollama's or the kernel's, so it shows nothing either way",
        f"save a log with `journalctl -u {unit} --no-pager` or `docker logs NAME 2>&1`",
    )


def cut_too_short(name: str, unit: str) -> SourceError:
    return SourceError(
        f"a pager or terminal cut the lines of {name} before their messages",
        f"save the log again with `journalctl -u {unit} --no-pager > FILE`",
    )


def access_only(name: str) -> SourceError:
    return SourceError(
        f"{name} has only Ollama's access lines, "
        "without the standard error where it logs loads, cuts and crashes",
        "add 2>&1, as in `ollama serve > FILE 2>&1` or `docker logs NAME 2>&1`",
    )


def several_servers(name: str, servers: Sequence[str]) -> SourceError:
    return SourceError(
        f"{name} was read as one server's log, but has lines of {printable(', '.join(servers))}",
        "give each alone, for example through grep",
    )


def side_by_side(first: str, second: str) -> SourceError:
    return SourceError(
        f"{first} and {second} were read as one server's log, but their servers ran at the same time",
        "give each alone",
    )
