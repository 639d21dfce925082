"""Counts that a process gathers in memory, so that counting waits for nothing."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Key(NamedTuple):
    name: str
    state: str
    label: str


class Tallies:
    def __init__(self) -> None:
        self._counts: defaultdict[Key, float] = defaultdict(float)
        self._lock = threading.Lock()

    def add(self, name: str, state: str = "", label: str = "", amount: float = 1) -> None:
        with self._lock:
            self._counts[Key(name, state, label)] += amount

    @contextmanager
    def taken(self) -> Iterator[dict[Key, float]]:
        """All that was counted. If the block fails, it is put back."""
        with self._lock:
            counts, self._counts = self._counts, defaultdict(float)
        try:
            yield counts
        except BaseException:
            for key, amount in counts.items():
                self.add(*key, amount)
            raise
