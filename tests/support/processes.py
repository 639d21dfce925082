"""A server process on a loopback port, which can be stopped, frozen, killed and started again."""

import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from tests.support.waiting import eventually

_RANDOM = random.SystemRandom()


def free_port():
    """Below the ports that the kernel gives to clients, so that none takes it while its server restarts."""
    for port in _RANDOM.sample(range(10000, 32000), 50):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("There is no free port on 127.0.0.1.")


@contextmanager
def refusing_port():
    """A port that is ours, and on which nothing answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def answers(url):
    try:
        return requests.get(url, timeout=10).ok
    except requests.RequestException:
        return False


class Process:
    """A subclass gives `spawn` and `is_ready`. `with` starts it, and at the end kills it and removes its folder."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"polystate-{type(self).__name__.lower()}-"))
        self.port = free_port()
        self.process = None
        self._log = self.folder / "output.log"
        self._log.touch()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def popen(self, command, **options):
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )

    def start(self, *, wait=True):
        if not self.is_running:
            self.process = self.spawn()
        if wait:
            eventually(self._has_started, 120)
        return self

    def _has_started(self):
        if not self.is_running:
            raise RuntimeError(f"{type(self).__name__} exited with {self.process.returncode}:\n{self.log}")
        return self.is_ready()

    def stop(self):
        """Ask it to end. Returns its exit code."""
        if self.is_running:
            self.process.send_signal(self.stop_signal)
        return self.process.wait(120)

    def freeze(self):
        """SIGSTOP for it and all its descendants, as when its machine is paused. Returns them."""
        family = [psutil.Process(self.process.pid)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.suspend()  # first, so that it starts no child behind our back
                family += member.children()
        return family

    def thaw(self):
        parent = psutil.Process(self.process.pid)
        for member in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                member.resume()

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield self
        finally:
            self.thaw()

    def kill(self):
        """SIGKILL for it and all its descendants, as when its machine fails."""
        if not self.is_running:
            return
        family = self.freeze()
        for member in reversed(family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        eventually(lambda: all(map(_has_ended, family)))

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
