"""Letting threads that need the same work done share one pass of it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

_REST = 4  # times as long as a pass took, before the next. So long work takes a fifth of the time at most


class SharedPass:
    """Each caller returns after a pass that began after its call, and gets that pass's error."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._joining = threading.Lock()
        self._next: Future[None] | None = None

    def run(self, work: Callable[[], object]) -> None:
        with self._joining:
            leads = self._next is None
            future = self._next = self._next or Future()
        if leads:
            with self._running:
                with self._joining:
                    self._next = None
                try:
                    work()
                    future.set_result(None)
                except BaseException as problem:
                    future.set_exception(problem)
        future.result()


class Later:
    """Work that is done after a pause, on a thread. All who ask for it during the pause share one pass."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._asked: dict[int, Callable[[], bool]] = {}
        self._failed: dict[int, Callable[[], bool]] = {}
        self._rested_at: dict[int, float] = {}
        self._threads: dict[int, threading.Thread] = {}

    def ask(self, key: int, work: Callable[[], bool]) -> None:
        """`work` says whether it succeeded, and must not raise."""
        with self._lock:
            self._asked[key] = work
            if key not in self._threads:
                self._threads[key] = threading.Thread(target=self._keep_up, args=[key], daemon=True)
                self._threads[key].start()

    def _keep_up(self, key: int) -> None:
        while True:
            self._hurry.wait(max(self._seconds, self._rested_at.get(key, 0) - time.monotonic()))
            with self._lock:
                work = self._asked.pop(key)
                self._failed.pop(key, None)
            began = time.monotonic()
            is_done = work()
            self._rested_at[key] = (ended := time.monotonic()) + _REST * (ended - began)
            with self._lock:
                if not is_done:
                    self._failed[key] = work
                if key not in self._asked:
                    del self._threads[key]
                    return

    def finish(self) -> None:
        """Does, with no pause, all that has been asked for and what last failed, and waits for it."""
        for key, work in self._failed.copy().items():
            self.ask(key, work)
        self._hurry.set()
        with self._lock:
            threads = [*self._threads.values()]
        for thread in threads:
            thread.join()
        self._hurry.clear()
