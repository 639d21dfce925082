"""History, restoring, and what retention may remove."""

import json
import os

import pytest

from polystate_coordinator.services.history import retention
from polystate_core.errors import Locked, NotFound, Refused, StalePlan, WrongMoment


def test_history_says_who_changed_what(prod, make_team):
    a = prod.project("a", origin={"repo": "git/a", "commit": "abc123"})
    a.apply({"module.a": {"stays": "1", "goes": "1"}})
    a.apply({"module.a": {"stays": "2", "comes": "1"}})

    row = make_team(prod.coordinator, state="prod").admin("history", "--json").json()[0]

    assert (row["version"], row["project"], row["repo"], row["commit"]) == (3, "a", "git/a", "abc123")
    assert row["actor"].startswith("a-apply")
    at = 'module.a.terraform_data.this["{}"]'.format
    assert (row["added"], row["changed"], row["removed"]) == ([at("comes")], [at("stays")], [at("goes")])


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


def test_retention_removes_old_things_but_no_kept_write_or_current_version(make_prod):
    prod = make_prod(POLYSTATE_RETENTION_SECONDS=0)
    a, b = prod.project("a"), prod.project("b")
    for value in "123":
        a.apply({"module.a": value})
    planning = a.open(["module.a"], mode="plan")
    a.call("POST", f"/v1/runs/{planning.id}/plans", planning.credential, json={"hash": "a" * 64})
    planning.finish()
    kept = b.open(["module.b"])
    with pytest.raises(WrongMoment):
        kept.write({"module.b": "kept", "module.stray": "kept"})
    kept.finish("failed")

    for value in "45":
        a.apply({"module.a": value})
        for path in prod.file.parent.glob("history-*/*/*"):
            os.utime(path, (int(value), min(path.stat().st_mtime, int(value))))
        retention.expire(prod.stack, prod.id)

    assert [row["version"] for row in prod.get("history") if row["expired"]] == [4, 3, 2]
    stored = sorted(path.parent.name for path in prod.file.parent.glob("history-*/*/*"))
    assert stored == ["patches", "patches", "snapshots", "snapshots", "uploads"]
    with pytest.raises(Refused, match="expired"):
        a.open(request={"plan": "a" * 64})
    with pytest.raises(NotFound, match="expired"):
        prod.post("restore", project="a", version=2)
    b.recover(kept.id)

    retention.expire(prod.stack, prod.id)
    assert [row["version"] for row in prod.get("history") if not row["expired"]] == [7, 6, 1]
    prod.file.unlink()
    prod.stack.cache.drop(prod.id)
    prod.post("rebuild")
    assert prod.contents() == {"module.a": "5", "module.b": "kept", "module.stray": "kept"}
