"""What a process remembers about waiting runs between their polls."""

import threading
import time
from dataclasses import dataclass, field
from functools import cached_property

from polystate_core.rules.locks import Writer

_POLLS_PER_SECOND = 100


@dataclass
class Line:
    """A state's writers, as they stood a moment ago."""

    writers: list[Writer]
    barred: list[str] = field(default_factory=list)  # why none of them could take the native lock
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def words(self) -> set[str]:
        return {writer.words for writer in self.writers}


class Pace:
    def __init__(self) -> None:
        self._next = 0.0
        self._lock = threading.Lock()

    def hold(self, *, most: float) -> float:
        """For how many seconds to hold this poll. None is held until a tenth of a second's worth have come."""
        with self._lock:
            now = time.monotonic()
            self._next = min(max(self._next, now - 0.1) + 1 / _POLLS_PER_SECOND, now + most)
            return max(0.0, self._next - now)
