"""A run that is healthy keeps its lease, and one that waits starts when it may."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import event, update

from polystate_coordinator.records import Run, now
from polystate_coordinator.services.base.pulse import Pulse
from polystate_core.errors import Unavailable
from tests.support.faults import Fault


def silence(prod, seconds):
    with prod.stack.database.write() as db:
        db.execute(update(Run).values(heartbeat_at=now() - timedelta(seconds=seconds)))


def test_run_keeps_the_lease_that_it_was_told(prod, make_coordinator):
    run = prod.project("a").open(["module.a"])
    hasty = make_coordinator(**prod.coordinator.env, POLYSTATE_LEASE_SECONDS=5)
    silence(prod, 15)

    assert hasty.project("prod", "a").open(["module.a"]).state["status"] == "waiting"
    assert run.heartbeat()["status"] == "running"


def test_time_that_we_take_to_answer_does_not_count(prod, monkeypatch):
    pulse, a, put_if = Pulse(prod.stack, "coordinator"), prod.project("a"), prod.stack.storage.put_if
    pulse.beat()

    def slowly(*args):
        silence(prod, 3600)
        pulse.beat()
        return put_if(*args)

    with monkeypatch.context() as patch:
        patch.setattr(prod.stack.storage, "put_if", slowly)  # the mirror takes the claim, after the commit
        a.open(["module.a"])

    assert a.open(["module.a"]).state["status"] == "waiting"


def test_heartbeat_that_the_database_failed_starts_all_leases_anew(prod):
    pulse, a = Pulse(prod.stack, "coordinator"), prod.project("a")
    run = a.open(["module.a"])
    pulse.beat()
    silence(prod, 59.9)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable):
        dialect = prod.stack.database._express.dialect
        patch.setattr(
            dialect,
            "do_execute",
            Fault(1, "before", crash=False).around(dialect.do_execute, "", Unavailable("injected")),
        )
        run.heartbeat()

    pulse.beat()

    with prod.stack.database.read() as db:
        assert now() - db.get_one(Run, 1).heartbeat_at < timedelta(seconds=59)


def test_waiting_plan_starts_once_the_owners_plan_leaves_the_share_alone(prod):
    owner, shared = prod.project("platform"), {"shares": {"module.base": ["*"]}}
    owner.apply({"module.base": "1"}, exports={"module.base": {"id": "1"}}, **shared)
    applying = owner.open(["module.base"], request={"records_plan": True}, **shared)
    plan = prod.project("web").open(["module.web", "module.base"], mode="plan", uses=["module.base"])
    assert plan.heartbeat()["status"] == "waiting"

    applying.record(untouched=["module.base"])

    assert plan.heartbeat()["status"] == "running"


def test_heartbeat_does_not_queue_behind_the_polls_of_waiting_runs(make_coordinator, eventually):
    coordinator = make_coordinator(POLYSTATE_LEASE_SECONDS=12)
    a = coordinator.project(coordinator.new_state(), "a")
    holder, *waiting = (a.open(["module.a"]) for _ in range(19))
    waiting[0].heartbeat()
    late, hanging, released = waiting[-8:], [], threading.Event()

    @event.listens_for(coordinator.stack.database._express, "after_cursor_execute")
    def hang(_connection, _cursor, _statement, parameters, *_):
        if any(run.id in parameters for run in late):
            hanging.append(parameters)
            released.wait(60)

    with ThreadPoolExecutor(len(late)) as pool:
        polls = [pool.submit(run.heartbeat) for run in late]
        try:
            eventually(lambda: len(hanging) > 1)
            time.sleep(0.5)  # for the rest to arrive
            assert holder.heartbeat()["status"] == "running"
        finally:
            released.set()
    assert {each.result()["status"] for each in polls} == {"waiting"}
