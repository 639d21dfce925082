"""Bounded waits. One that runs into its bound is logged, and counted until the process's next pulse."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

from polystate_core.errors import Unavailable

log = logging.getLogger(__name__)

PARTS = ("database", "mutex", "storage", "socket", "issuer", "webhook")

TRY_THE_DATABASE = "Try again. If it lasts, an admin checks the database, and POLYSTATE_DATABASE_URL."

_uncounted = Counter[str]()
_counting = threading.Lock()


class TimedOut(Unavailable):
    """A wait reached its bound."""


def ran_out(part: str, message: str, remedy: str = "Try again.") -> TimedOut:
    """`part` is what was waited for: one of `PARTS`."""
    log.warning("%s", message, extra={"fields": {"timeout": part}})
    with _counting:
        _uncounted[part] += 1
    return TimedOut(message, remedy)


@contextmanager
def uncounted() -> Iterator[Counter[str]]:
    """The timeouts since the last call. If the block fails, the next call gets them again."""
    with _counting:
        taken = _uncounted.copy()
        _uncounted.clear()
    try:
        yield taken
    except BaseException:
        with _counting:
            _uncounted.update(taken)
        raise


class Turns:
    """First come, first served, and nobody waits for ever. A queue that moves is waited for three times as long."""

    def __init__(self, what: str, seconds: float, places: int = 1) -> None:
        self._what, self._seconds, self._free = what, seconds, places
        self._queue = deque[threading.Event]()
        self._served = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._queue.append(turn := threading.Event())
        for _ in range(3):
            before = self._served
            if turn.wait(self._seconds) or self._served == before:
                break
        with self._lock:
            if turn.is_set():
                return
            self._queue.remove(turn)
        raise busy(self._what)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._served += 1
            if self._queue:
                self._queue.popleft().set()
            else:
                self._free += 1


def busy(what: str) -> TimedOut:
    return ran_out(
        "mutex", f"The coordinator gave up waiting for its turn at {what}, which is busy or stuck."
    )


def slow_database() -> TimedOut:
    return ran_out(
        "database", "The coordinator's database did not answer in time, or was busy.", TRY_THE_DATABASE
    )
