"""What journalctl, syslog, dmesg and container runtimes wrap around a line."""

import json
import re

from ollama_exporter.grammar import access, server
from ollama_exporter.records.logs import ACCESS_MARK, MAX_LINE, Origin, journal_message

Unwrapped = tuple[str, Origin | None, str]  # message, who wrote it if that is known, timestamp

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = (
    rf"(?:\S{{2,12}} )?\d{{4}}-\d\d-\d\d[T ]{_CLOCK}"
    r"(?:Z|[+-]\d\d:?\d\d| [A-Z]{3,5}(?= \S+ \S+: )| [+-]\d\d(?:\d\d)?)?"
    rf"|\S{{1,12}}(?: \d\d?)? {{1,2}}\d\d? {_CLOCK}"  # syslog, with the month in any language
    r"|\[ {0,6}\+?\d{1,9}\.\d{6}[ <>\d.*]{0,24}\]"  # dmesg, and journalctl's short-monotonic
    r"|\[[^\]\n]{3,24} \d\d:\d\d(?::\d\d \d{4})?\]"  # dmesg -T and -H
    r"|\d{10}\.\d{6}"
)
_SYSTEM_WRITERS = r"kernel|systemd|systemd-oomd|earlyoom|init"
_PREFIX = re.compile(
    r"(?: {1,8}|> |/[\w./-]{1,200}:)?"  # indented or quoted in a message, or from grep
    r"(?:<\d{1,3}>|kern +:\w+ *: |\d,\d{1,12},\d{1,18},[^;]{1,30};)?"  # dmesg -r and -x, /dev/kmsg
    r"(?:\[(?P<pod>pod/[^\]]{1,400})\] |(?P<service>[\w.-]{1,99}) {1,60}\| ?)?"  # kubectl --prefix, compose
    rf"(?:(?P<stamp>{_STAMP})(?: |(?=\[))(?:"
    r"(?P<stream>std(?:out|err)) (?P<tag>[PF]) ?"  # CRI
    r"|(?:[^\s:=]{1,255} )?(?:(?P<writer>[^\s\[=]{1,99})\[\d{1,9}\]"
    rf"|(?P<bare_writer>{_SYSTEM_WRITERS}|ollama)): ?(?:\[ *\d+\.\d+\] )?"
    r"|(?P<desktop>[\w.-]{1,99}) {1,60}\| ?"  # Docker Desktop
    r")?)?(?:\[ *[TC]\d{1,9}\] )?"
)
_SYSTEM = re.compile(rf"(?:{_SYSTEM_WRITERS})(?:\.service|\.scope)?")
_JOURNAL_FIELD = re.compile(r'(?: {4})?(MESSAGE|__REALTIME_TIMESTAMP)=(.*)|\t"(MESSAGE)" : (".*"),?$')
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")
_MAX_WRITERS = 16
_JSON = json.JSONDecoder()


class Envelopes:
    """Unwraps the lines of one log. Container runtimes split long lines, so it keeps their first parts."""

    def __init__(self) -> None:
        self._parts: dict[str, str] = {}
        self._exported_at = ""
        self.too_long = 0
        self.saw_kernel = False
        self.ollamas: list[str] = []

    def unwrap(self, line: str) -> Unwrapped | None:
        if line.startswith(("{", "\x1e{", "data: {")):
            return self._from_json(line)
        if field := _JOURNAL_FIELD.match(line):
            return self._from_field(field)
        prefix = _PREFIX.match(line)
        if not prefix or not prefix.end():
            return line, None, ""
        pod, service, stamp, stream, tag, writer, bare_writer, desktop = prefix.groups("")
        message = line[prefix.end() :]
        program, container = writer or bare_writer, pod or service or desktop
        is_dmesg = stamp.startswith("[") and not program and not message.startswith("[")
        self.saw_kernel |= is_dmesg or program == "kernel"
        if stream:
            return self._joined(stream, message, tag == "F", stamp)
        if not program and not container:
            return message, None, stamp
        if _SYSTEM.fullmatch(program):
            return message, Origin.SYSTEM, stamp
        ours = self._is_ollamas(program or container, message, is_container=not program)
        return (message, Origin.OLLAMA, stamp) if ours else None

    def _is_ollamas(self, writer: str, message: str, is_container: bool) -> bool:
        """Someone's own llama-server prints the same lines as Ollama's, so it matters who wrote one."""
        if writer in self.ollamas:
            return True
        if server.is_ollamas(message) or (
            message.startswith(ACCESS_MARK) and access.has_ollamas_route(message)
        ):
            self.ollamas = [*self.ollamas[1 - _MAX_WRITERS :], writer]
            return True
        # In an extract, it may print none of its own lines first.
        is_container = is_container or bool(_CONTAINER_ID.fullmatch(writer))
        return "ollama" in writer or (is_container and "llama" not in writer and not self.ollamas)

    def _joined(self, stream: str, part: str, last: bool, stamp: str) -> Unwrapped | None:
        message = self._parts.pop(stream, "") + part
        if not last:
            self._parts[stream] = message[: MAX_LINE + 1]
        elif len(message) > MAX_LINE:
            self.too_long += 1
        else:
            return message, Origin.OLLAMA, stamp
        return None

    def _from_field(self, field: re.Match[str]) -> Unwrapped | None:
        """journalctl's verbose, export and json-pretty formats have a line for each field."""
        if field[1] == "__REALTIME_TIMESTAMP":
            self._exported_at = _unix_stamp(field[2])
            return None
        try:
            return field[2] if field[1] else json.loads(field[4]), None, self._exported_at
        except ValueError:
            return None

    def _from_json(self, line: str) -> Unwrapped | None:
        try:
            record, _ = _JSON.raw_decode(line, line.index("{"))
        except (ValueError, RecursionError):
            return None
        if isinstance(part := record.get("log"), str):  # Docker's json-file
            stream = "stdout" if record.get("stream") == "stdout" else "stderr"
            return self._joined(
                stream, part.rstrip("\r\n"), part.endswith("\n"), str(record.get("time"))[:40]
            )
        self.saw_kernel |= record.get("_TRANSPORT") == "kernel"
        stamp = _unix_stamp(str(record.get("__REALTIME_TIMESTAMP")))
        writer = str(record.get("SYSLOG_IDENTIFIER") or record.get("_COMM") or "")
        unit = str(record.get("CONTAINER_NAME") or record.get("_SYSTEMD_UNIT") or "")
        if record.get("_TRANSPORT") == "kernel" or ("ollama" not in unit and _SYSTEM.fullmatch(writer)):
            return journal_message(record), Origin.SYSTEM, stamp
        message, is_container = journal_message(record), "CONTAINER_NAME" in record
        ours = not unit + writer or self._is_ollamas(unit or writer, message, is_container)
        return (message, Origin.OLLAMA, stamp) if ours else None


def _unix_stamp(microseconds: str) -> str:
    return f"{microseconds[:-6]}.{microseconds[-6:]}"[:40]
