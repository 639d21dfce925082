"""A kept write can always be recovered, whoever owns its addresses by then, and it ends when it is given up."""

import pytest

from polystate_coordinator.services.history import retention
from polystate_core.errors import NotFound, Refused, WrongMoment
from tests.support.repos import call
from tests.support.simulated import SimulatedProject


def unlocked(prod, project):
    run = project.open(["module.a"])
    run.read()
    prod.post(f"runs/{run.id}/unlock")
    return run


def keep(run, contents):
    with pytest.raises(WrongMoment, match="kept aside"):
        run.write(contents)
    run.finish("failed")


@pytest.mark.parametrize("recovered_by", "ab")
def test_new_owner_is_stopped_until_the_write_of_an_unlocked_run_is_recovered(prod, recovered_by):
    projects = {name: prod.project(name) for name in "abc"}
    a, b, c = projects.values()
    run = unlocked(prod, a)
    prod.post("assign", address="module.a", project="b")

    waiting = b.open(["module.a"])
    assert run.id in waiting.state["waiting_for"][0]
    keep(run, {"module.a": "built by a"})
    for attempt in (waiting.heartbeat, lambda: b.open(["module.a"])):
        with pytest.raises(Refused, match=f"polystate recover {run.id}"):
            attempt()
    for attempt in (lambda: c.recover(run.id), lambda: b.recover(run.id, discard=True)):
        with pytest.raises(NotFound):
            attempt()
    projects[recovered_by].recover(run.id)

    assert (b.read(), prod.owners(), prod.conflicts()) == ({"module.a": "built by a"}, {"module.a": "b"}, [])


def test_unlocking_again_ends_the_new_owners_wait_and_then_only_it_can_overrule_its_own_write(prod):
    a, b = prod.project("a"), prod.project("b")
    run = unlocked(prod, a)
    prod.post("assign", address="module.a", project="b")
    prod.post(f"runs/{run.id}/unlock")
    b.apply({"module.a": "built by b"})
    keep(run, {"module.a": "built by a"})

    with pytest.raises(Refused, match="belongs to project b"):
        a.recover(run.id, choices={"module.a": "kept"})
    assert "may still be running" in b.recover(run.id, choices={"module.a": "kept"})["notes"][-1]


def test_nothing_orphans_a_kept_write(prod):
    a, heir = prod.project("a"), prod.project("heir")
    run = unlocked(prod, a)
    a.apply({"module.a": {"x": "x"}})
    keep(run, {"module.a": {"y": "y"}})

    for attempt in (
        lambda: a.release("module.a"),
        lambda: prod.post("forget", address="module.a"),
        lambda: prod.post("projects/a/retire"),
    ):
        with pytest.raises(Refused, match=f"give up the kept write of run {run.id}"):
            attempt()
    prod.post("projects/a/retire", to="heir")
    heir.recover(run.id)

    assert heir.read() == {"module.a": {"x": "x", "y": "y"}}
    assert [row["retired"] for row in prod.get("projects")] == [True, False]


def test_resolved_write_no_longer_holds_up_retention(make_prod):
    prod = make_prod(POLYSTATE_RETENTION_SECONDS=0)
    a, b = prod.project("a"), prod.project("b")
    run = a.open(["module.a"])
    keep(run, {"module.a": "a", "module.stray": "stray"})
    for value in "123":
        b.apply({"module.b": value})

    prod.post(f"conflicts/{prod.get('conflicts')[0]['id']}/resolve", note="not needed")
    prod.stack.puts.finish()
    retention.expire(prod.stack, prod.id)

    assert [row["version"] for row in prod.get("history") if row["expired"]] == [3, 2]
    assert "nothing left to recover" in a.recover(run.id)["notes"][0]


def test_dry_run_of_an_errored_file_changes_nothing(prod, make_team):
    team = make_team(prod.coordinator, state="prod")
    repo, run = team.repo("a", call("a")), prod.project("a").open(["module.a"])
    repo.write(run.next_state({"module.a": "built"}).decode(), "errored.tfstate")

    def everything():
        return prod.get("runs"), prod.conflicts(), prod.contents(), sorted(prod.file.parent.rglob("*"))

    before = everything()
    assert "+ module.a.terraform_data.this" in repo.run("recover", run.id, "--dry-run")
    assert "would be discarded" in repo.run("recover", run.id, "--dry-run", "--discard")
    assert everything() == before

    repo.run("recover", run.id)
    assert prod.contents() == {"module.a": "built"}


def test_refused_recovery_hands_no_file_in(prod, make_team):
    a = prod.project("a")
    repo, run = make_team(prod.coordinator, state="prod").repo("a", call("a")), a.open(["module.a"])
    repo.write(run.next_state({"module.a": "built"}).decode(), "errored.tfstate")
    prod.lapse(run)
    a.apply({"module.a": "built again"})

    assert "both changed" in repo.run("recover", run.id, code=1)
    assert prod.conflicts() == []
    assert "may still be running" in repo.run("recover", run.id, "--take-kept", "module.a")


def test_revoking_a_token_ends_its_runs_and_keeps_their_writes(prod):
    coordinator = prod.coordinator
    issued = coordinator.admin("POST", "/v1/tokens", {"role": "apply", "state": "prod", "project": "a"})
    run = SimulatedProject(coordinator.url, issued["token"], "prod", "a").open(["module.a"])
    run.read()

    coordinator.admin("DELETE", f"/v1/tokens/{issued['id']}")

    assert (run.heartbeat()["status"], prod.get("runs", active=True)) == ("unlocked", [])
    keep(run, {"module.a": "built"})
    prod.project("a").recover(run.id)
    assert prod.contents() == {"module.a": "built"}
