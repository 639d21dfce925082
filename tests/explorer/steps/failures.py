"""Applies that go wrong half way, and recovering from them."""

import os
import shutil
import signal
from contextlib import suppress

import psutil

from tests.explorer import excuses
from tests.explorer.configs import new_block
from tests.explorer.dice import MODULES, need, step
from tests.explorer.driver import Line, Ran
from tests.explorer.world import Interrupted
from tests.support.waiting import eventually


def _has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def _interrupt(world, project, name, identity, mishap, *, survives=True, **env):
    """Adds a module and applies. `mishap` gets the run's id, once Terraform has built an object."""
    need(not project.interrupted and name not in [*project.config.blocks, *project.config.uses])
    project.config.declare(name, new_block(name, identity, ["terraform_data.x"]))
    launcher, cloud = world.product.background, world.cloud
    event = world.begin(project, ["apply", "-auto-approve", "-parallelism=1"])
    cloud.hold()
    try:
        world.launch(launcher, project, event.args, **env)
        eventually(lambda: cloud.is_holding() or launcher.has_ended(), 130)
        if not cloud.is_holding():
            return world.end(event, launcher.finish())
        [run] = [row["id"] for row in world.ask("GET", "runs", params={"active": "true"})]
        said = mishap(run) or ""
    finally:
        cloud.let_go()
    ran = launcher.finish()
    eventually(lambda: _has_ended(cloud.terraform_pid))
    if world.ask("GET", "runs", params={"active": "true"}):
        # Rather than wait for its lease to lapse. The second time ends the wait of any new owner.
        for _ in range(2):
            world.meanwhile("unlock", run)
    event.interrupted = True
    project.interrupted = Interrupted(run, excuses.forgotten_by_plan(event))

    def mark(built):
        for thing in built:
            thing.waits_in = run
        if not survives:
            excuses.write_off(built)

    return world.end(event, Ran(ran.code, ran.text + said), mark)


def _new_module(dice):
    return {"name": dice.free_name([], MODULES), "identity": dice.identity()}


@step(1, _new_module, apply=0.7)
def kill_client(world, project, name, identity):
    """Terraform is stopped by the watchdog, and writes late."""

    def mishap(run):
        os.kill(world.product.background.pid, signal.SIGKILL)
        eventually(lambda: _has_ended(world.cloud.terraform_pid))

    return _interrupt(world, project, name, identity, mishap)


@step(0.7, _new_module, apply=0.7)
def kill_all(world, project, name, identity):
    """As when the machine fails. What Terraform had not saved is lost, as it would be without polystate."""

    def mishap(run):
        for pid in (world.cloud.terraform_pid, world.product.background.pid):
            os.kill(pid, signal.SIGKILL)

    return _interrupt(world, project, name, identity, mishap, survives=False)


@step(2, _new_module, delete_private=0.35, apply=0.4, recover_dry_run=0.4, discard=0.15, recover=0.7)
def cut_off(world, project, name, identity):
    """The coordinator goes out of reach, so Terraform leaves errored.tfstate."""
    line = Line(world.coordinator.port)
    try:
        env = {"POLYSTATE_URL": line.url, "POLYSTATE_RETRY_SECONDS": "0"}
        return _interrupt(world, project, name, identity, lambda run: line.cut(), **env)
    finally:
        line.cut()


def _unlocking(dice):
    heir = dice.choice([None, dice.other(), dice.other()])
    if dice.chance(0.3):
        dice.queue((dice.choice(["discard", "resolve"]), dice.project.name))
    elif dice.chance(0.8):
        dice.queue(
            *[("recover_dry_run", dice.project.name)] * dice.chance(0.2), ("recover", dice.project.name)
        )
    return _new_module(dice) | {"to": heir}


@step(2, _unlocking, take_over=0.5)
def unlock(world, project, name, identity, to):
    """The admin ends the run while it applies, and may assign the new module to another project."""

    def mishap(run):
        world.meanwhile("unlock", run)
        return to and world.meanwhile("assign", name, to)

    return _interrupt(world, project, name, identity, mishap)


@step(0.5, apply=0.8)
def delete_private(world, project):
    need((project.folder / ".polystate").exists())
    shutil.rmtree(project.folder / ".polystate")


@step(3, apply=0.5)
def recover(world, project):
    return world.run(project, "recover", need(project.interrupted).id)


@step(1)
def recover_dry_run(world, project):
    return world.run(project, "recover", need(project.interrupted).id, "--dry-run")


@step(2, apply=0.5)
def discard(world, project):
    return world.run(project, "recover", need(project.interrupted).id, "--discard")


@step(2, apply=0.5)
def resolve(world, project):
    return world.run(None, "admin", "resolve", str(need(world.view.kept)[0]["id"]), "--note=Given up")
