"""Turns what a log source read into timed events, in the order of the log."""

import logging
import re

from ollama_exporter.grammar import access, runner, server, system
from ollama_exporter.grammar.clock import Clock
from ollama_exporter.grammar.envelope import Envelopes
from ollama_exporter.grammar.eventless import EVENTLESS, Filter
from ollama_exporter.grammar.hosting import HostingSigns
from ollama_exporter.grammar.layout import Layout, with_plain_line_ends
from ollama_exporter.grammar.output import QuotedOutput
from ollama_exporter.grammar.repeats import Repeats
from ollama_exporter.records import routes
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.failures import FailureEvent
from ollama_exporter.records.events.kills import KillEvent
from ollama_exporter.records.events.requests import Answered
from ollama_exporter.records.logs import ACCESS_MARK, Decoded, LogBatch, Origin

log = logging.getLogger(__name__)

_COLOUR = re.compile(r"(?:\x1b|#033)\[[\d;]{0,20}[mK]")
# Not events, but proof that a log is Ollama's.
_FAMILIAR = re.compile(r"(?:llama|llm|ggml|common)_\w+: |srv |slot |load_tensors: ")
# What journalctl, nohup and Ollama's first run write to a log that is otherwise empty.
_REMARK = re.compile(r"\s*$|-- .* --$|nohup: |Couldn't find '|Your new public key|ssh-ed25519 ")
# These need no search for a prefix.
_BARE = re.compile(r"time=\S{1,40} level=|\[GIN\] ")
_OF_A_REQUEST = re.compile(r"(?:slot|srv ) [ a-zA-Z0-9_()]{12}: ")
_CONTINUED = " P "  # in the prefix of a line that a container runtime has split
_STEPS_BACK = 2  # A server and its runners write to one log, and not quite in order.


