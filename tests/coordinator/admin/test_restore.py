"""Restoring one project's part."""

import json

import pytest

from polystate_core.errors import Locked, StalePlan


def test_restore_returns_one_projects_part_and_leaves_the_others(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": "old", "module.destroyed": "old"}, outputs={"url": "old"})
    a.apply({"module.a": "new", "module.added": "new"}, outputs={"url": "new"}, removed=["module.destroyed"])
    b.apply({"module.b": "later"})
    before = prod.contents()

    preview = prod.post("restore", project="a", version=2, dry_run=True)
    assert prod.contents() == before
    done = prod.post("restore", project="a", version=2, previewed_at=preview["version"])

    assert [done[name] for name in ("added", "changed", "removed")] == [
        preview[name] for name in ("added", "changed", "removed")
    ]
    assert prod.contents() == {"module.a": "old", "module.b": "later", "module.destroyed": "old"}
    assert prod.owners()["module.destroyed"] == "a"
    assert json.loads(prod.coordinator.pull("prod"))["outputs"]["url"]["value"] == "old"
    assert prod.version() == 5


def test_restore_spares_what_was_handed_over_and_waits_for_writers_and_a_fresh_preview(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": "old", "module.given": "old"})
    a.apply({"module.a": "new", "module.given": "new"})
    a.release("module.given", to="b")
    b.register(["module.given"])

    with pytest.raises(StalePlan):
        prod.post("restore", project="a", version=2, previewed_at=2)
    writer = a.open(["module.a"])
    with pytest.raises(Locked):
        prod.post("restore", project="a", version=2)
    writer.finish()

    assert "no longer a's" in prod.post("restore", project="a", version=2)["notes"][0]
    assert prod.contents() == {"module.a": "old", "module.given": "new"}
