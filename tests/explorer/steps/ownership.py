"""Changes of who owns what, by a project or by the admin."""

from tests.explorer.dice import need, step
from tests.explorer.steps.runs import consent


@step(2)
def register(world, project):
    need(project.config.blocks or world.view.claims_of(project.name))
    return world.run(project, "register")


@step(3, lambda dice: {"address": dice.address(whole=0.8), "to": dice.other()}, take_over=0.9)
def release_to(world, project, address, to):
    return world.run(project, "release", address, "--to", to)


def _giving_up(dice):
    return {"address": dice.address(whole=0.75), "flags": consent(dice)}


@step(1, _giving_up, assign=0.6)
def release(world, project, address, flags):
    return world.run(project, "release", address, *flags)


@step(1.5, _giving_up, sweep=0.3, apply=0.4, undo_sweep=0.3)
def release_forget(world, project, address, flags):
    return world.run(project, "release", address, "--forget", *flags)


def _assigning(dice):
    return {"address": dice.address(anyones=True, whole=0.5), "to": dice.choice(list(dice.world.projects))}


@step(2.5, _assigning, take_over=0.7, list_owns=0.15)
def assign(world, project, address, to):
    return world.run(None, "admin", "assign", address, to)


@step(1, _giving_up, sweep=0.3, undo_sweep=0.3)
def forget(world, project, address, flags):
    return world.run(None, "admin", "forget", address, *flags)


def _retiring(dice):
    return {"flags": dice.choice([["--to", dice.other()], ["--to", dice.other()], ["--forget"], []])}


@step(1, _retiring)
def retire(world, project, flags):
    need(world.view.claims_of(project.name))
    return world.run(None, "admin", "retire", project.name, *flags)


@step(0.7, lambda dice: {"flags": ["--dry-run"] * dice.chance(0.3)})
def sweep(world, project, flags):
    return world.run(None, "admin", "sweep", *flags)


@step(1.5, assign=0.6)
def undo_sweep(world, project):
    sweeps = need([row["version"] for row in world.ask("GET", "history") if row["kind"] == "sweep"])
    return world.run(None, "admin", "restore", "--undo", str(sweeps[0]), "-auto-approve")


def _restoring(dice):
    """Often of a project that had the block in focus earlier."""
    rows = [row for row in dice.world.ask("GET", "history") if row["project"]]
    near = [
        row for row in rows if dice.focus and any(dice.focus in at for at in row["added"] + row["changed"])
    ]
    name = dice.one(near if near and dice.chance(0.7) else rows)["project"]
    return {"project": name, "back": dice.choice([1, 1, 2, 3]), "dry_run": dice.chance(0.1)}


@step(4, _restoring, apply=0.6)
def restore(world, project, back, dry_run):
    versions = [row["version"] for row in world.ask("GET", "history", params={"project": project.name})]
    need(len(versions) > 1)
    version = str(versions[min(back, len(versions) - 1)])
    flag = "--dry-run" if dry_run else "-auto-approve"
    return world.run(None, "admin", "restore", "--project", project.name, "--version", version, flag)
