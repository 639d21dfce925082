"""The one clock of a deployment: the database's. SQLite's is that of the machine."""

import time
from datetime import UTC, datetime

_offset: float | None = None  # from this process's monotonic clock


def now() -> datetime:
    return datetime.fromtimestamp(time.time() if _offset is None else time.monotonic() + _offset, UTC)


def follow(reading: float, asked_at: float) -> None:
    """The database read its clock between `asked_at` and now. Ours moves no more than that demands."""
    global _offset
    least, most = reading - time.monotonic(), reading - asked_at
    _offset = least if _offset is None else min(max(_offset, least), most)


def skew() -> float:
    """How many seconds this machine's own clock is ahead."""
    return time.time() - now().timestamp()