class Decoder:
    """For one log, whose reading began at `started`. Lines that `repeats` has seen before give no event."""

    def __init__(self, started: float, repeats: Repeats | None = None) -> None:
        self._layout = Layout()
        self._envelopes = Envelopes()
        self._eventless = Filter()
        self._clock = Clock(started)
        self._signs = HostingSigns()
        self._output = QuotedOutput()
        self._repeats = repeats
        self._last_prefix = "", ""  # and its timestamp. The next line often has the very same.
        self._last_time = 0.0
        self._steps_back = 0  # less the steps forward
        self._saw_kernel = False
        self.writers = self._envelopes.writers
        self.saw_text = False
        self.saw_access = False  # which Ollama writes to standard output
        self.saw_inference = False  # an access line of a request that ran a model
        self.saw_stderr = False  # where it writes all else

    @property
    def saw_ollama(self) -> bool:
        return self.saw_stderr or self.saw_access

    @property
    def saw_kernel(self) -> bool:
        return self._saw_kernel or self._envelopes.saw_kernel

    @property
    def runs_backwards(self) -> bool:
        return self._steps_back > _STEPS_BACK

    @property
    def latest(self) -> float:
        """The time of the last line that had one."""
        return self._clock.latest

    def decode(self, batch: LogBatch, now: float | None = None) -> Decoded:
        """`now` is given for lines that have just come, and dates those that nothing else does."""
        text = _plain(batch.text)
        if "\r" in text or "\xa0" in text:  # from Windows, or pasted from a web page
            text = with_plain_line_ends(text).replace("\xa0", " ")
        if batch.rewound and self._repeats:
            self._repeats.begin_again()
        wanted, failed = self._eventless.other_lines(text), 0
        gist = "\n".join(wanted)
        if self._envelopes.parts or _CONTINUED in gist:  # The rest of a line can look like anything.
            wanted = text.split("\n")[:-1]
        self._clock.begin(gist, now)
        self._envelopes.study(gist)
        for line in self._layout.mend(text, wanted, batch.more):
            try:
                self._add_line(line)
            except Exception:
                failed += _failure()
        for message, origin, time in batch.entries:
            if origin is Origin.SYSTEM or not (self.saw_stderr and EVENTLESS.match(message)):
                self._saw_kernel |= origin is Origin.SYSTEM
                try:
                    self._add(_plain(message).rstrip(), origin, time=time)
                except Exception:
                    failed += _failure()
        too_long, self._envelopes.too_long = batch.too_long + self._envelopes.too_long, 0
        cut, self._layout.cut = self._layout.cut, 0
        lines = text.count("\n") + len(batch.entries)
        events = self._clock.end(batch.more)
        hosting = self._signs.read(batch._replace(text=gist))
        return Decoded(events, lines, too_long, batch.uid, hosting, failed, cut)

    def _add_line(self, line: str) -> None:
        prefix, stamp = self._last_prefix
        is_alike = self.saw_stderr and line.startswith(prefix) and not self._envelopes.parts
        if is_alike and _OF_A_REQUEST.match(line, len(prefix)):
            self._add_request_line(line[len(prefix) :], stamp)
            return
        self.saw_text = self.saw_text or not _REMARK.match(line)
        self._last_prefix = "", ""
        if _BARE.match(line):
            self._add(line.rstrip(), None)
            return
        line = line.lstrip("\ufeff\ufffd")
        if not (unwrapped := self._envelopes.unwrap(line)):
            return
        message, origin, stamp = unwrapped
        is_runners = origin is not Origin.SYSTEM and self.saw_stderr
        if is_runners and message and line.endswith(message):
            self._last_prefix = line[: -len(message)], stamp
            if _OF_A_REQUEST.match(message):
                self._add_request_line(message, stamp)
                return
        if not (is_runners and EVENTLESS.match(message)):
            self._add(_plain(message).rstrip(), origin, stamp)
        elif line.endswith(message):
            self._eventless.learn(line[: -len(message)])

    def _add_request_line(self, message: str, stamp: str) -> None:
        """The short way, for the lines that make most events."""
        if (event := runner.parse(stripped := message.rstrip())) is None:
            if EVENTLESS.match(message):
                self._eventless.learn(self._last_prefix[0])
        elif not (self._repeats and self._repeats.has_undated(stripped)):
            self._clock.add(self._clock.of_prefix(stamp) if stamp else None, event)

    def _add(self, message: str, origin: Origin | None, stamp: str = "", time: float | None = None) -> None:
        """`stamp` is from the line's prefix, and `time` from the journal."""
        event: Event | None
        own_time = None
        if origin is Origin.SYSTEM:
            event = system.parse(message)
        elif message.startswith(ACCESS_MARK):
            event = access.parse(message)
            own_time = None if time else self._clock.of_access_line(message, stamp)
            # Any program built on gin has such lines.
            self.saw_access = self.saw_access or access.has_ollamas_route(message)
            # The journal, syslog and container runtimes take both streams, so the other is only quiet.
            self.saw_stderr = self.saw_stderr or (self.saw_access and origin is Origin.OLLAMA)
            if event and not self.saw_inference:
                self.saw_inference = event.code == "200" and event.route in routes.INFERENCE
        elif line := server.LINE.match(message):
            event, own_time = server.parse(line), self._clock.of_server_line(line[1], stamp)
            self.saw_stderr = self.saw_stderr or server.is_ollamas(message) or _is_ollamas(event)
            if event is not None and own_time:
                self._steps_back += (own_time < self._last_time) - (0 < self._last_time < own_time)
                self._last_time = own_time
        else:
            event = runner.parse(message)
            if event is None and origin is None:
                event = system.parse(message)
            self.saw_stderr = self.saw_stderr or _is_ollamas(event) or bool(_FAMILIAR.match(message))
        if event is None and not own_time:
            return
        may_be_quoted = origin is not Origin.SYSTEM and not _OF_A_REQUEST.match(message)
        written = time if time and isinstance(event, Answered) else own_time
        if may_be_quoted and self._output.holds(event, written, self.latest):
            return
        self._saw_kernel = self._saw_kernel or isinstance(event, KillEvent)
        if self._repeats and not time and self._is_repeat(self._repeats, message, own_time):
            event = None
        self._clock.add(time or own_time or self._clock.of_prefix(stamp), event)

    def _is_repeat(self, repeats: Repeats, message: str, time: float | None) -> bool:
        if not time:
            return repeats.has_undated(message.lstrip())
        at_head = repeats.at_head
        is_repeat = repeats.has_dated(message, time)
        if is_repeat and at_head:
            self._clock.drop_undelivered()  # What comes before a line that was read has been read too.
        return is_repeat


def _is_ollamas(event: Event | None) -> bool:
    """Any Go program can panic or log an error."""
    return event is not None and not isinstance(event, KillEvent | FailureEvent)


def _failure() -> int:
    log.debug("a log line could not be read", exc_info=True)
    return 1


def _plain(text: str) -> str:
    # The search for one character is by far the fastest.
    return _COLOUR.sub("", text) if "\x1b" in text or ("#" in text and "#033" in text) else text
