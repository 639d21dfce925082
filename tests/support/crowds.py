"""Hundreds of clients at little cost: runs that wait for their turn, and uploads that stop half way."""

import asyncio
import json
import re
import resource
import secrets
import select
import socket
import threading
import time
from dataclasses import dataclass, field

from tests.support.live import poll_pause


def allow_many_sockets():
    """Processes that start afterwards inherit the limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def head(path, token, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {token}", *headers]
    return "\r\n".join([*lines, "Content-Type: application/json", "", ""]).encode()


@dataclass
class Waiter:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    credential: str = field(default_factory=lambda: secrets.token_hex(24))
    status: str = "opening"  # then the run's, or the code of the error that ended it
    polls: int = 0
    started: float | None = None  # when it learned of its turn, on the monotonic clock


class Waiters:
    """Runs that poll as the client does, each on its own connection. In its turn, each ends at once."""

    def __init__(self, port):
        self.all = []
        self._port = port
        self._tasks = []  # the loop holds them only weakly
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def add(self, project, checkout, seconds=120):
        """Returns once its run is open, so that the order of `all` is the queue's."""
        waiter, opened = Waiter(), threading.Event()
        self.all.append(waiter)
        living = asyncio.run_coroutine_threadsafe(self._live(waiter, project, checkout, opened), self._loop)
        living.add_done_callback(lambda _: opened.set())
        if not opened.wait(seconds):
            raise TimeoutError(f"Opening run number {len(self.all)} took more than {seconds} s.")
        return waiter

    async def _live(self, waiter, project, checkout, opened):
        self._tasks.append(asyncio.current_task())
        line, path = _Line(self._port), f"/v1/runs/{waiter.id}"
        asked = {"id": waiter.id, "credential": waiter.credential, "mode": "apply", "command": "apply"}
        try:
            state = await line.post(
                f"{project.path}/runs",
                project.token,
                asked | {"origin": project.origin, "checkout": checkout},
            )
            began = time.monotonic()
            while True:
                waiter.status = state["error"]["code"] if "error" in state else state["status"]
                opened.set()
                if waiter.status != "waiting":
                    break
                await asyncio.sleep(poll_pause(time.monotonic() - began, state["lease_seconds"]))
                state = await line.post(f"{path}/heartbeat", waiter.credential)
                waiter.polls += 1
            if waiter.status == "running":
                waiter.started = time.monotonic()
                ended = await line.post(f"{path}/finish", waiter.credential, {"status": "done"})
                waiter.status = ended["error"]["code"] if "error" in ended else "done"
        finally:
            line.close()

    async def _cancel(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._cancel(), self._loop).result(60)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _Line:
    """One keep-alive connection. A request is repeated while it is dropped or answered with 503."""

    def __init__(self, port):
        self._port, self._reader, self._writer = port, None, None

    async def post(self, path, token, body=None):
        data, pause = b"" if body is None else json.dumps(body).encode(), 0.1
        while True:
            try:
                if not self._writer:
                    self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._writer.write(head(path, token, f"Content-Length: {len(data)}") + data)
                headers = await self._reader.readuntil(b"\r\n\r\n")
                reply = await self._reader.readexactly(
                    int(re.search(rb"(?i)content-length: (\d+)", headers)[1])
                )
                if b"connection: close" in headers.lower():
                    self.close()
                if headers.split()[1] != b"503":
                    return json.loads(reply)
            except (OSError, asyncio.IncompleteReadError):
                self.close()
            await asyncio.sleep(pause)
            pause = min(pause * 2, 2.0)

    def close(self):
        if self._writer:
            self._writer.close()
        self._writer = None


class StalledUploads:
    """Each announces a whole state, sends half of it, and falls silent."""

    def __init__(self, port):
        self._port, self._sockets, self._answers = port, [], {}

    def add(self, run, data):
        line = socket.create_connection(("127.0.0.1", self._port), timeout=60)
        self._sockets.append(line)
        announcement = head(f"/v1/runs/{run.id}/tfstate", run.credential, f"Content-Length: {len(data)}")
        line.sendall(announcement + data[: len(data) // 2])

    def answers(self):
        """The status of each that has been answered by now, or None if it was only closed."""
        for line in self._sockets:
            if line not in self._answers and has_news(line):
                self._answers[line] = status_from(line)
        return list(self._answers.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for line in self._sockets:
            line.close()


def has_news(line):
    poller = select.poll()
    poller.register(line, select.POLLIN)
    return bool(poller.poll(0))


def status_from(line):
    try:
        words = line.recv(64).split()
    except ConnectionError:
        return None
    return int(words[1]) if words else None
