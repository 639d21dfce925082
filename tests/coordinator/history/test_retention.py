"""What retention may remove."""

import os
from datetime import timedelta

import pytest
from sqlalchemy import select

from polystate_coordinator.records import FailedLogin, Job, Token, now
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


def days_ago(days):
    return now() - timedelta(days=days)


def left_by_tidy(coordinator, rows, column):
    with coordinator.stack.database.write() as db:
        db.add_all(rows)
    retention.tidy(coordinator.stack)
    with coordinator.stack.database.read() as db:
        return set(db.scalars(select(column)))


@pytest.mark.parametrize(("retention_days", "also_left"), [(30, {"failed 2"}), (0, set())])
def test_tidy_keeps_done_jobs_for_a_day_and_failed_ones_for_the_retention_period(
    make_coordinator, retention_days, also_left
):
    coordinator = make_coordinator(POLYSTATE_RETENTION_SECONDS=retention_days * 86400)
    ages = {"done": (0.5, 2), "failed": (0.5, 2, 31), "queued": (31,), "running": (31,)}
    jobs = [
        Job(name="sweep", subject=f"{status} {days}", actor="", status=status, created_at=days_ago(days))
        for status in ages
        for days in ages[status]
    ]

    assert left_by_tidy(coordinator, jobs, Job.subject) == {
        "done 0.5",
        "failed 0.5",
        "queued 31",
        "running 31",
        *also_left,
    }


def test_tidy_forgets_failed_logins_after_a_day(coordinator):
    logins = [FailedLogin(source="recent", at=days_ago(0.5)), FailedLogin(source="old", at=days_ago(2))]

    assert left_by_tidy(coordinator, logins, FailedLogin.source) == {"recent"}


def test_tidy_removes_only_the_tokens_of_ci_jobs_that_expired_over_a_day_ago(coordinator):
    cases = {"old job": (1, 2), "recent job": (1, 0.5), "live job": (1, -1), "issued by an admin": (None, 2)}
    tokens = [
        Token(id=name, hash=name, name=name, role="plan", binding_id=binding, expires_at=days_ago(days))
        for name, (binding, days) in cases.items()
    ]

    assert left_by_tidy(coordinator, tokens, Token.id) == cases.keys() - {"old job"}
