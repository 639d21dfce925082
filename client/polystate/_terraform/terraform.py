"""Finding the Terraform or OpenTofu binary, and running it."""

import os
import re
import selectors
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from polystate._terraform import streams, watchdog
from polystate._terraform.interrupts import Interrupts
from polystate_core.errors import Invalid, PolystateError

_OLDEST = {"Terraform": (1, 5), "OpenTofu": (1, 9)}
_BANNER = re.compile(r"^(Terraform|OpenTofu) v(\d+)\.(\d+)\.(\d+)", re.MULTILINE)
_ERROR = re.compile(
    rb"^(?:\x1b\[\d+m|\xe2\x94\x82 ?|(?<=m) )*Error: ", re.MULTILINE
)  # perhaps coloured, in a box
_JSON_ERROR = re.compile(rb'^\{"@level":"error"', re.MULTILINE)
_END_OF_CLI_CONFIG_PROBLEMS = b"may not behave as intended"  # those never stop Terraform
# Anything smaller is a shim, such as tfenv's, which can run another version without changing itself.
_REAL_BINARY_BYTES = 30_000_000
# These could point Terraform at another state, get round the guard, or hand a provider our token.
_SCRUBBED = (
    "TF_CLI_ARGS",
    "TF_HTTP_",
    "TF_DATA_DIR",
    "POLYSTATE_TOKEN",
    "POLYSTATE_ADMIN_TOKEN",
    "POLYSTATE_ID_TOKEN",
)


class Completed(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def reported_error(self) -> bool:
        """Terraform 1.15 reports a variable file that it cannot read, plans with the defaults, and exits 0."""
        own = self.stderr.rpartition(_END_OF_CLI_CONFIG_PROBLEMS)[2]
        return bool(_ERROR.search(own) or _JSON_ERROR.search(self.stdout))


class Terraform:
    """One binary, for the length of one command. Once interrupted, it starts nothing more."""

    def __init__(self, path: str, env: Mapping[str, str]) -> None:
        self.path = path
        self.is_tofu = False
        self.version = (0, 0, 0)
        self.interrupts = Interrupts()
        self.cut_short = False  # a process ended with no chance to save its state
        self._env = {name: value for name, value in env.items() if not name.startswith(_SCRUBBED)}
        self._env["TF_IN_AUTOMATION"] = "1"

    @classmethod
    def find(cls, folder: Path, *, env: Mapping[str, str] = os.environ, cache: Path | None = None) -> Self:
        """The binary that `env` selects for `folder`. Its version is remembered in the file `cache`."""
        terraform = cls(_locate(env), env)
        terraform._identify(folder, cache)
        return terraform

    @property
    def name(self) -> str:
        return "OpenTofu" if self.is_tofu else "Terraform"

    def run(
        self, args: Sequence[str], *, cwd: Path, env: Mapping[str, str] | None = None, echo: bool = False
    ) -> Completed:
        """Run to the end, whatever signal arrives. If one did, raise KeyboardInterrupt afterwards."""
        if self.interrupts.count:
            raise KeyboardInterrupt
        with self.interrupts.deferred():
            process = self._start(args, cwd, {**self._env, **(env or {})}, echo)
            self.interrupts.follow(process)
            with process, watchdog.watching(process):
                stdout, stderr = _collect(process, echo)
                code = process.wait()
        self.cut_short = code < 0 or self.interrupts.count > 1
        if self.interrupts.count:
            raise KeyboardInterrupt
        return Completed(code, stdout, stderr)

    def _start(
        self, args: Sequence[str], cwd: Path, env: Mapping[str, str], echo: bool
    ) -> subprocess.Popen[bytes]:
        try:
            # In a session of its own, the terminal's signals reach it only through us, and so only once.
            return subprocess.Popen(
                [self.path, *args],
                cwd=cwd,
                env=env,
                stdin=None if echo and streams.has_terminal() else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as problem:
            raise PolystateError(
                f"{self.path} could not be started: {problem}.", "Check it, or set POLYSTATE_TERRAFORM."
            ) from None

    def _identify(self, folder: Path, cache: Path | None) -> None:
        facts = Path(self.path).stat()
        key = f"{self.path} {facts.st_size} {facts.st_mtime_ns}\n"
        # Version managers written in Go or Rust are large too, but are linked to under the tool's name.
        real = facts.st_size > _REAL_BINARY_BYTES and Path(self.path).resolve().name.startswith(
            ("terraform", "tofu")
        )
        remembered = cache.read_text(errors="replace") if cache and real and cache.is_file() else ""
        banner = _BANNER.search(remembered) if remembered.startswith(key) else None
        if not banner:
            banner = self._ask_version(folder)
            if cache and real:
                cache.write_text(f"{key}{banner.group()}\n", errors="replace")
        self.is_tofu = banner[1] == "OpenTofu"
        self.version = (int(banner[2]), int(banner[3]), int(banner[4]))
        if self.version < _OLDEST[self.name]:
            raise Invalid(
                f"{self.path} is {banner.group()}, and polystate needs Terraform 1.5 or OpenTofu 1.9, or later.",
                "Install a newer one, and put it on PATH or name it in POLYSTATE_TERRAFORM.",
            )

    def _ask_version(self, folder: Path) -> re.Match[str]:
        done = self.run(["version"], cwd=folder, env={"CHECKPOINT_DISABLE": "1"})
        if banner := _BANNER.search(done.stdout.decode(errors="replace")):
            return banner
        said = done.stderr.decode(errors="replace").strip()[:500]
        raise Invalid(
            f"{self.path} does not answer `version` as Terraform or OpenTofu does.\n{said}".rstrip(),
            "Name the right binary in POLYSTATE_TERRAFORM.",
        )


def _locate(env: Mapping[str, str]) -> str:
    chosen = env.get("POLYSTATE_TERRAFORM", "").strip()
    for name in [chosen] if chosen else ["terraform", "tofu"]:
        if found := shutil.which(name, path=env.get("PATH")):
            return str(Path(found).absolute())
    raise Invalid(
        f"POLYSTATE_TERRAFORM names {chosen}, which is not a program that can be run."
        if chosen
        else "Neither terraform nor tofu is on PATH.",
        "Install Terraform or OpenTofu, and put it on PATH or name it in POLYSTATE_TERRAFORM.",
    )


def _collect(process: subprocess.Popen[bytes], echo: bool) -> tuple[bytes, bytes]:
    """Read in chunks, not lines: a prompt ends without a newline."""
    assert process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, (stdout, sys.stdout))
        selector.register(process.stderr, selectors.EVENT_READ, (stderr, sys.stderr))
        while selector.get_map():
            for key, _ in selector.select():
                collected, stream = key.data
                chunk = os.read(key.fd, 1 << 16)
                collected += chunk
                if not chunk:
                    selector.unregister(key.fileobj)
                elif echo:
                    streams.write(stream, chunk)
    return bytes(stdout), bytes(stderr)
