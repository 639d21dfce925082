"""The variables of a run: its environment's files first, then those that it was given."""

from collections.abc import Iterable
from pathlib import Path

from polystate.manifest import Manifest
from polystate.options import Options
from polystate_core.errors import Invalid, Refused
from polystate_core.wording import NOTHING_CHANGED

_AUTOMATIC = ("terraform.tfvars", "terraform.tfvars.json", "*.auto.tfvars", "*.auto.tfvars.json")


def _given_files(options: Options) -> list[str]:
    flags = (flag.partition("=") for flag in options.variable_flags)
    return [*(file for name, _, file in flags if name == "-var-file"), *map(str, options.var_files)]


def of_environment(folder: Path, described: Manifest, *, required: bool) -> list[str]:
    """A saved plan holds the values, so it can be applied where the files are missing."""
    files = described.environment.var_files
    for file in files if required else []:
        _require_file(folder / file, f"The variable file {file} of environment {described.chosen}")
    return [file for file in files if (folder / file).is_file()]


def check(folder: Path, described: Manifest, options: Options) -> None:
    """Refuse a file that is missing, or that another environment lists and this one does not."""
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
