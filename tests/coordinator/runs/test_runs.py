"""Locks, writes and recovery, against clients that may do anything."""

import base64
import hashlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from polystate_core.errors import Invalid, Locked, Refused, WrongMoment
from tests.support.simulated import contents_of, tfstate


def test_new_project_is_served_an_empty_state_with_a_lineage_and_a_serial(prod):
    served = json.loads(prod.project("a").open(["module.a"]).read())
    assert served["lineage"]
    assert (served["serial"], served["resources"]) == (1, [])


def test_write_outside_the_scope_is_kept_whole_and_blocks_only_that_projects_applies(prod):
    a, b = prod.project("a"), prod.project("b")
    b.apply({"module.b": "theirs"})
    run = a.open(["module.a"])

    with pytest.raises(WrongMoment, match="outside the run's scope"):
        run.write({"module.a": "new", "module.b": "stolen"})
    run.finish("failed")

    assert prod.contents() == {"module.b": "theirs"}
    with pytest.raises(Refused, match=f"polystate recover {run.id}"):
        a.open(["module.a"])
    b.apply({"module.b": "still free"})
    with pytest.raises(Refused, match="belongs to project b"):
        a.recover(run.id)
    a.recover(run.id, choices={"module.b": "current"})
    assert prod.contents() == {"module.a": "new", "module.b": "still free"}
    assert prod.conflicts() == []


def test_plan_run_cannot_write_and_a_replayed_write_is_harmless(prod):
    a = prod.project("a")
    with pytest.raises(Refused):
        a.open(["module.a"], mode="plan").write({"module.a": "x"})
    run = a.open(["module.a"])
    first, second = run.next_state({"module.a": "1"}), run.next_state({"module.a": "2"})

    for data in (first, first, second, first, second):
        run.upload(data)

    assert prod.contents() == {"module.a": "2"}
    assert prod.version() == 3


def test_late_write_is_committed_unless_an_excluded_writer_has_started(prod):
    a = prod.project("a")
    run = a.open(["module.a"])
    run.read()
    prod.lapse(run)
    prod.project("b").apply({"module.b": "unrelated"})
    run.write({"module.a": {"x": "late", "y": "late"}})
    assert prod.contents()["module.a"] == {"x": "late", "y": "late"}

    assert "stopped without finishing" in a.apply({"module.a": {"x": "newer", "y": "late"}}).grant["notes"][0]
    with pytest.raises(WrongMoment, match="superseded"):
        run.write({"module.a": {"x": "later", "y": "later"}})
    with pytest.raises(WrongMoment, match=r'this\["x"\]'):
        a.recover(run.id)
    a.recover(run.id, choices={"module.a": "current"})
    assert prod.contents()["module.a"] == {"x": "newer", "y": "later"}


def test_unlocked_run_is_told_to_stop_and_its_write_can_be_discarded(prod):
    a = prod.project("a")
    stuck = a.open(["module.a"])
    stuck.read()
    waiting = a.open(["module.a"])
    assert stuck.id in waiting.state["waiting_for"][0]

    prod.post(f"runs/{stuck.id}/unlock")
    waiting.wait().finish()

    assert stuck.heartbeat()["superseded"]
    with pytest.raises(WrongMoment):
        stuck.write({"module.a": "x"})
    a.recover(stuck.id, discard=True)
    assert (prod.contents(), prod.conflicts()) == ({}, [])


def test_plan_waits_only_for_writers_that_affect_it_and_holds_nothing(prod):
    base, a = prod.project("base"), prod.project("a")
    base.apply({"module.base": "1"}, exports={"module.base": {"id": "1"}}, shares={"module.base": ["*"]})
    planning = a.open(["module.base", "module.a"], mode="plan", uses=["module.base"])
    writer = base.open(["module.base"])

    assert (planning.state["status"], writer.state["status"]) == ("running", "running")
    assert a.open(["module.base"], mode="plan", uses=["module.base"]).state["status"] == "waiting"
    assert prod.project("c").open(["module.c"], mode="plan").state["status"] == "running"
    with pytest.raises(Locked):
        prod.post("assign", address="module.base", project="a")


def test_writers_at_once_lose_nothing_and_one_claim_has_one_winner(prod):
    projects = [prod.project(f"p{number}") for number in range(12)]

    def work(project):
        project.apply({f"module.{project.name}": project.name})
        try:
            return bool(project.register([f"module.{project.name}", "module.wanted"]))
        except Refused:
            return False

    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(work, projects)) == 1
    assert prod.contents() == {f"module.{each.name}": each.name for each in projects}


def test_truncated_or_damaged_upload_changes_nothing(served):
    state = served.new_state()
    run = served.project(state, "a").open(["module.a"])
    data, path = run.next_state({"module.a": 50}), f"/v1/runs/{run.id}/tfstate"

    with pytest.raises(Invalid, match="cut short"):
        run.upload(data[:-100])
    checksum = {"Content-MD5": base64.b64encode(hashlib.md5(b"other").digest()).decode()}
    assert (
        requests.post(served.url + path, data, auth=("", run.credential), headers=checksum).status_code == 400
    )
    with socket.create_connection(("127.0.0.1", served.port)) as line:
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {run.credential}\r\n"
        line.sendall(f"{head}Content-Length: {len(data) + 9}\r\n\r\n".encode() + data)
        line.shutdown(socket.SHUT_WR)
        assert b" 400 " in line.recv(100)

    assert contents_of(served.pull(state)) == {}


def test_live_objects_that_nobody_owns_need_an_admin(make_prod):
    prod = make_prod(tfstate({"module.old": "x"}))
    a = prod.project("a")
    with pytest.raises(Refused, match=r"admin assign module\.old a"):
        a.register(["module.old"])
    with pytest.raises(Refused, match="nobody owns"):
        a.open(["module.new"], moved=[{"source": "module.old", "to": "module.new"}])
    assert prod.conflicts() == [("unowned", "module.old")]

    prod.post("assign", address="module.old", project="a")

    assert (a.read(), prod.conflicts()) == ({"module.old": "x"}, [])


def test_unlocked_run_that_finishes_leaves_no_warning(prod):
    a = prod.project("a")
    run = a.open(["module.a"])
    run.read()
    prod.post(f"runs/{run.id}/unlock")
    run.write({"module.a": "saved"})
    run.finish()

    assert a.open(["module.a"], mode="plan").grant["notes"] == []


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (b'"schema_version": 0', b'"identity": 5'),
        (b'"check_results": null', b'"check_results": [{"novelty": 1e999}]'),
    ],
)
def test_upload_with_odd_values_is_committed(prod, usual, odd):
    a = prod.project("a")
    a.apply({"module.a": "before"})
    run = a.open(["module.a"])

    run.upload(run.next_state({"module.a": "after"}).replace(usual, odd))

    assert prod.contents() == {"module.a": "after"}
