"""Finding the program to run, and telling the real binary from a wrapper or one of our launchers."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from polystate_core.errors import Invalid

LAUNCHER_MARK = "# A launcher that `polystate shim` wrote."  # its second line

# Anything smaller is a version manager's script, which can run another version without changing itself.
_REAL_BINARY_BYTES = 30_000_000


def is_real(path: Path) -> bool:
    # Version managers written in Go or Rust are large too, but are linked to under the tool's name.
    name = path.resolve().name
    is_named = name.startswith(("terraform", "tofu")) and not name.startswith("terraform-provider-")
    return is_named and path.stat().st_size > _REAL_BINARY_BYTES


def is_launcher(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1024).split(b"\n")[1:2] == [LAUNCHER_MARK.encode()]
    return False


def locate(env: Mapping[str, str]) -> str:
    """Never a launcher, which would call polystate again."""
    chosen = env.get("POLYSTATE_TERRAFORM", "").strip()
    names = [chosen, Path(chosen).name] if is_launcher(Path(chosen)) else [chosen]
    for name in names if chosen else ["terraform", "tofu"]:
        for folder in os.get_exec_path(env):
            if (found := shutil.which(name, path=folder or os.curdir)) and not is_launcher(Path(found)):
                return str(Path(found).absolute())
    raise Invalid(
        f"POLYSTATE_TERRAFORM names {chosen}, which is not a program that can be run."
        if chosen
        else "Neither terraform nor tofu is on PATH.",
        "Install Terraform or OpenTofu, and put it on PATH or name it in POLYSTATE_TERRAFORM.",
    )
