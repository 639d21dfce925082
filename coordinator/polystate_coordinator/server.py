"""Serving the application with gunicorn."""

import gc
import logging
import resource
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from polystate_coordinator import queues
from polystate_coordinator.app import create_app
from polystate_coordinator.services.base.pulse import Pulse
from polystate_coordinator.settings import Settings
from polystate_coordinator.stack import Stack
from polystate_core.errors import Invalid

log = logging.getLogger(__name__)

_FILES_PER_REQUEST = 3  # its socket, an idle one, and one that it opens
_OTHER_FILES = 128


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as problem:
        raise Invalid(
            f"Cannot listen on {host} port {port}: {getattr(problem, 'strerror', None) or problem}.",
            "Choose another with --host or --port.",
        ) from None


def _within_open_files(settings: Settings) -> Settings:
    """A process may often have only 1,024 files open until it asks, and gunicorn ends one that runs out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_PER_REQUEST * settings.max_connections + _OTHER_FILES
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        except (ValueError, OSError):
            allowed = soft
    if allowed == wanted:
        return settings
    most = max(8, (allowed - _OTHER_FILES) // _FILES_PER_REQUEST)
    log.warning(
        "This process may open only %s files, so it serves %s requests at once. For all of "
        "POLYSTATE_MAX_CONNECTIONS, raise its limit to %s.",
        allowed,
        most,
        wanted,
    )
    return msgspec.structs.replace(settings, max_connections=most)


class _Log(Logger):  # type: ignore[misc]
    """gunicorn's own lines go through our handler, so that they are JSON too."""

    def setup(self, cfg: object) -> None:
        self.error_log.propagate = True
        self.error_log.setLevel("INFO")


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, listener: socket.socket, processes: int) -> None:
        self.settings = settings = _within_open_files(settings)
        self._finishing: list[Callable[[], None]] = []
        self._options = {
            "bind": f"fd://{listener.detach()}",
            "workers": processes,
            # Made as they are needed. `app` keeps some free for heartbeats.
            "threads": settings.max_connections,
            "worker_connections": 2 * settings.max_connections,  # the other half are idle ones, kept alive
            "worker_class": "polystate_coordinator.sockets.Worker",
            "timeout": 120,
            "keepalive": 95,  # longer than clients and load balancers keep an idle connection
            "limit_request_line": 8190,
            "graceful_timeout": 25,  # most hosts kill a process 30 s after they ask it to stop
            "forwarded_allow_ips": "",  # POLYSTATE_PROXIES decides what to believe
            "control_socket_disable": True,
            "logger_class": _Log,
            "post_worker_init": self._start_pulse,
            "worker_exit": self._finish,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        """Runs in each process after the fork, because connections and threads do not survive a fork."""
        stack = Stack(self.settings)
        self._finishing = [stack.puts.finish]
        self._pulse = Pulse(stack, "coordinator")
        if not self.settings.redis_url:
            self._finishing.append(queues.start_job_thread(stack))
        app = create_app(stack)
        gc.freeze()  # keeps the collector from rescanning all loaded code in the middle of a request
        return app

    def _start_pulse(self, worker: Any) -> None:
        self._pulse.is_listening = lambda: worker.alive and worker.nr_conns < worker.worker_connections
        self._pulse.start()

    def _finish(self, _arbiter: object, _worker: object) -> None:
        for finish in self._finishing:
            finish()
