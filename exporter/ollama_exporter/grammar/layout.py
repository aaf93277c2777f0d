"""Undoes what a terminal did to a log: joins wrapped lines, and drops the unsure ends of cut ones.

Ollama's own lines and its access lines have a strict form. One that breaks it, and is whole again with the
lines after it, shows that the log is wrapped, and at which width. One that stays broken was cut.
"""

import re
from itertools import compress, count, pairwise

from ollama_exporter.grammar import prefixes, runner
from ollama_exporter.grammar.eventless import FUNCTION
from ollama_exporter.records.logs import MAX_LINE

_NARROWEST, _WIDEST = 40, 1000
_MAX_PIECES = 200
_PADDING = 14
_WIDEST_TERMINAL = 400
_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_MARK = re.compile(r"time=\d{4}-\d\d|\[GIN\] \d{4}/")
_CR_LF = re.compile(r"\r{1,3}\n")
_CR_MARK = re.compile(rf"\r[^\r]{{0,{prefixes.LONGEST}}}?(?:{_MARK.pattern})")
_WHOLE = re.compile(
    rf"time=\S++ level=\S++ (?:source=\S++ )?(?=msg=\S)"
    rf'(?:(?:{_QUOTED}|[^\s="]++)=(?:{_QUOTED}|[^\s"]*+)(?: ++|$))++'
    r'|\[GIN\] [^"]*\| [A-Z]+ +(?:".*"|/\S*) *'
)
_SPLIT_BY_A_RUNTIME = re.compile(r" std(?:out|err) P ")
_UNQUOTABLE = re.compile(r'time=\S{1,40} level=\w{1,9} (?:source=\S{1,99} )?msg="')
_STAMPED = re.compile(
    r"[{\x1e]|\[ *\d+\.\d{6}\]|(?:\S{1,12} {1,2}\d\d?|\d{4}-\d\d-\d\d)[ T]\d\d:\d\d:\d\d[.,]?\d*\S* "
)
_FUNCTION = re.compile(FUNCTION)
_ESCAPE = re.compile(r"\\.")
_KEY = re.compile(r"[a-z_.]{3,40}=")
_BARE_WORDS = re.compile(r'[^\s="]+ [^\s="]+ ')
_ELLIPSIS = re.compile(r'…|\.\.\.(?!"$|" \w+=)')


