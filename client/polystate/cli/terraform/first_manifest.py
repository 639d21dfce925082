"""Working out a manifest for a folder that has none."""

import os
from pathlib import Path

from polystate import manifest
from polystate._code import code
from polystate._terraform.terraform import Terraform
from polystate.coordinator import Coordinator
from polystate.manifest import Manifest
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Invalid, Refused
from polystate_core.rules import coverage
from polystate_core.wire import checked_name


def write(folder: Path, state: str | None, project: str | None) -> Manifest:
    """What other projects own goes under `uses`, or under `skips`. A block that is added later is claimed."""
    root = code.read(folder, tofu=Terraform.find(folder).is_tofu)
    if not root.files:
        raise Invalid(
            f"There is no Terraform code in {folder.absolute()}.", "Run this in a root module's folder."
        )
    state = state or os.environ.get("POLYSTATE_STATE", "").strip()
    coordinator = Coordinator.from_env(state or None, project)
    identity = coordinator.identity()
    state = state or identity.state
    if not state:
        raise Invalid("There is no manifest here, and no state is named.", "Run: polystate init --state NAME")
    state, project = (
        checked_name("state", state),
        checked_name("project", project or identity.project or folder.resolve().name),
    )
    if identity.projects and not coverage.matching([project], identity.projects):
        raise Refused(
            f"Your token does not cover project {project}. It covers {', '.join(identity.projects)}.",
            "No manifest was written. Run: polystate init --project NAME",
        )
    claims = coordinator.owners(state)
    mine = AddressSet.parse(row.address for row in claims if row.project == project)
    theirs = AddressSet.parse(row.address for row in claims if row.project != project)
    declared = list(map(parse, root.declared))
    uses = [each for each in declared if each.is_root_call and theirs.covers(each)]
    skips = [each for each in declared if each not in uses and theirs.overlapping(each)]
    owns = [str(part) for each in skips for part in mine.overlapping(each)]
    made = Manifest(state, project, list(map(str, uses)), owns or None, skips=list(map(str, skips)) or None)
    manifest.write(folder, made)
    return made
