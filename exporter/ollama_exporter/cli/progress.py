"""A progress bar for reading that may be slow."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ollama_exporter.records.units import printable

Advance = Callable[[Path | str, int, int | None], None]  # what is being read, and bytes done of how many

_SHOW_AFTER = 0.3  # seconds


@contextlib.contextmanager
def progress_bar() -> Iterator[Advance]:
    """Appears only on a terminal, and only once reading has taken a noticeable time."""
    if not sys.stderr.isatty():
        yield lambda what, done, total: None
        return
    import rich.progress

    from ollama_exporter.cli.terminal import console

    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.DownloadColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    bar = rich.progress.Progress(*columns, console=console(stderr=True), transient=True)
    task = bar.add_task("", total=None)
    # A timer, because a source that sends nothing reports no progress either.
    timer = threading.Timer(_SHOW_AFTER, bar.start)
    timer.start()
    try:
        yield lambda what, done, total: bar.update(
            task,
            description=printable(what.name if isinstance(what, Path) else what),
            completed=done,
            total=total,
        )
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
