"""Restore, recovery and tombstones follow the recorded moves."""

import json
from contextlib import suppress

import pytest

from polystate_core.errors import Refused, Unavailable, WrongMoment


def rename(project, source, to, contents):
    project.apply(contents, moved=[{"source": source, "to": to}])


def write_outside(prod, old, new):
    """As Terraform does, which raises the serial by one."""
    state = json.loads(prod.file.read_text().replace(old, new))
    prod.file.write_text(json.dumps(state | {"serial": state["serial"] + 1}))


@pytest.mark.parametrize("value", ["changed", "replaced by its new owner"])
def test_restore_leaves_what_another_project_was_given_and_renamed(prod, value):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": "old", "module.cache": "first"})
    a.apply({"module.a": "new", "module.cache": "changed"})
    a.release("module.cache", to="b")
    rename(b, "module.cache", "module.store", {"module.store": value})

    notes = prod.post("restore", project="a", version=2)["notes"]

    assert prod.contents() == {"module.a": "old", "module.store": value}
    assert "is now at module.store" in notes[0]


def test_restore_takes_back_a_rename_by_plain_terraform(prod):
    a = prod.project("a")
    a.apply({"module.a": "the object"})
    write_outside(prod, '"module.a"', '"module.renamed"')
    assert prod.contents() == {"module.renamed": "the object"}

    prod.post("restore", project="a", version=2)

    assert (prod.contents(), prod.conflicts()) == ({"module.a": "the object"}, [])
    assert a.open(["module.a"]).grant


def test_accepting_a_rename_by_plain_terraform_leaves_a_tombstone(prod):
    a = prod.project("a")
    a.apply({"module.a": "the object"})
    write_outside(prod, '"module.a"', '"module.renamed"')
    prod.contents()

    prod.post(f"conflicts/{prod.get('conflicts')[0]['id']}/resolve")

    assert a.open(["module.a"]).grant["tombstones"] == ["module.a.terraform_data.this"]


def test_restore_keeps_an_object_whose_old_name_is_now_anothers(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.x": "a's"})
    rename(a, "module.x", "module.y", {"module.y": "a's"})
    b.register(["module.x"])
    b.apply({"module.x": "b's"})

    prod.post("restore", project="a", version=2)

    assert prod.contents() == {"module.x": "b's", "module.y": "a's"}


def test_what_a_restore_drops_or_moves_back_is_named_and_gets_a_tombstone(prod):
    a = prod.project("a")
    a.apply({"module.x": "x"})
    rename(a, "module.x", "module.y", {"module.y": "x", "module.added": "added"})

    [dropped] = prod.post("restore", project="a", version=2, dry_run=True)["notes"]
    prod.post("restore", project="a", version=2)

    assert dropped.endswith("may still be running: module.added.terraform_data.this.")
    tombstones = a.open(["module.x", "module.y", "module.added"], mode="plan").grant["tombstones"]
    assert sorted(tombstones) == ["module.added.terraform_data.this", "module.y.terraform_data.this"]


def test_tombstone_that_another_project_lifts_still_stops_an_old_branch(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.x": "x"})
    rename(a, "module.x", "module.y", {"module.y": "x"})
    b.register(["module.x"])
    b.apply({"module.x": "b's"})
    b.apply({}, removed=["module.x"])

    with pytest.raises(Refused, match="moved away"):
        a.open(["module.x"])


def test_recovery_after_a_rename_lands_at_the_new_address(prod):
    a = prod.project("a")
    a.apply({"module.old": {"x": "x", "y": "y"}})
    late = a.open(["module.old"])
    late.read()
    prod.lapse(late)
    rename(a, "module.old", "module.new", {"module.new": {"x": "x", "y": "y"}})
    with pytest.raises(WrongMoment):
        late.write(
            {"module.old": {"x": "replaced", "y": "y", "z": "z"}, "module.old.terraform_data.more": "more"}
        )

    a.recover(late.id)

    assert prod.contents() == {
        "module.new": {"x": "replaced", "y": "y", "z": "z"},
        "module.new.terraform_data.more": "more",
    }


def test_outside_write_back_to_an_earlier_value_is_not_taken_for_lag(prod, monkeypatch):
    a = prod.project("a")
    a.apply({"module.a": "earlier"})
    run, put_if = a.open(["module.a"]), prod.stack.storage.put_if

    def put_and_crash(*args):
        put_if(*args)
        raise Unavailable("injected")

    with monkeypatch.context() as patch, suppress(Unavailable):
        patch.setattr(prod.stack.storage, "put_if", put_and_crash)
        run.write({"module.a": "later"})
    write_outside(prod, '"later"', '"earlier"')

    assert prod.contents() == {"module.a": "earlier"}
    assert prod.conflicts() == [("outside-write", "module.a")]


def test_registering_lifts_no_tombstone_at_a_key_that_the_code_has_moved_away(prod):
    a, us = prod.project("a"), 'module.db["us"]'
    a.apply({'module.db["eu"]': "eu", us: "us"})
    rename(a, us, "module.us", {'module.db["eu"]': "eu", "module.us": "us"})

    a.register(["module.db", "module.us"], moved=[{"source": us, "to": "module.us"}])

    assert a.open(["module.db"], mode="plan").grant["tombstones"] == [us]


def test_kept_write_stops_a_new_owner_that_has_renamed_the_module(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": {"x": "x"}})
    late = a.open(["module.a"])
    late.read()
    prod.lapse(late)
    prod.post("projects/a/retire", to="b")
    rename(b, "module.a", "module.b", {"module.b": {"x": "x"}})
    with pytest.raises(WrongMoment):
        late.write({"module.a": {"x": "x", "y": "y"}})

    with pytest.raises(Refused, match=f"recover {late.id}"):
        b.open(["module.b"])
    b.recover(late.id)

    assert prod.contents() == {"module.b": {"x": "x", "y": "y"}}


def test_registering_lifts_the_tombstone_of_a_block_that_has_since_been_given_keys(prod):
    a, keyed = prod.project("a"), [{"source": "module.db", "to": 'module.db["eu"]'}]
    a.apply({"module.db": "db"})
    a.release("module.db", forget=True)
    with pytest.raises(Refused, match="polystate register"):
        a.open(["module.db"], moved=keyed)

    a.register(["module.db"], moved=keyed)

    assert a.open(["module.db"], moved=keyed).grant["tombstones"] == []
