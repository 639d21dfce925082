"""Turning signals into the one SIGINT that lets Terraform stop and save its state."""

import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from polystate._terraform import signalling


class Interrupts:
    """The requests to stop one command, and the process that must hear of them."""

    def __init__(self) -> None:
        self.count = 0
        self._deferred = False
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        """While no process runs, SIGTERM and SIGHUP raise KeyboardInterrupt too, so that clean-up happens."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Signals raise nothing here: they are counted, and passed to the process being followed."""
        self._deferred = True
        try:
            with self.caught():
                yield
        finally:
            self._deferred, self._process = False, None

    def follow(self, process: subprocess.Popen[bytes]) -> None:
        missed, self._process = self.count, process
        if missed:
            signalling.interrupt(process.pid)

    def stop(self) -> None:
        """Ask for a graceful stop, from any thread."""
        if not self.count:
            self._forward()

    def _forward(self) -> None:
        self.count += 1
        if (process := self._process) and process.returncode is None:
            signalling.interrupt(process.pid)

    def _on_signal(self, number: int, _frame: object) -> None:
        # CI follows SIGINT with SIGTERM, and a second SIGINT makes Terraform exit without saving.
        if self.count and number != signal.SIGINT:
            return
        self._forward()
        if not self._deferred:
            raise KeyboardInterrupt
