"""The server's output: one line for each intervention, as text or as JSON."""

import json
import logging
import sys
import time
from datetime import UTC, datetime

from loopguard.events import Event, Sink, TimelineEvent
from loopguard.text import clean

log = logging.getLogger("loopguard")

_DETAILS = ("detector", "count", "budget", "percent", "gate", "passed", "phase", "approval")


class LogSink(Sink):
    def emit(self, event: Event) -> None:
        if isinstance(event, TimelineEvent):
            fields = {"event": event.kind, "session": event.session, "reason": event.reason}
            fields |= {name: value for name, value in event.details().items() if name in _DETAILS}
            log.info("%s", clean(event.text, 2000), extra={"fields": fields})


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        kind = fields.get("event") or record.levelname.lower()
        words = (
            time.strftime("%H:%M:%S"),
            f"{kind:12}",
            fields.get("session"),
            record.getMessage(),
        )
        line = clean(" ".join(filter(None, words)), 4000)
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up(log_format: str, handler: logging.Handler | None = None) -> None:
    """Log to standard output. A command that brings its own `handler` gets only warnings."""
    log.setLevel(logging.WARNING if handler else logging.INFO)
    handler = handler or logging.StreamHandler(sys.stdout)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)  # or they would be the only lines that are not JSON
