"""Each process's newest known version of each state, already split into entries."""

import ctypes
import platform
import threading
from collections import OrderedDict
from typing import NamedTuple

from polystate_core.state.statefile import StateFile

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc gives threads heaps of their own, and what an evicted state frees in one is lost to the others."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class Cached(NamedTuple):
    file: StateFile  # its serial is the version's number
    key: str  # the version's patch key, which tells it from another history's version of that number


class StateCache:
    """Bounded in bytes. The state last used stays even if it alone is larger."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: OrderedDict[int, Cached] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, state_id: int) -> Cached | None:
        with self._lock:
            if state_id in self._held:
                self._held.move_to_end(state_id)
            return self._held.get(state_id)

    def put(self, state_id: int, cached: Cached) -> None:
        with self._lock:
            held = self._held.get(state_id)
            if held is None or held.file.serial < cached.file.serial:
                self._held[state_id] = cached
            self._held.move_to_end(state_id)
            while (
                len(self._held) > 1 and sum(each.file.size for each in self._held.values()) > self._max_bytes
            ):
                self._held.popitem(last=False)

    def drop(self, state_id: int) -> None:
        with self._lock:
            self._held.pop(state_id, None)
