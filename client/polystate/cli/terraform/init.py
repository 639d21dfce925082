"""`polystate init`: a first manifest, the environment that -backend-config chooses, and Terraform's `init`."""

import dataclasses
import os
from pathlib import Path

from polystate import manifest
from polystate._run import stateless
from polystate._selection import Selection
from polystate._terraform import streams
from polystate.cli import options
from polystate.cli.terraform import first_manifest, plain
from polystate.cli.terraform.commands import project_of
from polystate.cli.terraform.flag_table import INIT
from polystate.cli.terraform.flags import Flags, command
from polystate.manifest import Manifest
from polystate_core.errors import Invalid
from polystate_core.rules import environments
from polystate_core.rules.environments import DEFAULT_WORKSPACE, Undecided


@command("init", INIT)
def init(flags: Flags) -> None:
    """Prepare this folder, and write a missing polystate.toml."""
    here, state, project = Path(), flags.last("state"), flags.last("project")
    asked = flags.options(for_init=True)
    if state and (other := os.environ.get("POLYSTATE_STATE", "").strip()) not in ("", state):
        raise Invalid(
            f"POLYSTATE_STATE is {other}, which overrides the manifest, and --state is {state}.",
            "Nothing was changed.\nFirst run: unset POLYSTATE_STATE",
        )
    if not manifest.path(here).exists():
        _write_manifest(state, project)
    written = manifest.read(here)
    selected = _selection_after(flags, written)
    try:
        described = manifest.in_environment(written, selected, options.named_environment())
    except Undecided:
        described = None
    named = described or written
    if state not in (None, named.state) or project not in (None, named.project):
        raise Invalid(
            f"{manifest.path(here)} names another state or project.", "Edit it, or leave out the flags."
        )
    selected.save(here)
    if flags.last("backend") == "false":
        own = [*asked.init_flags, *asked.display_flags, *asked.variable_flags]
        plain.become(["init", "-backend=false", *flags.written("input"), *own], own_flags=True)
    elif described:
        project_of(described).init(asked)
    else:
        streams.tell("No environment is chosen yet, so only modules and providers are installed.")
        stateless.init(here, written.uses, asked)


def _write_manifest(state: str | None, project: str | None) -> None:
    made = first_manifest.write(Path(), state, project)
    uses = f" It uses {', '.join(made.uses)}." if made.uses else ""
    skips = f" It skips {', '.join(made.skips)}, where other projects have claims." if made.skips else ""
    streams.tell(
        f"Wrote {manifest.path(Path())} for project {made.project} in state {made.state}.{uses}{skips}"
    )


def _selection_after(flags: Flags, written: Manifest) -> Selection:
    selected = Selection.read(Path())
    fits, strange = environments.by_backend_config(written.env, flags.all("backend-config"))
    if strange and fits:
        streams.tell(f"No environment lists this -backend-config, so it has no effect: {', '.join(strange)}.")
    elif strange:
        streams.tell(
            f"Warning: -backend-config ({', '.join(strange)}) does not choose the state: polystate.toml does. "
            "To have it choose, list it under `backend_config` in an [env.NAME] table."
        )
    if not fits:
        return dataclasses.replace(selected, backend=()) if flags.on("reconfigure") else selected
    # A workspace belongs to its backend, so one that was selected on another does not carry over.
    # One that no environment has stays, so that runs go on refusing it.
    elsewhere = {DEFAULT_WORKSPACE, *(each.workspace for each in written.env.values())}
    elsewhere -= {written.env[name].workspace or DEFAULT_WORKSPACE for name in fits}
    if selected.workspace not in elsewhere:
        return Selection(selected.workspace, tuple(fits))
    streams.tell(f"Workspace {selected.workspace} does not go with this -backend-config, so it is left.")
    return Selection("", tuple(fits))
