"""`polystate workspace`: the workspaces are those that the manifest's environments name."""

import dataclasses
import os
from contextlib import suppress
from pathlib import Path

import click

from polystate import manifest
from polystate._selection import Selection
from polystate.cli import options
from polystate.cli.terraform.flag_table import LOCKS, READS_A_COPY
from polystate.cli.terraform.flags import Flags, command
from polystate.manifest import Manifest
from polystate_core.errors import Invalid
from polystate_core.rules import environments
from polystate_core.rules.environments import DEFAULT_WORKSPACE, Undecided
from polystate_core.wording import NOTHING_CHANGED


def _names(written: Manifest) -> list[str]:
    named = {each.workspace for each in written.env.values() if each.workspace}
    return [DEFAULT_WORKSPACE, *sorted(named - {DEFAULT_WORKSPACE})]


def _current(names: list[str]) -> str:
    """What `terraform.workspace` would be. One that the manifest lacks is shown too, since runs refuse it."""
    selected = Selection.read(Path()).workspace_in_force or DEFAULT_WORKSPACE
    with suppress(Undecided):
        return options.manifest_here().workspace if selected in names else selected
    return selected


@command("workspace list", READS_A_COPY)
def list_(flags: Flags) -> None:
    """List the manifest's workspaces."""
    names = _names(manifest.read(Path()))
    current = _current(names)
    click.echo("".join(f"{'*' if name == current else ' '} {name}\n" for name in names))


@command("workspace show", READS_A_COPY)
def show(flags: Flags) -> None:
    """Print the workspace in force."""
    click.echo(_current(_names(manifest.read(Path()))))


def _select(flags: Flags) -> None:
    [name] = flags.arguments
    if os.environ.get("TF_WORKSPACE", "") not in ("", name):
        raise Invalid("TF_WORKSPACE names another workspace, and would override this.", "Unset it.")
    written = manifest.read(Path())
    if name not in _names(written):
        raise environments.unknown_workspace(written.env, name)
    selected = dataclasses.replace(Selection.read(Path()), workspace=name)
    with suppress(Undecided):  # it refuses one that another choice contradicts
        manifest.in_environment(written, selected, options.named_environment())
    selected.save(Path())
    click.echo(f'Switched to workspace "{name}".')


@command("workspace select", f"or-create {READS_A_COPY}", "NAME")
def select(flags: Flags) -> None:
    """Choose the environment that has this workspace."""
    _select(flags)


@command("workspace new", f"{LOCKS} state {READS_A_COPY}", "NAME")
def new(flags: Flags) -> None:
    """The same as select: a workspace is made by adding it to the manifest."""
    _select(flags)


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def delete() -> None:
    """Refused: a workspace goes by leaving the manifest."""
    raise Invalid(
        "A workspace is an environment of the manifest, and its state holds other projects too.",
        f"{NOTHING_CHANGED}\nDestroy this project in it, then take its [env.NAME] table out of polystate.toml.",
    )


workspace = click.Group(
    "workspace", [list_, show, select, new, delete], help="Choose an environment by its workspace."
)
