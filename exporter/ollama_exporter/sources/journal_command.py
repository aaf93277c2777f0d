"""The journal through `journalctl -o json`, where systemd-python is not installed."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import Entry, LogBatch, Origin, journal_message
from ollama_exporter.records.values import integer
from ollama_exporter.sources.journal import Match, cursor_time
from ollama_exporter.sources.lines import CHUNK, Lines


def _terms(matches: Sequence[Match]) -> list[str]:
    return [term for match in matches for term in ("+", *match)][1:]


_SKIPS = 20  # The last is of three days.


class Journalctl:
    def __init__(self, directory: Path | None, unit: str) -> None:
        self._unit = unit
        # Without --all a long message is null. Without --merge, following shows the current boot only.
        self._command = ["journalctl", "--quiet", "--all", "--output=json"]
        self._command += ["--output-fields=MESSAGE,_SYSTEMD_UNIT,_UID"]
        self._command += [f"--directory={directory}", "--merge"] if directory else []

    def last(self, matches: Sequence[Match]) -> str | None:
        return next((cursor for _, cursor in self._run(matches, ["--lines=1"])), None)

    def last_fields(self, matches: Sequence[Match], names: Sequence[str]) -> dict[str, str]:
        command = [*self._command, "--lines=1", f"--output-fields={','.join(names)}", *_terms(matches)]
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
        record = json.loads(output or "{}")
        return {name: record[name] for name in names if isinstance(record.get(name), str)}

    def backlog(self, matches: Sequence[Match], until: str, limit: int | None) -> Iterator[LogBatch]:
        for batch, cursor in self._run(matches, [f"--lines={limit or 'all'}"], until):
            yield batch._replace(live=False)
            if cursor == until:
                return

    def follow(self, matches: Sequence[Match], after: str | None) -> Iterator[tuple[LogBatch, str]]:
        """journalctl exits at a damaged entry, so it is started again ever further past the last good one."""
        start = [f"--after-cursor={after}"] if after else []
        reached, attempt = cursor_time(after) if after else time.time_ns() // 1000, 0
        while attempt < _SKIPS:
            for batch, cursor in self._run(matches, ["--follow", "--no-tail", *start]):
                reached, attempt = cursor_time(cursor), 0
                yield batch, cursor
            resume = max(min(reached + 4**attempt, time.time_ns() // 1000), reached + 1)
            start, attempt = [f"--since=@{resume / 1e6:.6f}"], attempt + 1
        raise SourceError("journalctl stopped following the journal; check `journalctl --verify`")

    def _run(
        self, matches: Sequence[Match], options: list[str], until: str | None = None
    ) -> Iterator[tuple[LogBatch, str]]:
        quiet = subprocess.DEVNULL
        command = [*self._command, *options, *_terms(matches)]
        with subprocess.Popen(
            command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, bufsize=0
        ) as process:
            try:
                lines, too_long = Lines(), 0
                while process.stdout and (chunk := process.stdout.read(CHUNK)):
                    text = lines.feed(chunk, live=True)
                    too_long += text.too_long
                    if text.text:
                        batch, cursor = self._batch(text.text, until)
                        yield batch._replace(too_long=too_long), cursor
                        too_long = 0
            finally:
                process.kill()

    def _batch(self, text: str, until: str | None) -> tuple[LogBatch, str]:
        entries: list[Entry] = []
        uid, cursor = None, ""
        for record in json.loads("[" + text.rstrip().replace("\n", ",") + "]"):
            ours = record.get("_SYSTEMD_UNIT") == self._unit
            origin = Origin.OLLAMA if ours else Origin.SYSTEM
            entries.append((journal_message(record), origin, int(record["__REALTIME_TIMESTAMP"]) / 1e6))
            if ours and uid is None:
                uid = integer(str(record.get("_UID")))
            if (cursor := record["__CURSOR"]) == until:
                break
        return LogBatch(live=True, entries=entries, uid=uid), cursor