class Layout:
    """For one log."""

    def __init__(self) -> None:
        self._prefixes = prefixes.Prefixes()
        self._is_bare = False
        self._held: list[str] = []
        self._wrap = self._shortest_piece = 0
        self._keeps_spaces = False
        self._cut_at = 0
        self.cut = 0

    def mend(self, text: str, wanted: list[str], more: bool) -> list[str]:
        """Whole lines. With `more`, the last waits for the next text, in which it may go on.

        The `wanted` lines of the text will do for all of them, while the log shows no damage.
        """
        held, self._held = self._held, []
        own = self._own_lines(lines := held + wanted)
        if self._wrap or self._cut_at or not all(whole for _, _, whole in own):
            own = self._own_lines(lines := held + text.split("\n")[:-1])
        may_have_marks = ">\n" in "\n".join([*lines, ""])
        self._measure_wrap(lines, own)
        if self._wrap:
            lines = self._joined(lines, more)
            own = self._own_lines(lines)
        elif more:
            recent = range(len(lines) - 1, max(len(lines) - _MAX_PIECES, -1), -1)
            last = next((n for n in recent if self._begins_line(lines[n])), len(lines))
            lines, self._held = lines[:last], lines[last:]
        self._trim(lines, [n for n, _, whole in own if n < len(lines) and not whole], may_have_marks)
        return lines

    def _own_lines(self, lines: list[str]) -> list[tuple[int, int, bool]]:
        """The place of each, where its text starts, and whether it is whole."""
        found = []
        for n in compress(count(), ["time=2" in line or "[GIN] " in line for line in lines]):
            line = lines[n]
            if len(line) > _WIDEST or not (mark := _MARK.search(line)):
                continue
            if not (start := mark.start()):
                self._is_bare = True
            elif not ((known := self._prefixes.match(line)) and known.end() == start):
                prefix = line[:start]
                if prefix.endswith("(") or _SPLIT_BY_A_RUNTIME.search(prefix):
                    continue
                if not prefixes.could_be_prefix(prefix, in_doubt=self._is_bare):
                    continue
                self._prefixes.learn(prefix)
            found.append((n, start, bool(_WHOLE.fullmatch(line, start)) and not _ellipsis(line)))
        return found

    def _begins_line(self, line: str) -> bool:
        if self._prefixes.match(line) or _STAMPED.match(line) or _MARK.match(line) or not line:
            return True
        return self._is_bare and bool(_FUNCTION.match(line) or runner.parse(line))

    def _measure_wrap(self, lines: list[str], own: list[tuple[int, int, bool]]) -> None:
        widest = max((len(lines[n]) for n, start, _ in own if lines[n][start] != "["), default=0)
        if widest > 1.5 * self._wrap:  # The log is not wrapped from here on.
            self._wrap, self._shortest_piece, self._keeps_spaces = 0, 0, False
        for n, start, whole in own:
            pieces = lines[n : n + 2]
            if len(pieces) < 2 or (whole and "=" not in pieces[1]) or not _is_full(*pieces, width=widest):
                continue
            del pieces[1]
            for piece in lines[n + 1 : n + _MAX_PIECES]:
                if self._begins_line(piece) or len(piece) > _WIDEST or _UNQUOTABLE.search(piece):
                    break
                pieces.append(piece)
                if any(_WHOLE.fullmatch(glue.join(pieces), start) for glue in ("", " ")):
                    lengths = [len(piece) for piece in pieces[:-1]]
                    self._wrap = max(self._wrap, widest, _NARROWEST, *lengths)
                    self._shortest_piece = min(self._shortest_piece or _WIDEST, *lengths)
                    self._keeps_spaces |= any(piece.endswith(" ") for piece in pieces[:-1])
                    break

    def _joined(self, lines: list[str], more: bool) -> list[str]:
        groups: list[list[str]] = []
        is_quoted, has_quotes, escape = False, False, ""
        for line in lines:
            # After its message, a line of Ollama's has only fields.
            is_other = has_quotes and not is_quoted and _BARE_WORDS.match(line)
            if groups and not is_other and self._continues(groups[-1][-1], line, is_quoted):
                groups[-1].append(line)
            else:
                groups.append([line])
                is_quoted, has_quotes, escape, is_own = False, False, "", bool(_MARK.search(line))
            if is_own:
                unescaped = _ESCAPE.sub("", escape + line)
                is_quoted ^= unescaped.count('"') % 2 == 1
                has_quotes |= '"' in unescaped
                escape = "\\" * unescaped.endswith("\\")
        if more and groups and sum(map(len, groups[-1])) <= 4 * MAX_LINE:
            self._held = groups.pop()
        return [
            "".join(piece + self._glue(piece, after) for piece, after in pairwise(group)) + group[-1]
            for group in groups
        ]

    def _continues(self, before: str, line: str, is_quoted: bool) -> bool:
        # An access line has padding, which may have been stripped where it broke.
        width = self._wrap - _PADDING * (" | " in before)
        if len(before) > self._wrap + 2 or not _is_full(before, line, width=width):
            return False
        # Inside quotes it is a prompt's text, however much it looks like a line of the log.
        return not (_UNQUOTABLE.search(line) if is_quoted else self._begins_line(line))

    def _glue(self, before: str, after: str) -> str:
        """The space at which a line was broken, if it has been stripped since."""
        if self._keeps_spaces:
            return ""
        last, first = before.rpartition(" ")[2], after.partition(" ")[0]
        if "=" in last[:-1] and _KEY.match(first):
            return " "
        is_filled = len(before.encode()) >= self._wrap
        if self._shortest_piece >= self._wrap - 1:  # It breaks at the last column, and not between words.
            return "" if is_filled else " "
        is_long_word = is_filled and len(last + first) > self._wrap and not first.startswith("--")
        return "" if is_long_word or re.search(r"\w-$", last) else " "

    def _trim(self, lines: list[str], broken: list[int], may_have_marks: bool) -> None:
        if broken or self._cut_at:
            widest = max(map(len, lines), default=0)
            if widest > self._cut_at + 1:
                self._cut_at = 0
            if any(len(lines[n]) == widest for n in broken) and not self._wrap:
                self._cut_at = max(widest, self._cut_at)
        cut = set(broken)
        if self._cut_at:
            cut.update(n for n, line in enumerate(lines) if len(line) == self._cut_at)
        if may_have_marks:
            cut.update(n for n, line in enumerate(lines) if line[-1:] == ">" and _has_pagers_mark(line))
        for n in cut:
            lines[n] = _sure_part(lines[n])
        self.cut += len(cut)


def with_plain_line_ends(text: str) -> str:
    """A lone CR ends a line only where nothing else does: a progress bar prints them too."""
    text = _CR_LF.sub("\n", text)
    return text.replace("\r", "\n") if text.count("\n") == 1 and _CR_MARK.search(text) else text


def _is_full(line: str, after: str, *, width: int) -> bool:
    """Whether the next word would not have fitted."""
    return len(line) + 2 + len(after.lstrip().partition(" ")[0]) + line.count("µ") >= width


def _ellipsis(line: str) -> re.Match[str] | None:
    """`systemctl status` puts one at nine tenths of the terminal's width, and keeps the line's end."""
    column = len(line) * 9 // 10
    found = _ELLIPSIS.search(line, max(column - 4, 0))
    return found if found and found.start() <= column + 1 and len(line) <= _WIDEST_TERMINAL else None


def _has_pagers_mark(line: str) -> bool:
    closes_a_tag = line.rfind("<") > line.rfind(">", 0, -1)
    shape = None if closes_a_tag or not _NARROWEST <= len(line) <= _WIDEST else prefixes.SHAPE.search(line)
    return bool(shape and prefixes.could_be_prefix(line[: shape.start()]))


def _sure_part(line: str) -> str:
    """With `>` in place of the last word, so that no pattern takes a part of it for the whole."""
    if ellipsis := _ellipsis(line):
        line = line[: ellipsis.start()]
    line = line.removesuffix(">")
    if (mark := _MARK.search(line)) and mark[0].startswith("["):
        # An access line needs its path.
        return line if re.search(r'"[^"?]*["?]', line) else line[: mark.end() + 16]
    if line.endswith(")") or (line.endswith('"') and not line.endswith('="')):
        return line
    sure, _, word = line.rpartition(" ")
    key, equals, value = word.rpartition("=")
    return f"{sure} {key}=>" if equals and value.isdecimal() else f"{sure} >"
