"""A write is answered before the shared file is put."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from polystate_coordinator.services.history import shared_file
from polystate_core.errors import Unavailable
from tests.support.signs import metric
from tests.support.simulated import contents_of


def in_file(coordinator):
    folder = Path(coordinator.env["POLYSTATE_DATA_DIR"])
    return contents_of((folder / "states" / "prod" / "terraform.tfstate").read_bytes())


def lag(coordinator):
    return metric(coordinator, "polystate_put_lag_seconds", state="prod")


def test_runs_and_sweeps_do_not_wait_for_the_file_and_a_pull_does(prod):
    a = prod.project("a")
    a.apply({"module.a": "1"})
    a.apply({"module.a": "2"})
    prod.sweep()

    assert a.read() == {"module.a": "2"}
    assert in_file(prod.coordinator) == {} and lag(prod.coordinator) > 0
    assert prod.contents() == in_file(prod.coordinator) == {"module.a": "2"}
    assert lag(prod.coordinator) == 0


def test_state_can_be_set_to_wait(prod, make_team):
    admin, a = make_team(prod.coordinator, state="prod").admin, prod.project("a")
    a.apply({"module.a": "1"})

    assert "answered after" in admin("admin", "state", "set", "prod", "--wait-for-put")
    assert in_file(prod.coordinator) == {"module.a": "1"}
    a.apply({"module.a": "2"})
    assert in_file(prod.coordinator) == {"module.a": "2"}
    assert admin("admin", "state", "list", "--json").json()[0]["waits_for_put"]

    admin("admin", "state", "set", "prod", "--no-wait-for-put")
    a.apply({"module.a": "3"})
    assert in_file(prod.coordinator) == {"module.a": "2"}
    assert len(prod.events(kind="state.set")) == 2
    assert "Give --wait-for-put" in admin("admin", "state", "set", "prod", code=1)


def test_adopted_state_always_waits(start_coordinator, minio, make_team):
    team, bucket = make_team(start_coordinator(**minio.env)), minio.new_bucket()
    minio.client().put_object(Bucket=bucket, Key="file", Body=team.pull())
    team.admin("admin", "state", "create", "prod", "--at", f"s3://{bucket}/file")

    assert "always wait" in team.admin("admin", "state", "set", "prod", "--no-wait-for-put", code=1)
    team.coordinator.project("prod", "a").open(["module.a"]).wait().write({"module.a": "1"})
    assert contents_of(minio.client().get_object(Bucket=bucket, Key="file")["Body"].read()) == {
        "module.a": "1"
    }


def test_write_waits_if_the_storage_did_not_take_its_list(prod, monkeypatch):
    put = prod.stack.storage.put

    def failing(key, data):
        if "/unput/" in key:
            raise Unavailable("Away.")
        return put(key, data)

    monkeypatch.setattr(prod.stack.storage, "put", failing)
    prod.project("a").apply({"module.a": "1"})
    assert in_file(prod.coordinator) == {"module.a": "1"}


@pytest.mark.parametrize("ending", ["pause", "stop", "kill"])
def test_served_file_follows_after_the_pause_at_a_stop_and_after_a_crash(
    start_coordinator, eventually, ending
):
    lease = 2 if ending == "kill" else 600  # a job puts the file too, twice in a lease
    coordinator = start_coordinator(
        POLYSTATE_PUT_SECONDS=None if ending == "pause" else 3600, POLYSTATE_LEASE_SECONDS=lease
    )
    coordinator.project(coordinator.new_state("prod"), "a").apply({"module.a": "1"})

    if ending == "stop":
        coordinator.stop()
        assert in_file(coordinator) == {"module.a": "1"}
    elif ending == "kill":
        coordinator.kill()
        coordinator.start()
    eventually(lambda: in_file(coordinator) == {"module.a": "1"})


@pytest.mark.parametrize("by", ["the job", "a clean stop"])
def test_put_that_fails_is_tried_again(prod, monkeypatch, caplog, by):
    prod.project("a").apply({"module.a": "1"})
    with monkeypatch.context() as patch:
        patch.setattr(prod.stack.storage, "put_if", lambda *_: (_ for _ in ()).throw(Unavailable("Away.")))
        prod.stack.puts.finish()
    assert "will be put later. Away." in caplog.text and in_file(prod.coordinator) == {}

    prod.run_schedule() if by == "the job" else prod.stack.puts.finish()
    assert in_file(prod.coordinator) == {"module.a": "1"}
    assert not [*prod.path.parent.glob("unput/*/*")]


def test_run_that_meets_an_unrecorded_put_does_not_put_the_file_again(prod, monkeypatch, eventually):
    a, storage = prod.project("a"), prod.stack.storage
    a.apply({"module.a": "1"})
    run, put_if, tag, looks, reading = a.open(["module.a"]), storage.put_if, storage.tag, [], []

    def put_and_linger(key, data, expected):
        if not reading:
            run.write({"module.a": "2"})
        new = put_if(key, data, expected)
        if not reading:
            monkeypatch.setattr(storage, "tag", lambda key: looks.append(key) or tag(key))
            reading.append(pool.submit(a.read))
            eventually(lambda: looks)
        return new

    monkeypatch.setattr(storage, "put_if", put_and_linger)
    with ThreadPoolExecutor() as pool:
        shared_file.flush(prod.stack, prod.id)
        assert reading[0].result(60) == {"module.a": "2"}
    assert in_file(prod.coordinator) == {"module.a": "1"}
