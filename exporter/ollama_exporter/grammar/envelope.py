"""What is wrapped around a line.

The formats here say who wrote a line, and when. Any other prefix is found by the shape of what follows it.
"""

import json
import re
from itertools import islice
from typing import Any

from ollama_exporter.grammar import prefixes
from ollama_exporter.grammar.writers import Writers
from ollama_exporter.records.logs import MAX_LINE, Origin, journal_message

Unwrapped = tuple[str, Origin | None, str]  # message, who wrote it if that is known, timestamp

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = (
    rf"(?:\S{{2,12}} )??\d{{4}}-\d\d-\d\d[T ]{_CLOCK}"
    r"(?:Z|[+-]\d\d:?\d\d| [A-Z]{3,5}(?= \S+ \S+: )| [+-]\d\d(?:\d\d)?)?"
    rf"|\S{{1,12}}(?: \d\d?)? {{1,2}}\d\d? {_CLOCK}"  # syslog, with the month in any language
    r"|\[ {0,6}\+?\d{1,9}\.\d{6}[ <>\d.*]{0,24}\]"  # dmesg, and journalctl's short-monotonic
    r"|\[[^\]\n]{3,24} \d\d:\d\d(?::\d\d \d{4})?\]"  # dmesg -T and -H
    r"|\d{10}\.\d{6}"
)
_GREP = r"(?:[\w./~+-]{1,200}:(?:\d{1,12}:)?|\d{1,12}-)??"  # a file's name, a line's number, or both
_SYSTEM_WRITERS = r"kernel|systemd|systemd-oomd|earlyoom|init"
_PREFIX = re.compile(
    r"(?: {1,8}|> )?"  # indented or quoted in a message
    r"(?:<\d{1,3}>|kern +:\w+ *: |\d,\d{1,12},\d{1,18},[^;]{1,30};)?"  # dmesg -r and -x, /dev/kmsg
    r"(?:\[(?P<pod>pod/[^\]]{1,400})\] |(?P<service>[\w.@-]{1,199}) {1,60}\| ?)?"  # kubectl, compose
    rf"(?:{_GREP}(?P<stamp>{_STAMP})(?: |(?=\[))(?:"
    r"(?P<stream>std(?:out|err)) (?P<tag>[PF]) ?"  # CRI
    r"|(?:(?P<host>[^\s:=]{1,255}) )?(?:(?P<writer>[^\s\[=]{1,99})\[\d{1,9}\]"
    rf"|(?P<bare_writer>{_SYSTEM_WRITERS}|ollama)): ?(?:\[ *\d+\.\d+\] )?"
    r"|(?P<desktop>[\w.@-]{1,199}) {1,60}\| ?"  # Docker Desktop
    r")?)?(?:\[ *[TC]\d{1,9}\] )?"
)
_RFC_5424 = re.compile(
    rf"{_GREP}<\d{{1,3}}>1 (\S{{1,40}}) (\S{{1,255}}) (\S{{1,48}}) \S{{1,128}} \S{{1,32}} "
    r'(?:-|(?:\[(?:[^"\]]|"(?:[^"\\]|\\.)*+")*+\])++) {0,2}\ufeff?(?:\[ *\d+\.\d+\] )?'
)
_SYSTEM = re.compile(rf"(?:{_SYSTEM_WRITERS})(?:\.service|\.scope)?")
_JOURNAL_FIELD = re.compile(
    r'(?: {4})?(MESSAGE|__REALTIME_TIMESTAMP|_HOSTNAME)=(.*)|\t"(MESSAGE|_HOSTNAME)" : (".*"),?$'
)
_ANY_STAMP = re.compile(rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:\d\d)")
_JSON_TEXT = ("log", "message", "msg", "line", "textPayload")
_DOCKERS_KEYS = {"log", "stream", "time", "attrs"}
_STUDIED = 50
_JSON = json.JSONDecoder()


