"""Waits for open files to change, so that a quiet log costs no wakings."""

import contextlib
import os
from collections.abc import Iterable

from ollama_exporter.sources.waiting import until_readable

_MODIFY, _ATTRIB, _MOVE_SELF = 0x2, 0x4, 0x800  # Deleting a file changes its attributes.


class Changes:
    """Where inotify is used up, or blind as on NFS, waiting simply lasts until its timeout."""

    def __init__(self, descriptors: Iterable[int]) -> None:
        import ctypes  # not needed where the log is the journal

        self.works = False  # It has reported a change.
        libc = ctypes.CDLL(None)
        self._queue: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for descriptor in descriptors:
            libc.inotify_add_watch(
                self._queue, b"/proc/self/fd/%d" % descriptor, _MODIFY | _ATTRIB | _MOVE_SELF
            )

    def wait(self, timeout: float) -> bool:
        changed = until_readable(self._queue, timeout)
        if changed:
            os.read(self._queue, 65536)
            self.works = True
        return changed

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._queue)
