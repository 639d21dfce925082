"""What retention may remove."""

import os

import pytest

from polystate_coordinator.services.history import retention
from polystate_core.errors import NotFound, Refused, WrongMoment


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
