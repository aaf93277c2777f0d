"""Knows the lines that were read before: in a copy, an overlapping extract, or a file that was rewritten."""

import math
from collections import Counter

_FOLLOWED = 4096  # lines to remember of a log that never ends, and up to as many again
OUT_OF_ORDER = 5.0  # seconds by which a log's lines can be


class Repeats:
    """A line counts as often as it occurs in any one reading. One with no time goes by the dated line before.

    Of a `followed` log only the newest lines are kept, and all that is older is taken to have been read.
    """

    def __init__(self, followed: bool = False, piped: bool = False) -> None:
        self._followed, self._piped = followed, piped
        self._read: list[int] = []
        self._read_before: list[int] = []
        self._due: Counter[int] = Counter()  # read earlier, and not yet met in this reading
        self._first: int | None = None
        self._dated: int | None = None
        self._newest = self._newest_before = self._forgotten = -math.inf
        self._is_rereading = self._is_forgotten = False
        self.needed_from = -math.inf  # No later reading has a line from before this.

    @property
    def at_head(self) -> bool:
        return self._dated is None

    def begin_again(self) -> None:
        self._due, self._dated = Counter(self._read_before + self._read), None
        self._is_rereading, self._is_forgotten = bool(self._due), False

    def has_dated(self, line: str, time: float) -> bool:
        key = hash(line)
        # A pipe does not say when its writer starts over, but then an old line comes again.
        is_old = self._piped and not self._is_rereading and time < self._newest - OUT_OF_ORDER
        if is_old and (key == self._first or key in self._read or key in self._read_before):
            self.begin_again()
        self._dated = key
        self._first = self._first or key
        if self._is_rereading:
            self._is_forgotten = time <= self._forgotten
            if self._take(key) or self._is_forgotten:
                return True
            if time > self._newest + OUT_OF_ORDER:
                self._due, self._is_rereading = Counter(), False
        if self._followed and len(self._read) >= _FOLLOWED:
            self._read_before, self._read = self._read, []
            self._forgotten, self._newest_before = self._newest_before, self._newest
        if time >= self.needed_from - OUT_OF_ORDER:
            self._newest = max(self._newest, time)
            self._read.append(key)
        else:
            self._dated = 0
        return False

    def has_undated(self, line: str) -> bool:
        if self._dated == 0 or (self._dated is None and self._followed):
            return False
        key = hash((self._dated, line))
        if self._is_rereading and (self._take(key) or self._is_forgotten):
            return True
        if not self._followed or len(self._read) < 4 * _FOLLOWED:
            self._read.append(key)
        return False

    def _take(self, key: int) -> bool:
        is_due = self._due.get(key, 0) > 0
        if is_due:
            self._due[key] -= 1
        return is_due
