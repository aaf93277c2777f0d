"""Lines that were read but not understood. While there are any, a report gives no all-clear."""

from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import plural


def doubts(snapshot: Snapshot) -> list[str]:
    counts, found = snapshot.log_counts.values(), []
    if cut := sum(count.cut for count in counts):
        found.append(
            f"A pager or terminal cut {plural(cut, 'line')} short, so figures and events may be missing; "
            f"save the log again with `journalctl -u {snapshot.unit} --no-pager > FILE`."
        )
    if failed := sum(count.failed for count in counts):
        found.append(
            f"The exporter failed on {plural(failed, 'line')} and read the rest; "
            "run with --log.level=debug and report it."
        )
    return found
