"""A run's heartbeats. None waits so long for its answer that the lease could lapse meanwhile."""

import threading
import time
from collections.abc import Callable

from polystate._http.transport import Exchange, Transport
from polystate_core.errors import PolystateError, Unavailable
from polystate_core.wire import RunState


class Heartbeat:
    def __init__(self, url: str, run: str, credential: str, lease_seconds: float) -> None:
        self.period = lease_seconds / 4
        self._path, self._credential = f"/v1/runs/{run}/heartbeat", credential
        # A coordinator may hold a waiting run's heartbeat for an eighth of the lease.
        self._line = Transport(url, answer_seconds=max(self.period, 1), reached=True)

    def send(self, *, patient: bool) -> RunState:
        exchange = Exchange("POST", self._path, self._credential, {}, None, repeatable=True, patient=patient)
        return self._line.decoded(self._line.send(exchange), RunState)

    def keep_alive(self, over: threading.Event, on_superseded: Callable[[], None]) -> None:
        pause, warned = self.period, False
        while not over.wait(pause):
            began, period = time.monotonic(), self.period
            try:
                if self.send(patient=False).superseded and not warned and not over.is_set():
                    on_superseded()
                    warned = True
            except Unavailable:
                period = min(period, 1)
            except PolystateError:
                pass
            pause = max(0, began + period - time.monotonic())
        self.close()

    def close(self) -> None:
        self._line.close()
