"""The exporter's own log, in logfmt or JSON."""

import json
import logging
import re
from datetime import UTC, datetime

log = logging.getLogger("ollama_exporter")

_BARE = re.compile(r"[\w.:+/-]+", re.ASCII)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.replace("WARNING", "WARN"),
            "msg": record.getMessage(),
        } | getattr(record, "fields", {})
        if record.exc_info and record.exc_info[1]:
            debugging = log.isEnabledFor(logging.DEBUG)
            fields["err"] = (
                self.formatException(record.exc_info) if debugging else type(record.exc_info[1]).__name__
            )
        if self._as_json:
            return json.dumps(fields)
        return " ".join(
            f"{key}={text if _BARE.fullmatch(text) else json.dumps(text)}" for key, text in fields.items()
        )


def configure(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    # Libraries log every request at INFO, and headers at DEBUG.
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    log.setLevel(level.upper())
