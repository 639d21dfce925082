"""`polystate shim`: launchers that let scripts keep calling `terraform` and `tofu`."""

import os
import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path

import click

from polystate._terraform import binaries
from polystate.cli.tables import say
from polystate_core.errors import Invalid
from polystate_core.wording import NOTHING_CHANGED

_OTHER = {"terraform": "tofu", "tofu": "terraform"}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def shim(folder: Path) -> None:
    """Write `terraform` and `tofu` launchers into DIR, which you then put first on PATH.

    Beside a manifest they go through polystate. Elsewhere they run the real binary.
    """
    for file in (folder / tool for tool in _OTHER):
        if os.path.lexists(file) and not binaries.is_launcher(file):
            raise Invalid(
                f"{file} exists, and is not a launcher.", f"{NOTHING_CHANGED}\nChoose another folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for tool in _OTHER:
        # A launcher that is running goes on reading the file that it opened.
        draft = folder / f".{tool}.{os.getpid()}"
        draft.write_text(_launcher(tool))
        draft.chmod(0o755)
        draft.replace(folder / tool)
    say(f"Wrote terraform and tofu in {folder}. Put it first on PATH:", err=True)
    click.echo(f'export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"')


def _launcher(tool: str) -> str:
    # dash drops a variable with a dash in its name, such as TF_VAR_my-name.
    bash = shutil.which("bash", path=os.defpath)
    text = resources.files(__package__).joinpath("launcher.sh").read_text()
    for name, value in {
        "SHELL": f"{bash} --posix" if bash else "/bin/sh",
        "MARK": binaries.LAUNCHER_MARK,
        "TOOL": tool,
        "OTHER": _OTHER[tool],
        "PYTHON": shlex.quote(sys.executable),
    }.items():
        text = text.replace(f"@{name}@", value)
    return text
