"""Turns what a log source read into timed events."""

import re

from ollama_exporter.grammar import access, runner, server, system
from ollama_exporter.grammar.envelope import Envelopes
from ollama_exporter.records.events import Event, Timed
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.requests import ContextShifted, PromptBegan, PromptRejected
from ollama_exporter.records.logs import ACCESS_MARK, Decoded, LogBatch, Origin
from ollama_exporter.records.times import iso_time, prefix_time

_COLOUR = re.compile(r"(?:\x1b|#033)\[[\d;]{0,20}[mK]")
# Not events, but proof that a log is Ollama's.
_FAMILIAR = re.compile(r"(?:llama|llm|ggml|common)_\w+: |srv |slot |load_tensors: ")
# Most of the other lines, which need no search for a prefix.
_BARE = re.compile(r"time=|\[GIN\] |(?:slot|srv ) [ \w()]{12}: ")
_STEPS_BACK = 2  # A server and its runners write to one log, and not quite in order.


class Decoder:
    """For one log. `today` gives a year to timestamps that have none."""

    def __init__(self, today: float) -> None:
        self._today = today
        self._envelopes = Envelopes()
        self._anchor: tuple[str, float] | None = None
        self._last_access = ""
        self._last_time = 0.0
        self._steps_back = 0  # less the steps forward
        self._saw_kernel = False
        self.saw_ollama = False

    @property
    def saw_kernel(self) -> bool:
        return self._saw_kernel or self._envelopes.saw_kernel

    @property
    def writers(self) -> list[str]:
        """The names under which Ollama's lines came."""
        return self._envelopes.ollamas

    @property
    def runs_backwards(self) -> bool:
        return self._steps_back > _STEPS_BACK

    def decode(self, batch: LogBatch, now: float | None = None) -> Decoded:
        """`now` is given for lines that were just written, and dates those that carry no time."""
        events: list[Timed] = []
        lines = _plain(batch.text).split("\n")[:-1]
        for line in lines:
            if _BARE.match(line):
                self._add(events, line.rstrip(), Origin.OLLAMA, now)
            elif unwrapped := self._envelopes.unwrap(line.lstrip("\ufeff\ufffd")):
                message, origin, stamp = unwrapped
                self._add(events, _plain(message).rstrip(), origin, now, stamp)
        for message, origin, time in batch.entries:
            self._saw_kernel |= origin is Origin.SYSTEM
            self._add(events, _plain(message).rstrip(), origin, time)
        too_long, self._envelopes.too_long = batch.too_long + self._envelopes.too_long, 0
        return Decoded(events, len(lines) + len(batch.entries), too_long, batch.uid)

    def _add(
        self,
        events: list[Timed],
        message: str,
        origin: Origin | None,
        time: float | None,
        stamp: str = "",
    ) -> None:
        event: Event | None
        if origin is Origin.SYSTEM:
            event = system.parse(message)
        elif message.startswith(ACCESS_MARK):
            self._last_access = message
            # Any program built on gin has such lines.
            self.saw_ollama = self.saw_ollama or access.has_ollamas_route(message)
            if answered := access.parse(message):
                events.append((time or access.stamp(message), answered))
            return
        elif line := server.LINE.match(message):
            event = server.parse(line)
            self.saw_ollama = self.saw_ollama or server.is_ollamas(message)
            if event is not None and (own_time := iso_time(line[1])):
                self._steps_back += (own_time < self._last_time) - (0 < self._last_time < own_time)
                time, self._last_time = time or own_time, own_time
                self._anchor = (stamp, own_time) if stamp else None
        else:
            event = runner.parse(message)
            if event is None and origin is None:
                event = system.parse(message)
            self.saw_ollama = self.saw_ollama or bool(_FAMILIAR.match(message))
        if event is None:
            return
        if time is None and stamp:
            time = self._prefix_time(stamp)
        if time is None and isinstance(event, PromptBegan | PromptRejected | ContextShifted):
            # Hours can pass between timed lines, but the access log keeps ticking.
            time = access.stamp(self._last_access)
        if isinstance(event, KillEvent):
            self._saw_kernel = True
        else:
            self.saw_ollama = True
        events.append((time, event))

    def _prefix_time(self, stamp: str) -> float | None:
        time = prefix_time(stamp, self._today)
        # A line with both kinds of timestamp shows which zone and year the prefixes are in.
        if time and self._anchor and (anchor := prefix_time(self._anchor[0], self._today)):
            return time + round((self._anchor[1] - anchor) / 900) * 900
        return time


def _plain(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text or "#033" in text else text
