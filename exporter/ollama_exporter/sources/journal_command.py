"""The journal through `journalctl -o json`, where systemd-python is not installed."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ollama_exporter.records.errors import SourceError
from ollama_exporter.records.logs import LogBatch
from ollama_exporter.sources.journal_records import Match, Record, batch_of
from ollama_exporter.sources.lines import CHUNK, Lines

_SKIPS = 20  # The last is of three days.


class Journalctl:
    def __init__(self, directory: Path | None, writer: str) -> None:
        self._writer = writer
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        # Without --all a long message is null. Without --merge, following shows the current boot only.
        self._command = ["journalctl", "--quiet", "--all", "--output=json"]
        self._command += [f"--directory={directory}", "--merge"] if directory else []

    def close(self) -> None:
        self._is_closed = True
        if self._process:
            self._process.kill()

    def last(self, matches: Sequence[Match]) -> Record:
        command = [*self._command, "--lines=1", *_terms(matches)]
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
        return dict(json.loads(output or "{}"))

    def backlog(self, matches: Sequence[Match], until: str, limit: int | None) -> Iterator[LogBatch]:
        for batch, cursor in self._run(matches, [f"--lines={limit or 'all'}"], until):
            yield batch
            if cursor == until:
                return

    def follow(self, matches: Sequence[Match], after: str | None) -> Iterator[tuple[LogBatch, str]]:
        """journalctl exits at a damaged entry, so it is started again ever further past the last good one."""
        start = [f"--after-cursor={after}"] if after else []
        reached, attempt = _cursor_time(after) if after else time.time_ns() // 1000, 0
        while attempt < _SKIPS:
            for batch, cursor in self._run(matches, ["--follow", "--no-tail", *start]):
                reached, attempt = _cursor_time(cursor), 0
                yield batch, cursor
            if self._is_closed:
                return
            resume = max(min(reached + 4**attempt, time.time_ns() // 1000), reached + 1)
            start, attempt = [f"--since=@{resume / 1e6:.6f}"], attempt + 1
        raise SourceError("journalctl stopped following the journal", "check `journalctl --verify`")

    def _run(
        self, matches: Sequence[Match], options: list[str], until: str | None = None
    ) -> Iterator[tuple[LogBatch, str]]:
        quiet = subprocess.DEVNULL
        fields = f"--output-fields=MESSAGE,_UID,{self._writer.partition('=')[0]}"
        command = [*self._command, fields, *options, *_terms(matches)]
        with subprocess.Popen(
            command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, bufsize=0
        ) as process:
            try:
                self._process, lines, too_long = process, Lines(), 0
                while not self._is_closed and process.stdout and (chunk := process.stdout.read(CHUNK)):
                    text = lines.feed(chunk, live=True)
                    too_long += text.too_long
                    if text.text:
                        records = map(json.loads, text.text.rstrip().split("\n"))
                        batch, cursor = batch_of(records, self._writer, until)
                        yield batch._replace(too_long=too_long), cursor
                        too_long = 0
            finally:
                process.kill()


def _terms(matches: Sequence[Match]) -> list[str]:
    return [term for match in matches for term in ("+", *match)][1:]


def _cursor_time(cursor: str) -> int:
    """In microseconds."""
    return int(dict(part.split("=") for part in cursor.split(";"))["t"], 16)
