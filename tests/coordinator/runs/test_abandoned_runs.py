"""A run that fell silent may come back, for a while, if nothing has overtaken it."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from polystate_coordinator.records import Run, now
from polystate_core.errors import Unauthenticated


@pytest.fixture
def abandoned(prod):
    run = prod.project("a").open(["module.a"])
    run.read()
    prod.lapse(run)
    assert status(prod, run) == "abandoned"
    return run


def status(prod, run):
    return next(row["status"] for row in prod.get("runs") if row["id"] == run.id)


def ended_ago(prod, run, **time):
    with prod.stack.database.write() as db:
        db.execute(update(Run).where(Run.id == run.id).values(ended_at=now() - timedelta(**time)))


def test_heartbeat_revives_an_abandoned_run_which_holds_its_locks_again(prod, abandoned):
    assert abandoned.heartbeat()["status"] == "running"

    waiting = abandoned.project.open(["module.a"])
    assert abandoned.id in waiting.state["waiting_for"][0]
    abandoned.write({"module.a": "saved"})
    abandoned.finish()
    assert (prod.contents(), status(prod, abandoned)) == ({"module.a": "saved"}, "done")


def test_reviving_withdraws_the_warning_and_is_audited(prod, abandoned):
    abandoned.heartbeat()
    abandoned.finish()

    assert abandoned.project.open(["module.a"], mode="plan").grant["notes"] == []
    assert "run.resumed" in str(prod.coordinator.admin("GET", "/v1/audit", params={"state": "prod"}))


def test_unrelated_writer_does_not_keep_a_run_from_reviving(prod, abandoned):
    prod.project("b").apply({"module.b": "unrelated"})

    assert abandoned.heartbeat()["status"] == "running"


def test_run_that_another_writer_has_overtaken_is_not_revived(prod, abandoned):
    abandoned.project.apply({"module.a": "newer"})

    reply = abandoned.heartbeat()

    assert (reply["status"], reply["superseded"]) == ("abandoned", True)
    assert prod.get("runs", active=True) == []


def test_unlocked_run_is_not_revived(prod):
    run = prod.project("a").open(["module.a"])
    prod.post(f"runs/{run.id}/unlock")

    assert run.heartbeat()["status"] == "unlocked"


def test_late_write_is_committed_within_a_day(prod, abandoned):
    ended_ago(prod, abandoned, hours=23)

    abandoned.write({"module.a": "late"})

    assert prod.contents() == {"module.a": "late"}


def test_after_a_day_a_run_can_neither_write_nor_revive(prod, abandoned):
    ended_ago(prod, abandoned, hours=25)

    for attempt in (lambda: abandoned.write({"module.a": "late"}), abandoned.heartbeat):
        with pytest.raises(Unauthenticated, match="has expired"):
            attempt()

    assert (prod.contents(), prod.conflicts(), status(prod, abandoned)) == ({}, [], "abandoned")


def test_setting_shortens_the_time_for_a_late_write(make_prod):
    prod = make_prod(POLYSTATE_LATE_WRITE_SECONDS=60)
    run = prod.project("a").open(["module.a"])
    run.write({"module.a": "in time"})
    prod.lapse(run)
    ended_ago(prod, run, minutes=2)

    with pytest.raises(Unauthenticated, match="has expired"):
        run.write({"module.a": "late"})
