import json
from collections import Counter

import pytest

from polystate_coordinator.services.admin import sweeps
from polystate_coordinator.storage.pieces import pieces_of
from polystate_core.errors import Refused
from tests.support.simulated import tfstate


def damaged():
    held = {
        "module.husk": 0,
        "module.a.module.gone.data.t.n": "x",
        "module.loose": "x",
        "module.given_up": "x",
    }
    state = json.loads(
        tfstate(held | {"module.p": "x", "module.p.terraform_data.old": "x", "module.branch": "x"})
    )
    state["resources"][5]["instances"][0]["deposed"] = "00000001"
    return json.dumps(state).encode()


def with_every_kind(prod):
    for address in ("module.p", "module.branch", "module.given_up"):
        prod.post("assign", address=address, project="p")
    p = prod.project("p")
    p.register(["module.p"])
    p.release("module.given_up", forget=True)
    prod.post("finish-adoption")
    return p


def test_each_kind_gets_its_verdict_and_only_husks_go_before_the_grace_period_ends(make_prod, make_team):
    prod = make_prod(damaged())
    with_every_kind(prod)

    rows = make_team(prod.coordinator, state="prod").admin("leftovers", "--json").json()

    assert [(r["address"], r["kind"], r["owner"], r["verdict"], bool(r["due"])) for r in rows] == [
        ("module.a", "orphan-data", None, "prune", True),
        ("module.branch", "undeclared", "p", "preserve", False),
        ("module.given_up", "forgotten", "p", "prune", True),
        ("module.husk.terraform_data.this", "husk", None, "prune", True),
        ("module.loose", "unowned", None, "preserve", False),
        ("module.p.terraform_data.old", "deposed", "p", "preserve", False),
    ]
    assert prod.sweep().pruned == ["module.husk.terraform_data.this"]
    assert prod.conflicts() == [("unowned", "module.loose")]


def test_sweep_does_what_its_dry_run_said_in_one_write(make_prod, make_team):
    prod = make_prod(damaged(), POLYSTATE_GRACE_SECONDS=0)
    with_every_kind(prod)
    admin, before = make_team(prod.coordinator, state="prod").admin, prod.contents()
    said = admin("admin", "sweep", "--dry-run").out
    assert prod.contents() == before

    swept = prod.sweep()

    assert [line.split()[-1] for line in said.splitlines()[:3]] == swept.pruned
    assert set(prod.contents()) == {
        "module.branch",
        "module.loose",
        "module.p",
        "module.p.terraform_data.old",
    }
    assert (swept.version, prod.sweep().version) == (2, None)
    assert len(admin("audit", "--kind", "leftover.pruned", "--json").json()) == 3


def test_sweep_is_undone_on_approval_and_the_next_one_spares_what_came_back(make_prod, make_team):
    prod = make_prod(damaged(), POLYSTATE_GRACE_SECONDS=0)
    with_every_kind(prod)
    admin, before = make_team(prod.coordinator, state="prod").admin, prod.contents()
    prod.sweep()

    assert "-auto-approve" in admin("admin", "restore", "--undo", "2", code=1)
    assert "+ module.given_up.terraform_data.this" in admin(
        "admin", "restore", "--undo", "2", "-auto-approve"
    )
    assert prod.contents() == before
    prod.sweep()
    assert "module.given_up" in prod.contents()


def test_forgotten_module_that_is_claimed_again_is_not_pruned(make_prod):
    prod = make_prod(POLYSTATE_GRACE_SECONDS=0)
    p = prod.project("p")
    p.apply({"module.a": "x"})
    p.release("module.a", forget=True)
    with pytest.raises(Refused, match="polystate register"):
        p.apply({"module.a": "x"})

    p.register(["module.a"])

    assert prod.sweep().pruned == []
    assert p.read() == {"module.a": "x"}


def test_sweep_skips_what_a_writer_holds_and_voids_no_saved_plan(make_prod):
    prod = make_prod(tfstate({"module.p.terraform_data.husk": 0, "module.q.terraform_data.husk": 0}))
    p, q = prod.project("p"), prod.project("q")
    q.register(["module.q"])
    planning = q.open(["module.q"], mode="plan")
    q.call("POST", f"/v1/runs/{planning.id}/plans", planning.credential, json={"hash": "a" * 64})
    writer = p.open(["module.p"])

    swept = prod.sweep()

    assert (swept.pruned, swept.held) == (["module.q.terraform_data.husk"], ["module.p.terraform_data.husk"])
    assert q.open(request={"plan": "a" * 64}).state["status"] == "running"
    writer.finish()
    prod.run_jobs()
    assert prod.contents() == {}


def test_sweep_of_10000_instances_reads_and_writes_the_file_once(make_prod, monkeypatch):
    data = tfstate({f"module.m{number}": 100 for number in range(100)} | {"module.husk": 0})
    prod, moved = make_prod(data), Counter()
    prod.post("finish-adoption")
    storage = prod.stack.storage
    get, replace = storage.get, storage._replace
    monkeypatch.setattr(storage, "get", lambda key: (found := get(key), moved.update(read=len(found[0])))[0])
    monkeypatch.setattr(
        storage,
        "_replace",
        lambda path, new: (moved.update(written=sum(map(len, pieces_of(new)))), replace(path, new))[1],
    )
    prod.stack.cache.drop(prod.id)

    assert sweeps.sweep(prod.stack, prod.id, "admin").pruned == ["module.husk.terraform_data.this"]

    assert moved == {
        "read": pytest.approx(len(data), rel=0.01),
        "written": pytest.approx(len(data), rel=0.01),
    }
