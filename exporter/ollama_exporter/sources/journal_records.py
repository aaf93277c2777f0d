"""Journal entries, in the shape that both ways of reading them give."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ollama_exporter.records.logs import MAX_LINE, Entry, LogBatch, Origin, journal_message
from ollama_exporter.records.values import integer

Match = Sequence[str]  # FIELD=value terms, all of which must hold
Record = Mapping[str, Any]  # an entry's fields

RUN_FIELDS = ("_SYSTEMD_INVOCATION_ID", "_BOOT_ID", "_PID")  # which tell one run of a unit from another
CONTAINER_FIELD = "CONTAINER_NAME"  # The engine writes these entries, so their user is not Ollama's.


def batch_of(records: Iterable[Record], writer: str, until: str | None) -> tuple[LogBatch, str]:
    """The records up to the cursor `until`, and the last one's cursor. With no such end they are live."""
    field, _, name = writer.partition("=")
    entries: list[Entry] = []
    too_long, uid, cursor = 0, None, ""
    for record in records:
        message, ours = journal_message(record), record.get(field) == name
        if len(message) > MAX_LINE:
            too_long += 1
        else:
            origin = Origin.OLLAMA if ours else Origin.SYSTEM
            entries.append((message, origin, int(record["__REALTIME_TIMESTAMP"]) / 1e6))
        if ours and uid is None and field != CONTAINER_FIELD:
            uid = integer(str(record.get("_UID")))
        if (cursor := record["__CURSOR"]) == until:
            break
    return LogBatch(live=until is None, entries=entries, too_long=too_long, uid=uid), cursor
