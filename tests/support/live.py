"""Simulated projects that keep time as the released client does: its retries, polling and heartbeats."""

import random
import threading
import time
from contextlib import suppress

import requests

from polystate_core.errors import PolystateError, Unavailable
from tests.support.simulated import SimulatedProject, reply_of


def poll_pause(waited, lease):
    return min(0.1 + waited / 10, 1.0, lease / 4)


class LiveProject(SimulatedProject):
    """Gives up on an attempt after `timeout` seconds, and on the call `patience` seconds after that."""

    def __init__(self, url, token, state, project, *, timeout=20, patience=40):
        super().__init__(url, token, state, project, patience=patience)
        self._url, self._timeout = url, timeout

    @classmethod
    def at(cls, coordinator, state, name, **options):
        return cls(coordinator.url, coordinator.token("apply", state, name), state, name, **options)

    def second_line(self):
        return LiveProject(
            self._url, self.token, self.state, self.name, timeout=self._timeout, patience=self._patience
        )

    def call(self, method, path, token=None, **options):
        headers = {} if "auth" in options else {"Authorization": f"Bearer {token or self.token}"}
        deadline, pause = None, 0.1
        while True:
            try:
                url = next(self._urls) + path
                return reply_of(
                    self._http.request(method, url, headers=headers, timeout=self._timeout, **options)
                )
            except (requests.RequestException, Unavailable):
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, 2.0)

    def close(self):
        self._http.close()


def await_turn(run, seconds=120):
    """Polls until the run no longer waits. It may then be running, or have been cancelled."""
    began = time.monotonic()
    while run.state["status"] == "waiting":
        waited = time.monotonic() - began
        assert waited < seconds, f"run {run.id} still waits for {run.state['waiting_for']}"
        time.sleep(poll_pause(waited, run.state["lease_seconds"]))
        run.heartbeat()
    return run.wait()


class Heartbeats:
    """Keeps a LiveProject's run alive from a thread, on a connection of its own."""

    def __init__(self, run, period=None):
        self.seconds = []  # that each took, answered or not
        self.failures, self.superseded = 0, False
        self._run, self._period = run, period or run.state["lease_seconds"] / 4
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def _beat(self):
        line = self._run.project.second_line()
        while not self._over.wait(self._period):
            sent = time.monotonic()
            self.failures += 1
            with suppress(PolystateError, requests.RequestException):
                reply = line.call("POST", f"/v1/runs/{self._run.id}/heartbeat", self._run.credential)
                self.failures -= 1
                self.superseded |= reply.json()["superseded"] and not self._over.is_set()
            self.seconds.append(time.monotonic() - sent)
        line.close()

    def join(self):
        """After the block, waits for the heartbeat that is under way."""
        self._thread.join()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
