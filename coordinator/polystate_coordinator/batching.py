"""Letting threads that need the same work done share one pass of it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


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
