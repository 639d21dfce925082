"""gunicorn's threaded worker, changed so that no client can make it wait for ever, or make others wait."""

import errno
import socket
from contextlib import suppress
from typing import Any, NoReturn

from gunicorn import util
from gunicorn.workers.gthread import ThreadWorker

from polystate_coordinator import waits


class _Bounded(socket.socket):
    seconds: float
    is_over = False  # nothing more is waited for

    def setblocking(self, flag: bool) -> None:
        self.settimeout(self.seconds if flag else 0)

    def recv(self, size: int, flags: int = 0) -> bytes:
        try:
            return b"" if self.is_over else super().recv(size, flags)
        except TimeoutError as problem:
            self._give_up(problem)

    def sendall(self, data: Any, flags: int = 0) -> None:
        """Python's bounds the whole, which would cut off a large state on a slow line."""
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self.send(rest, flags) :]
        except TimeoutError as problem:
            self._give_up(problem)

    def _give_up(self, problem: TimeoutError) -> NoReturn:
        if self.gettimeout() == self.seconds:  # and not a shorter wait of gunicorn's own
            waits.ran_out("socket", "A client fell silent in the middle of a request or its answer.")
            self.is_over = True
            problem.errno = errno.ECONNRESET  # which gunicorn does not log again
        raise problem


class Worker(ThreadWorker):  # type: ignore[misc]
    def enqueue_req(self, conn: Any) -> None:
        if not isinstance(conn.sock, _Bounded):
            conn.sock = _Bounded(fileno=conn.sock.detach())
            conn.sock.seconds = self.app.settings.socket_seconds
        super().enqueue_req(conn)

    def handle(self, conn: Any) -> Any:
        keep = super().handle(conn)
        if not keep:
            # gunicorn waits two seconds for the client to close, and would do so on the thread that serves all.
            with suppress(OSError):
                util.close_graceful(socket.fromfd(conn.sock.fileno(), conn.sock.family, conn.sock.type))
            conn.sock.is_over = True
        return keep
