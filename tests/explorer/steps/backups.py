"""Taking the database or the shared file back in time, and doing what the admin is then told to."""

import json
import re
import shlex
import sqlite3
from contextlib import closing

from tests.explorer.checks import Violation
from tests.explorer.dice import need, step
from tests.explorer.views import View
from tests.explorer.world import ADMIN

# Words that a commit's client or coordinator has from the feature on.
_MENDS, _BRINGS_BACK = "admin state mend", "An older copy was put over"

_CHANGES = ["add", "apply", "assign", "release_to", "release", "release_forget", "share", "retire"]


def _then(last):
    """A few steps that change objects or ownership, and then `last`."""

    def choose(dice):
        name = dice.project.name
        between = dice.choices(_CHANGES, k=dice.choice([1, 2, 3]))
        dice.queue(*((kind, name) for kind in [*between, "resize", "apply", last]))
        return {}

    return choose


def _records(world):
    return closing(sqlite3.connect(world.coordinator.data / "records.sqlite", timeout=60))


def _rows(world, table, columns):
    query = f"SELECT {columns} FROM {table} WHERE state_id = (SELECT id FROM states WHERE name = ?)"
    with _records(world) as records:
        return set(records.execute(query, [world.state]))


def _standing(world):
    """What a restore of the database must not change, once it is mended."""
    view = View.of(world.coordinator, world.state)
    return {
        "owners": {(at, row["project"], *row["offered_to"]) for at, row in view.claims.items()},
        "forgotten": _rows(world, "forgotten", "address"),
        "shares": _rows(world, "shares", "address, grants, published, withdrawn"),
        "objects": set(view.instances),
    }


def _compare(world, kind, command, was, now):
    if changed := was ^ now:
        addresses = ", ".join(sorted({each[0] for each in changed}))
        world.violations.append(Violation(kind, command, f"Not as before the backup came back: {addresses}."))


@step(2, _then("restore_database"))
def dump_database(world, project):
    """Histories take a coordinator in turn, so the dump holds every other state as its history left it."""
    need(world.product.says(_MENDS))
    world.coordinator.wait_for_jobs()
    world.dump = world.folder / "dump.sqlite"
    with _records(world) as records, closing(sqlite3.connect(world.dump)) as dump:
        records.backup(dump)
    world.dumped_tokens = {each.token for each in world.projects.values()}


def _put_dump_back(world, forgotten):
    """Consent that has been withdrawn since is made old, so that only the mismatch holds back a sweep."""
    world.coordinator.wait_for_jobs()
    with closing(sqlite3.connect(world.dump)) as dump, closing(sqlite3.connect(":memory:")) as aged:
        dump.backup(aged)
        with aged:
            aged.execute(
                "UPDATE forgotten SET since = datetime(since, '-2 days') "
                "WHERE state_id = (SELECT id FROM states WHERE name = ?) "
                "AND address NOT IN (SELECT value FROM json_each(?))",
                [world.state, json.dumps([address for [address] in forgotten])],
            )
        with _records(world) as records:
            aged.backup(records)
    for each in world.projects.values():
        if each.token not in world.dumped_tokens:
            each.token = world.coordinator.token("apply", world.state, each.name)


@step(1, apply=0.7)
def restore_database(world, project):
    """A sweep comes between the restore and the mending. The same dump may be restored again later."""
    need(world.dump)
    world.run(None, "admin", "sweep")  # what is due goes now, and not by the sweep that mending starts
    event = world.begin(None, ["admin", "state", "mend", world.state, "-auto-approve"])
    before = _standing(world)
    _put_dump_back(world, before["forgotten"])
    world.meanwhile("sweep")
    swept = set(View.of(world.coordinator, world.state).instances)
    _compare(world, "pruned-before-mending", "admin sweep", before["objects"], swept)

    ran = world.as_admin(*event.args)
    world.coordinator.wait_for_jobs()
    for what, now in _standing(world).items():
        _compare(world, f"mending-changed-{what}", event.command, before[what], now)
    if ran.code:
        world.violations.append(Violation("mending-failed", event.command, ran.text))
    world.tally["restores of the database that needed mending"] += "is mended" in ran.text
    return world.end(event, ran)


def _shared_file(world):
    return world.coordinator.data / "states" / world.state / "terraform.tfstate"


@step(2, _then("put_copy_back"))
def copy_file(world, project):
    need(world.product.says(_BRINGS_BACK))
    world.copy = world.coordinator.pull(world.state)


@step(1, apply=0.7)
def put_copy_back(world, project):
    """Entries that nobody owns may stay as the copy has them, since no conflict is opened for those."""
    need(world.copy and json.loads(world.copy)["resources"] != world.view.file["resources"])
    world.coordinator.wait_for_jobs()
    event = world.begin(None, ["conflicts"])
    _shared_file(world).write_bytes(world.copy)
    ran = world.as_admin(*event.args)
    if advice := re.search(r"polystate (admin restore --undo \d+.*)", ran.text):
        world.transcript.append((ADMIN, event.args, ran))
        event.args, event.advised = [*shlex.split(advice[1]), "-auto-approve"], True
        ran = world.as_admin(*event.args)
        world.tally["older copies of the file that were undone"] += not ran.code
    world.coordinator.wait_for_jobs()
    was, now = event.before, View.of(world.coordinator, world.state)
    _compare(world, "copy-changed-objects", event.command, set(was.at(*was.claims)), set(now.at(*was.claims)))
    return world.end(event, ran)
