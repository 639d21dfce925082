"""An older copy is put over the shared file."""

import json

import pytest

from polystate_core.errors import WrongMoment
from tests.support.repos import call
from tests.support.simulated import resource


def undo(prod):
    """As the conflicts advise."""
    [command] = {row["commands"][0] for row in prod.get("conflicts") if row["kind"] == "outside-write"}
    assert command.startswith("polystate admin restore --undo ")
    return prod.post("restore", undo=int(command.split()[4]))


def details(prod):
    return {row["address"]: row["detail"] for row in prod.get("conflicts")}


@pytest.mark.parametrize("recovers_first", [False, True])
def test_writes_of_a_running_apply_are_named_and_come_back(prod, recovers_first):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": 1})
    held, old = prod.version(), prod.file.read_bytes()
    other = b.apply({"module.b": "b"}, outputs={"url": "new"})
    run = a.open(["module.a"])
    run.write({"module.a": 2})
    prod.file.write_bytes(old)
    with pytest.raises(WrongMoment):
        run.write({"module.a": 4})
    run.finish("failed")

    said = {row["address"]: row["detail"] for row in prod.get("conflicts") if row["kind"] == "outside-write"}
    assert f"left the file: version {held + 1} (run {other.id})." in said["module.b"]
    assert f"file: version {held + 2} (run {run.id})." in said["module.a"]
    steps = [lambda: undo(prod), lambda: a.recover(run.id)]
    for step in reversed(steps) if recovers_first else steps:
        step()

    assert prod.contents() == {"module.a": {n: f"value-{n}" for n in range(4)}, "module.b": "b"}
    assert json.loads(prod.file.read_bytes())["outputs"]["url"]["value"] == "new"
    assert prod.conflicts() == []


def test_undoing_keeps_later_writes_and_a_plain_repos_own_work(prod):
    a = prod.project("a")
    a.apply({"module.a": "first", "module.other": "first"})
    stale = json.loads(prod.file.read_bytes())
    a.apply({"module.a": "second", "module.other": "first"})
    run = a.open(["module.other"])
    stale["resources"].append(resource("module.plain", "theirs"))
    prod.file.write_text(json.dumps(stale | {"serial": stale["serial"] + 1}))
    assert list(details(prod)) == ["module.a"]
    run.write({"module.other": "later"})
    run.finish()

    undo(prod)

    assert prod.contents() == {"module.a": "second", "module.other": "later", "module.plain": "theirs"}


def test_destroyed_object_that_the_copy_brings_back_leaves_again(prod):
    a = prod.project("a")
    a.apply({"module.a": "a", "module.gone": "gone"})
    old = prod.file.read_bytes()
    run = a.open(["module.a", "module.gone"])
    run.write({"module.a": "a"})
    run.finish()
    a.register(["module.a"])
    assert prod.owners() == {"module.a": "a"}
    prod.file.write_bytes(old)

    assert run.id in details(prod)["module.gone"]
    undo(prod)

    assert (prod.contents(), prod.conflicts()) == ({"module.a": "a"}, [])


def test_very_old_copy_names_the_newest_writes_and_all_come_back(prod):
    old, run = prod.file.read_bytes(), prod.project("a").open(["module.a"])
    for number in range(12):
        run.write({"module.a": str(number)})
    run.finish()
    last = prod.version()
    prod.file.write_bytes(old)

    assert f"version {last} (run {run.id}), and perhaps earlier ones" in details(prod)["module.a"]
    undo(prod)

    assert prod.contents() == {"module.a": "11"}


def test_undoing_waits_until_an_address_that_changed_hands_is_given_back(prod):
    old = prod.file.read_bytes()
    prod.project("a").apply({"module.a": "a"})
    prod.project("b").register([])
    prod.file.write_bytes(old)
    assert details(prod)
    prod.post("assign", address="module.a", project="b")

    with pytest.raises(WrongMoment, match="Assign it to a"):
        undo(prod)
    prod.post("assign", address="module.a", project="a")
    undo(prod)

    assert (prod.contents(), prod.owners()) == ({"module.a": "a"}, {"module.a": "a"})


def test_destroy_by_plain_terraform_is_not_taken_for_an_older_copy(prod):
    prod.project("a").apply({"module.a": "a"})
    file = json.loads(prod.file.read_bytes())
    prod.file.write_text(json.dumps(file | {"resources": [], "serial": file["serial"] + 1}))

    assert "older copy" not in details(prod)["module.a"]


@pytest.mark.thorough
def test_advice_brings_back_what_terraform_created(prod, make_team):
    team = make_team(prod.coordinator, state="prod")
    old, gate = prod.file.read_bytes(), team.gate("app")
    db = team.repo("db", call("db"))
    db.apply()
    app = team.repo("app", call("app", gate=gate.argument))
    created, applying = team.entries(), app.start("apply", "-auto-approve")
    gate.wait_until_reached()
    prod.file.write_bytes(old)
    gate.open()
    applying.finish()

    refusal = db.apply(code=3)
    assert "have left the file" in refusal
    team.admin(*refusal.advice("admin restore"), "-auto-approve")

    assert team.entries("module.db") == created and len(team.entries("module.app")) == 2
    assert team.conflicts() == []
    db.plan()
