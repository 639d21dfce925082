"""Terraform's commands that touch no state, and so go to the real binary as they were typed."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from polystate import manifest
from polystate._run import stateless
from polystate._terraform import binaries
from polystate._terraform.terraform import CALLED_IN, TOKENS


def become(args: Sequence[str], *, own_flags: bool = False) -> NoReturn:
    """With `own_flags`, `args` hold those of TF_CLI_ARGS already."""
    hidden = (*TOKENS, "TF_CLI_ARGS") if own_flags else TOKENS
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    path = binaries.locate(os.environ)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a program inherits that
    env["POLYSTATE_RUNNING_IN"] = str(Path.cwd())
    if called_in := env.pop(CALLED_IN, None):
        args = [f"-chdir={Path.cwd()}", *args]
        os.chdir(called_in)
    os.execve(path, [path, *args], env)


class _AsTyped(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return []

    def invoke(self, ctx: click.Context) -> int:
        args = [str(self.name), *ctx.args]
        if manifest.path(Path()).exists() and not {"-h", "-help", "--help"} & set(args):
            if self.name == "providers":
                return 1 if stateless.run_on_empty_state(Path(), args) else 0
            if self.name in ("validate", "test", "modules"):
                stateless.install_used_modules(Path())
        become(args)


version, fmt, get, validate, test, providers, modules = map(
    _AsTyped, ("version", "fmt", "get", "validate", "test", "providers", "modules")
)
