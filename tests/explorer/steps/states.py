"""Editing a project's part of the state by hand."""

import json
import shutil

from tests.explorer import configs, excuses, plain, views
from tests.explorer.addresses import covers
from tests.explorer.configs import Config, new_block
from tests.explorer.dice import MODULES, RESOURCES, need, step
from tests.explorer.steps import edits
from tests.explorer.steps.runs import consent

_COPY = "copy.tfstate"


@step(2, lambda dice: {"address": dice.address(whole=0.4), "flags": consent(dice)}, apply=0.5)
def state_rm(world, project, address, flags):
    return world.run(project, "state", "rm", *flags, address)


def _marking(dice):
    found = dice.one(dice.world.view.part_of(dice.project.name), lambda each: each.address)
    return {"command": dice.choice(["taint", "taint", "untaint"]), "address": found.address}


@step(1, _marking, apply=0.6)
def mark(world, project, command, address):
    return world.run(project, command, address)


def _moving(dice):
    name = dice.address(whole=1)
    new = dice.free_name([], MODULES if name in MODULES else RESOURCES)
    return {"name": name, "new": new, "code_too": dice.chance(0.7)}


@step(1.5, _moving, apply=0.6)
def state_mv(world, project, name, new, code_too):
    event = world.run(project, "state", "mv", name, new)
    config = project.config
    if event.done and code_too and name in config.blocks and new not in [*config.blocks, *config.uses]:
        edits.rename(world, project, [], name, new)
        config.moved.pop()
    return event


@step(3, add=0.6, state_push=0.9)
def state_pull(world, project):
    need(world.view.part_of(project.name))
    event = world.run(project, "state", "pull")
    if event.done:
        text = event.ran.text  # with any notes before it
        file, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        (project.folder / _COPY).write_text(json.dumps(file))
        project.pulled = {each.id for each in views.instances(file)}
    return event


def _pushing(dice):
    drop = dice.address(whole=0.3) if dice.chance(0.4) else None
    return {"drop": drop, "edits": dice.choice([1, 3, 5]), "flags": ["-force"] * dice.chance(0.3)}


@step(2, _pushing, apply=0.4)
def state_push(world, project, drop, edits, flags):
    """Each of Terraform's edits of the copy raises its serial by one."""
    need(project.pulled)
    file = json.loads((project.folder / _COPY).read_text())
    file = views.only(file, lambda at: not (drop and covers(drop, at))) | {"serial": file["serial"] + edits}
    (project.folder / _COPY).write_text(json.dumps(file))
    return world.run(project, "state", "push", *flags, _COPY)


@step(0.8, lambda dice: {"name": dice.free_name([], MODULES), "identity": dice.identity()}, apply=1)
def local_state(world, project, name, identity):
    """A branch with one new module, which plain Terraform has applied to a terraform.tfstate of its own."""
    need(project.folder.exists() and not (project.folder / "terraform.tfstate").exists())
    project.keep_branch()
    project.config = Config({name: new_block(name, identity, ["terraform_data.x"])})
    folder = world.folder / "local"
    plain.prepare(folder, configs.files_of(project.config))
    plain.run(world, project.binary, folder, "apply", "-auto-approve").check_returncode()
    shutil.move(folder / "terraform.tfstate", project.folder)
    excuses.write_off(world.cloud.look()[0])
