"""gunicorn's threaded worker, changed so that no client can make it wait for ever, or make others wait."""

import errno
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from gunicorn import util
from gunicorn.workers.gthread import TConn, ThreadWorker

from polystate_coordinator import waits

_PAUSE_SECONDS = 0.002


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
    def init_process(self) -> None:
        self._newcomers = ThreadPoolExecutor(1, "newcomers")
        super().init_process()

    def accept(self, listener: socket.socket) -> None:
        """All that wait, before any is served: serving a burst would hold up a heartbeat that came behind it."""
        others = []
        with suppress(BlockingIOError, ConnectionAbortedError):
            while self.nr_conns < self.worker_connections:
                accepted, client = listener.accept()
                self.nr_conns += 1
                sock = _Bounded(fileno=accepted.detach())
                sock.seconds = self.app.settings.socket_seconds
                conn = TConn(self.cfg, sock, client, listener.getsockname())
                if _may_be_heartbeat(sock):
                    self.enqueue_req(conn)
                else:
                    others.append(conn)
        for conn in others:
            self._newcomers.submit(self._let_in, conn)

    def _let_in(self, conn: Any) -> None:
        self.enqueue_req(conn)
        time.sleep(_PAUSE_SECONDS)  # or all would be at work at once, and share the interpreter with nobody

    def handle(self, conn: Any) -> Any:
        keep = super().handle(conn)
        if not keep:
            # gunicorn waits two seconds for the client to close, and would do so on the thread that serves all.
            with suppress(OSError):
                util.close_graceful(socket.fromfd(conn.sock.fileno(), conn.sock.family, conn.sock.type))
            conn.sock.is_over = True
        return keep


def _may_be_heartbeat(new: socket.socket) -> bool:
    try:
        return b"/heartbeat " in new.recv(64, socket.MSG_PEEK)
    except OSError:
        return True  # it has sent nothing yet
