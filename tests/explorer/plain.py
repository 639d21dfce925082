"""What plain Terraform would do with some code and a state. No part of polystate takes part."""

import json
import subprocess
from typing import NamedTuple

from tests.explorer import configs, views
from tests.explorer.addresses import under
from tests.support import tools


class Change(NamedTuple):
    action: str
    address: str
    source: str  # its address in the state, before any `moved` block
    id: str | None


class Rejected(Exception):
    """Terraform reports errors."""


def run(world, binary, folder, *args):
    return subprocess.run(
        [tools.tool(binary), *args], cwd=folder, env=world.env, capture_output=True, text=True, timeout=120
    )


def prepare(folder, files):
    """Writes all that `init` would, which saves starting it."""
    configs.write(folder, files)
    records = [
        {"Key": ".".join(path), "Source": f"./{path[-1]}" if path else "", "Dir": "/".join(path) or "."}
        for path in files
    ]
    (folder / ".terraform" / "modules").mkdir(parents=True, exist_ok=True)
    (folder / ".terraform" / "modules" / "modules.json").write_text(json.dumps({"Modules": records}))


def plan(world, binary, files, state, flags=()):
    folder = world.folder / "plain"
    prepare(folder, files)
    (folder / "terraform.tfstate").write_text(json.dumps(state | {"outputs": {}, "check_results": None}))
    done = run(world, binary, folder, "plan", "-json", "-lock=false", *flags)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode:
        raise Rejected(
            "; ".join(each["@message"] for each in lines if each["@level"] == "error") or done.stderr
        )
    # The refresh names each object at its new address. A plan to destroy does not tell the old one.
    refreshed = {
        each["hook"]["resource"]["addr"]: each["hook"].get("id_value")
        for each in lines
        if each["type"] == "refresh_start"
    }
    ids = {each.address: each.id for each in views.instances(state)}
    sources = {id_: address for address, id_ in ids.items()}
    changes = []
    for change in (each["change"] for each in lines if each["type"] == "planned_change"):
        address = change["resource"]["addr"]
        id_ = refreshed.get(address) or ids.get(change.get("previous_resource", {}).get("addr", address))
        changes.append(Change(change["action"], address, sources.get(id_, address), id_))
    return changes


def plan_for(world, project, intent, view):
    """The changes for that project's code, objects and flags."""
    state = views.only(
        view.file, lambda at: view.owner(at) == project.name or view.is_offered(at, project.name)
    )
    files = configs.files_of(intent.config)
    try:
        return plan(world, project.binary, files, state, intent.flags)
    except Rejected:
        if not intent.targets:
            raise
    # Terraform wants every pending move among the targets. polystate adds some, or never serves their objects.
    flags = [flag for flag in intent.flags if not flag.startswith("-target=")]
    return [
        change
        for change in plan(world, project.binary, files, state, flags)
        if under(intent.targets, change.address) or under(intent.targets, change.source)
    ]
