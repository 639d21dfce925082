"""What a process remembers about runs between their requests."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from polystate_coordinator import waits
from polystate_core.rules.locks import Writer

_POLLS_PER_SECOND = 100


@dataclass
class Line:
    """A state's writers, as they stood a moment ago."""

    first: list[int]  # the numbers of the runs that have waited longest
    rest: set[str]  # the ids of the others
    writers: list[Writer]
    is_outdated: bool = False  # a writer has ended here since
    barred: list[str] = field(default_factory=list)  # why none of them could take the native lock
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def words(self) -> set[str]:
        return {writer.words for writer in self.writers}


class Heard:
    """The runs, by number, whose leases the next pulse renews."""

    def __init__(self) -> None:
        self.missed_one = False  # a heartbeat came, and failed before we knew whose it was
        self._numbers = set[int]()
        self._waiting = Counter[int]()
        self._lock = threading.Lock()

    def add(self, numbers: Iterable[int]) -> None:
        with self._lock:
            self._numbers.update(numbers)

    @contextmanager
    def answering(self, number: int) -> Iterator[None]:
        """A client sends nothing more until it has its answer, so it counts as heard throughout."""
        with self._lock:
            self._waiting[number] += 1
        try:
            yield
        finally:
            with self._lock:
                self._numbers.add(number)
                self._waiting[number] -= 1
                if not self._waiting[number]:
                    del self._waiting[number]

    def take(self) -> list[int]:
        with self._lock:
            numbers, self._numbers = self._numbers, set()
            return list(numbers.union(self._waiting))


class Pace:
    def __init__(self, database_seconds: float) -> None:
        # Fewer than the connections that heartbeats have, so that no crowd of polls takes them all.
        self.turns = waits.Turns("the database", database_seconds, places=2)
        self._next = 0.0
        self._lock = threading.Lock()

    def hold(self, *, most: float) -> float:
        """For how many seconds to hold this poll. None is held until a tenth of a second's worth have come."""
        with self._lock:
            now = time.monotonic()
            self._next = min(max(self._next, now - 0.1) + 1 / _POLLS_PER_SECOND, now + most)
            return max(0.0, self._next - now)
