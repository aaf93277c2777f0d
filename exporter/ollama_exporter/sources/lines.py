"""Bytes, as they arrive, to batches of whole lines."""

from ollama_exporter.records.logs import MAX_LINE, LogBatch

CHUNK = MAX_LINE  # No line that lies within one chunk can be too long.


class Lines:
    def __init__(self, mid_line: bool = False) -> None:
        self._partial = b""
        self._discarding = mid_line

    def feed(self, chunk: bytes, live: bool) -> LogBatch:
        """Takes at most CHUNK bytes."""
        # A writer without O_APPEND leaves a hole of NULs when its file is truncated.
        head, newline, rest = chunk.replace(b"\0", b"").partition(b"\n")
        too_long = not self._discarding and len(self._partial) + len(head) > MAX_LINE
        dropped = self._discarding or too_long
        first = b"" if dropped else self._partial + head + newline
        self._discarding = dropped and not newline
        whole, newline, self._partial = (first + rest).rpartition(b"\n")
        return LogBatch(live, (whole + newline).decode(errors="replace"), too_long=int(too_long))

    def finish(self, live: bool) -> LogBatch:
        """The last line of a log need not end in a newline."""
        return self.feed(b"\n" if self._partial else b"", live)
