"""Logs as one JSON object to a line."""

import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec

# The request, run or job that this thread is working on.
context: ContextVar[dict[str, object] | None] = ContextVar("log context", default=None)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **(context.get() or {}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # Not the exception's own text: a library may quote a state's values in it.
            line["exception"] = record.exc_info[0].__qualname__
            line["stack"] = [
                f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(record.exc_info[2])
            ]
        return msgspec.json.encode(line).decode()


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("polystate_coordinator", "polystate_workers"):
        logging.getLogger(name).setLevel(logging.INFO)
