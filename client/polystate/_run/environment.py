"""Keeping a run to its environment: its workspace, its variable files and its saved plans."""

from collections.abc import Iterable
from pathlib import Path

from polystate._selection import Selection
from polystate._workspace.backend import Backend
from polystate.manifest import Manifest
from polystate.options import Options
from polystate_core.errors import Invalid, Refused
from polystate_core.rules.environments import DEFAULT_WORKSPACE, unknown_workspace
from polystate_core.wording import NOTHING_CHANGED

_AUTOMATIC = ("terraform.tfvars", "terraform.tfvars.json", "*.auto.tfvars", "*.auto.tfvars.json")


def _given_files(options: Options) -> list[str]:
    flags = (flag.partition("=") for flag in options.variable_flags)
    return [*(file for name, _, file in flags if name == "-var-file"), *map(str, options.var_files)]


def var_files(folder: Path, described: Manifest, *, required: bool) -> list[str]:
    """A saved plan holds the values, so it can be applied where the files are missing."""
    files = described.environment.var_files
    for file in files if required else []:
        _require_file(folder / file, f"The variable file {file} of environment {described.chosen}")
    return [file for file in files if (folder / file).is_file()]


def check(folder: Path, described: Manifest, options: Options) -> None:
    """Refuse another workspace, and a file that is missing or that only another environment lists."""
    selected = Selection.read(folder).workspace_in_force
    if selected not in ("", DEFAULT_WORKSPACE, described.workspace):
        raise unknown_workspace(described.env, selected)
    given = _given_files(options)
    for file in given:
        _require_file(folder / file, f"The variable file {file}")
    automatic = (
        [path.name for pattern in _AUTOMATIC for path in folder.glob(pattern)] if described.env else []
    )
    for file in [*given, *automatic]:
        owners = [name for name, each in described.env.items() if _is_among(folder, file, each.var_files)]
        if owners and described.chosen not in owners:
            remedy = "Leave it out, or choose that environment."
            raise Refused(
                f"{file} belongs to environment {owners[0]}, and this is {described.label}.",
                f"{NOTHING_CHANGED}\n{remedy if file in given else 'Terraform reads it by itself. Rename it.'}",
            )


def _require_file(path: Path, name: str) -> None:
    # A pipe would be empty by the second of Terraform's commands, and the defaults would be applied.
    if not (path.is_file() or path == Path("/dev/null")):
        raise Invalid(f"{name} is {'not a plain file' if path.exists() else 'missing'}.", NOTHING_CHANGED)


def _is_among(folder: Path, file: str, listed: Iterable[str]) -> bool:
    """Terragrunt runs in a copy of the folder, and names the files of the original."""
    path = folder / file
    return path.is_file() and any(
        path.samefile(each) or (path.name == each.name and path.read_bytes() == each.read_bytes())
        for each in (folder / name for name in listed)
        if each.is_file()
    )


def backend(described: Manifest, saved: bytes | None) -> Backend:
    """For a new plan, or that of a saved one."""
    state, workspace = described.state, described.workspace
    if saved is None:
        return Backend(state, workspace, is_local=workspace != DEFAULT_WORKSPACE)
    theirs = Backend.of_plan(saved)
    if theirs.state not in ("", state):
        made_for = f"state {theirs.state}"
    elif theirs.workspace != workspace:
        made_for = f"workspace {theirs.workspace}"
    else:
        return theirs
    raise Refused(
        f"This plan was made for {made_for}, and this is {described.label}.",
        f"{NOTHING_CHANGED}\nChoose the plan's environment, or plan again.",
    )
