"""The product under test: its coordinators, its command line, and the binaries that it runs."""

import itertools
import json
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.explorer import truth
from tests.support import releases, tools
from tests.support.coordinators import Served
from tests.support.waiting import eventually

BINARIES = ["terraform", "tofu"]
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None

# Terraform keeps the wrapper's process id, so signals reach it. The version is asked for only once.
_WRAPPER = """#!/bin/bash
case $1 in
  version) printf %s {banner}; exit ;;
  apply) echo $$ > "$CLOUD/pid"; exec {binary} "$@" > >(tee -a "$CLOUD/{log}") ;;
  plan) if [ -n "$HIDE_EXIT_2" ]; then {binary} "$@"; code=$?; exit $((code == 2 ? 0 : code)); fi ;;
esac
exec {binary} "$@"
"""


class Ran(NamedTuple):
    code: int
    text: str


class Launcher:
    """Runs one `polystate` command at a time."""

    def __init__(self, python, log):
        self._log, self.pid = log, None
        script = Path(__file__).with_name("launcher.py")
        self._server = subprocess.Popen(
            [python, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )

    def start(self, args, folder, env, answer=None):
        asked = {"args": args, "folder": str(folder), "env": env, "answer": answer, "log": str(self._log)}
        self._server.stdin.write(json.dumps(asked).encode() + b"\n")
        self.pid = int(self._server.stdout.readline())

    def has_ended(self):
        return bool(select.select([self._server.stdout], [], [], 0)[0])

    def finish(self):
        return Ran(int(self._server.stdout.readline()), self._log.read_text(errors="replace"))

    def close(self):
        self._server.kill()
        self._server.communicate()


class Line:
    """A way to a port on loopback, which can be cut."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class _Coordinator(Served):
    @property
    def data(self):
        return Path(self.env["POLYSTATE_DATA_DIR"])

    def wait_for_jobs(self):
        """A sweep in the background must not land in the middle of a later step."""
        eventually(
            lambda: (
                not any(
                    job["status"] == "running" or (job["status"] == "queued" and not job["error"])
                    for job in self.admin("GET", "/v1/jobs", params={"limit": 5})
                )
            )
        )


class Product:
    """One commit of polystate, or with None this checkout. It serves one history after another."""

    def __init__(self, commit=None):
        self.commit = commit
        self._bin = releases.installed(commit) if commit else Path(sys.executable).parent
        self._coordinators, self._numbers = {}, itertools.count()

    def __enter__(self):
        with ExitStack() as stack:
            made = tempfile.TemporaryDirectory(prefix="polystate-explorer-", dir=_MEMORY)
            self.folder = Path(stack.enter_context(made))
            # The processes are short, so collecting their garbage is time lost.
            self.env = tools.offline_env(self.folder / "home") | {"GOGC": "off", "GOMAXPROCS": "1"}
            self.foreground, self.background = (
                Launcher(self._bin / "python", self.folder / f"{name}.log") for name in ("first", "second")
            )
            stack.callback(self.foreground.close)
            stack.callback(self.background.close)
            self.wrappers = {name: self._wrap(name) for name in BINARIES}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _wrap(self, name):
        binary, path = tools.tool(name), self.folder / name
        banner = subprocess.check_output([binary, "version"], env=self.env, text=True)
        path.write_text(
            _WRAPPER.format(binary=shlex.quote(binary), banner=shlex.quote(banner), log=truth.APPLY_LOG)
        )
        path.chmod(0o755)
        return str(path)

    def says(self, words):
        """Whether the commit's code has these words. This checkout is taken to, so that it skips no step."""
        if not self.commit:
            return True
        search = [
            "git",
            "grep",
            "--quiet",
            "--fixed-strings",
            words,
            self.commit,
            "--",
            "client",
            "coordinator",
        ]
        return subprocess.run(search, cwd=tools.ROOT, check=False).returncode == 0

    def new_folder(self):
        return self.folder / f"history-{next(self._numbers)}"

    def coordinator(self, grace):
        """With no grace, what is forgotten goes at once. With a long one, it can be taken back."""
        if grace not in self._coordinators:
            started = _Coordinator(
                self._bin / "polystate",
                POLYSTATE_DATA_DIR=self.folder / f"data-{grace}",
                POLYSTATE_GRACE_SECONDS=grace,
                POLYSTATE_SWEEP_SECONDS=10**6,
            )
            self._coordinators[grace] = self._stack.enter_context(started)
        return self._coordinators[grace]
