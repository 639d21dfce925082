"""Planning, applying and destroying."""

from tests.explorer.dice import need, step
from tests.explorer.steps import edits
from tests.explorer.world import SAVED_PLAN


def consent(dice):
    return ["--allow-dependents"] if dice.chance(0.1) else []


def _has_work(world, project):
    need(project.config.blocks or world.view.claims_of(project.name))


@step(5)
def apply(world, project):
    _has_work(world, project)
    return world.run(project, "apply", "-auto-approve")


def _narrowing(dice):
    if dice.chance(0.25):
        found = dice.world.view.part_of(dice.project.name)
        return {"flags": [f"-replace={dice.one(found, lambda each: each.address).address}"]}
    return {"flags": [f"-target={dice.address()}"]}


@step(2, _narrowing)
def apply_part(world, project, flags):
    _has_work(world, project)
    return world.run(project, "apply", "-auto-approve", *flags)


@step(1, lambda dice: {"address": dice.address()})
def apply_rest(world, project, address):
    need(project.binary == "tofu")
    _has_work(world, project)
    return world.run(project, "apply", "-auto-approve", f"-exclude={address}")


@step(1, apply=0.4)
def refresh(world, project):
    need(world.view.part_of(project.name))
    return world.run(project, "refresh")


@step(1, apply=0.5)
def switch_workspace(world, project):
    project.workspace = "" if project.workspace else "blue"


def _destroying(dice):
    return {"flags": [f"-target={dice.address(whole=0.3)}"] * dice.chance(0.65) + consent(dice)}


@step(3, _destroying, apply=0.3)
def destroy(world, project, flags):
    _has_work(world, project)
    return world.run(project, "destroy", "-auto-approve", *flags)


@step(
    1.5,
    lambda dice: {"command": dice.choice(["apply", "destroy"]), "answer": dice.choice(["no", "no", "yes"])},
)
def prompt(world, project, command, answer):
    _has_work(world, project)
    return world.run(project, command, answer=answer)


def _planning(dice):
    flags = _narrowing(dice)["flags"] if dice.chance(0.25) else ["-destroy"] * dice.chance(0.2)
    if dice.chance(0.8):
        dice.queue(*[("resize", dice.other())] * dice.chance(0.3), ("apply_saved", dice.project.name))
    return {"flags": flags}


@step(2, _planning)
def save_plan(world, project, flags):
    _has_work(world, project)
    return world.run(project, "plan", f"-out={SAVED_PLAN}", *flags)


@step(2)
def apply_saved(world, project):
    need(project.saved)
    return world.run(project, "apply", SAVED_PLAN)


@step(4, edits.importing, apply=0.5)
def import_(world, project, **chosen):
    return world.run(project, "import", *edits.declare_for_import(world, project, **chosen))


@step(0)
def catch_up(world, project):
    """An apply, if one is due."""
    need(not world.is_applied(project))
    return world.run(project, "apply", "-auto-approve")


@step(0)
def clear_the_way(world, project):
    """`register`, if that is what its last refusal asked for."""
    refusal = need(world.refusal)
    need(refusal.project is project and "run: polystate register" in refusal.ran.text)
    world.refusal = None
    return world.run(project, "register")


def everyone_applies(world):
    """The steps after which promise 7 can usually be checked. Owners of shares go first."""
    names = sorted(world.projects, key=lambda name: not world.projects[name].config.shares)
    first = [
        (kind, name)
        for name in names
        for kind in ("recover", "tidy", "catch_up", "clear_the_way", "catch_up")
    ]
    return [{"do": kind, "project": name} for kind, name in first + [("catch_up", name) for name in names]]