class Envelopes:
    """Unwraps the lines of one log. Container runtimes split long lines, so it keeps their first parts."""

    def __init__(self) -> None:
        self._exported_at = ""
        self._learnt = prefixes.Prefixes()
        self._is_plain = False  # Ollama's own lines have come with no prefix but the formats above.
        self._is_studied = False
        self.parts: dict[str, str] = {}
        self.writers = Writers()
        self.too_long = 0
        self.saw_kernel = False

    def study(self, text: str) -> None:
        """The first few of Ollama's own lines show the prefix of those before them, too."""
        if self._is_studied:
            return
        found = []
        for own in islice(prefixes.OWN.finditer(text), _STUDIED):
            line = text[text.rfind("\n", 0, own.start()) + 1 : own.end()].lstrip("\ufeff\ufffd")
            known = _RFC_5424.match(line) or _PREFIX.match(line)
            found.append(line[known.end() if known else 0 :])
        if found:
            self._is_studied = True
            self._split(next(filter(prefixes.OWN.match, found), found[0]), may_learn=True)

    def unwrap(self, line: str) -> Unwrapped | None:
        if line.startswith(("{", "\x1e{", "data: {")) and (record := _json_object(line)):
            return self._from_json(record)
        if field := _JOURNAL_FIELD.match(line):
            return self._from_field(field)
        if syslog := _RFC_5424.match(line):
            return self._from_writer(line[syslog.end() :], syslog[1], syslog[2], syslog[3], "")
        prefix = _PREFIX.match(line)
        assert prefix
        pod, service, stamp, stream, tag, host, writer, bare_writer, desktop = prefix.groups("")
        message = line[prefix.end() :]
        program = writer or bare_writer
        self.saw_kernel |= stamp.startswith("[") and not program and not message.startswith("[")  # dmesg
        if stream:
            return self._joined(stream, message, tag == "F", stamp)
        return self._from_writer(message, stamp, host, program, pod or service or desktop)

    def _from_writer(
        self, text: str, stamp: str, host: str, program: str, container: str
    ) -> Unwrapped | None:
        if program and _SYSTEM.fullmatch(program):
            self.saw_kernel |= program == "kernel"
            if "kill" in text.lower():
                self.writers.note_host(host)
            return text, Origin.SYSTEM, stamp
        # Where Ollama's lines come plainly, another writer that has one is quoting it.
        prefix, message = self._split(text, may_learn=not (self._is_plain and (program or container)))
        label = prefixes.writer_in(prefix) if prefix else ""
        if prefix and not stamp and (found := _ANY_STAMP.search(prefix)):
            stamp = found[0]
        if not (writer := f"{program or container} {label}".strip()):
            return message, None, stamp
        if self.writers.is_ollama(writer, message, is_container=not program, host=host):
            return message, Origin.OLLAMA if program or container else None, stamp
        return None

    def _split(self, text: str, may_learn: bool) -> tuple[str, str]:
        """A prefix that no format explains, and the message."""
        if known := self._learnt.match(text):
            return known[0], text[known.end() :]
        shape = prefixes.SHAPE.search(text, 0, prefixes.LONGEST + 60)
        if shape and not shape.start():
            self._is_plain = self._is_plain or bool(prefixes.OWN.match(text))
        elif shape and may_learn and prefixes.could_be_prefix(text[: shape.start()], self._is_plain):
            self._learnt.learn(text[: shape.start()])
            return text[: shape.start()], text[shape.start() :]
        return "", text

    def _joined(self, stream: str, part: str, last: bool, stamp: str) -> Unwrapped | None:
        message = self.parts.pop(stream, "") + part
        if not last:
            self.parts[stream] = message[: MAX_LINE + 1]
        elif len(message) > MAX_LINE:
            self.too_long += 1
        else:
            return message, Origin.OLLAMA, stamp
        return None

    def _from_field(self, field: re.Match[str]) -> Unwrapped | None:
        """journalctl's verbose, export and json-pretty formats have a line for each field."""
        try:
            name, value = (field[1], field[2]) if field[1] else (field[3], json.loads(field[4]))
        except ValueError:
            return None
        if name == "MESSAGE":
            return value, None, self._exported_at
        if name == "_HOSTNAME":
            self.writers.note_host(value)
        else:
            self._exported_at = _unix_stamp(value)
        return None

    def _from_json(self, record: dict[str, Any]) -> Unwrapped | None:
        # Docker's json-file. A shipper adds its own keys to the record, and may strip the line's end.
        if isinstance(part := record.get("log"), str) and (
            part.endswith("\n") or record.keys() <= _DOCKERS_KEYS
        ):
            stream = "stdout" if record.get("stream") == "stdout" else "stderr"
            return self._joined(
                stream, part.rstrip("\r\n"), part.endswith("\n"), str(record.get("time"))[:40]
            )
        if "MESSAGE" not in record:  # as a log store exports it
            text = next((record[key] for key in _JSON_TEXT if isinstance(record.get(key), str)), "")
            return text.rstrip("\r\n"), None, ""
        self.saw_kernel |= record.get("_TRANSPORT") == "kernel"
        stamp = _unix_stamp(str(record.get("__REALTIME_TIMESTAMP")))
        writer = str(record.get("SYSLOG_IDENTIFIER") or record.get("_COMM") or "")
        unit = str(record.get("CONTAINER_NAME") or record.get("_SYSTEMD_UNIT") or "")
        message, host = journal_message(record), str(record.get("_HOSTNAME") or "")
        if record.get("_TRANSPORT") == "kernel" or ("ollama" not in unit and _SYSTEM.fullmatch(writer)):
            return message, Origin.SYSTEM, stamp
        ours = not unit + writer or self.writers.is_ollama(
            unit or writer, message, is_container="CONTAINER_NAME" in record, host=host
        )
        return (message, Origin.OLLAMA, stamp) if ours else None


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = _JSON.raw_decode(line, line.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    return record


def _unix_stamp(microseconds: str) -> str:
    return f"{microseconds[:-6]}.{microseconds[-6:]}"[:40]
