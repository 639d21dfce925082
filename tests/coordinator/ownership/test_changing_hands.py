"""While ownership changes, no project gets another's objects or secrets."""

import pytest

from polystate_core.errors import Refused, WrongMoment
from tests.support.simulated import SimulatedProject, contents_of, tfstate


@pytest.fixture
def base(prod):
    """Shares module.base with `user`, which has applied."""
    owner = prod.project("base")
    owner.apply({"module.base": 2}, exports={"module.base": {"id": "1"}}, shares={"module.base": ["user"]})
    prod.project("user").apply({"module.user": 1}, uses=["module.base"])
    return owner


def test_open_plan_cannot_read_what_another_project_has_since_claimed(prod):
    planning = prod.project("a").open(["module.cache"], mode="plan")
    assert contents_of(planning.read()) == {}

    prod.project("b").apply({"module.cache": "secret"})

    with pytest.raises(WrongMoment, match="changed hands"):
        planning.read()


def test_offer_covers_only_what_its_maker_still_owns(prod):
    a = prod.project("a")
    a.apply({'module.r["eu"]': "eu", 'module.r["us"]': "us"})
    a.release("module.r", to="b")
    prod.post("assign", address='module.r["eu"]', project="c")

    with pytest.raises(Refused, match="belongs to project c"):
        prod.project("b").open(["module.r"])


def test_claiming_a_free_address_never_reveals_data_sources_left_there(make_prod):
    prod = make_prod(tfstate({"module.old.data.vault.key": "secret", "data.vault.root": "secret"}))
    a = prod.project("a")

    assert contents_of(a.open(["module.old"], mode="plan").read()) == {}
    run = a.open(["module.old"], request={"takes": ["data.vault.root"]})
    assert contents_of(run.read()) == {}
    run.finish()

    assert (a.read(), prod.owners()) == ({}, {"module.old": "a"})
    assert prod.contents() == {"data.vault.root": "secret"}


def test_undoing_a_sweep_puts_nothing_into_a_newer_claim(make_prod):
    prod = make_prod(POLYSTATE_GRACE_SECONDS=0)
    a = prod.project("a")
    a.apply({"module.db": "secret"})
    a.release("module.db", forget=True)
    version = prod.sweep().version
    prod.project("b").register(["module.db"])

    with pytest.raises(WrongMoment, match="has claimed module"):
        prod.post("restore", undo=version)


def test_restore_does_not_bring_back_what_was_renamed_and_handed_over(prod):
    a = prod.project("a")
    a.apply({"module.old": "one object"})
    version = prod.version()
    a.apply({"module.new": "one object"}, moved=[{"source": "module.old", "to": "module.new"}])
    prod.post("assign", address="module.new", project="b")

    prod.post("restore", project="a", version=version)

    assert prod.contents() == {"module.new": "one object"}


def test_move_to_a_block_that_is_gone_stays_in_scope(prod):
    a = prod.project("a")
    a.apply({"module.old": "x"})

    run = a.open([], moved=[{"source": "module.old", "to": "module.new"}])

    assert run.grant["scope"] == ["module.new", "module.old"]


def test_waiting_run_never_starts_once_its_token_is_revoked(prod):
    coordinator, holder = prod.coordinator, prod.project("a").open(["module.a"])
    issued = coordinator.admin("POST", "/v1/tokens", {"role": "apply", "state": "prod", "project": "a"})
    waiting = SimulatedProject(coordinator.url, issued["token"], "prod", "a").open(["module.a", "module.new"])

    coordinator.admin("DELETE", f"/v1/tokens/{issued['id']}")
    holder.finish()

    assert (waiting.heartbeat()["status"], prod.owners()) == ("cancelled", {"module.a": "a"})


def test_share_in_use_cannot_be_taken_away_piece_by_piece(base):
    first, second = (f"module.base.terraform_data.this[{index}]" for index in (0, 1))

    with pytest.raises(Refused, match="used by user"):
        base.open(mode="edit", request={"targets": [first, second]})
    with pytest.raises(Refused, match="used by user"):
        base.release("module.base.terraform_data.this")
    assert base.open(mode="edit", request={"targets": [first]}).grant


def test_recipient_of_an_offer_is_told_who_uses_the_share(prod, base):
    base.release("module.base", to="heir")

    [export] = prod.project("heir").open(["module.base"], mode="plan").grant["exports"]

    assert (export["address"], export["dependents"]) == ("module.base", ["user"])


def test_project_with_no_grant_does_not_count_as_a_user(prod, base):
    prod.project("stranger").register(["module.base"], uses=["module.base"])
    assert prod.get("owners", address="module.base")[0]["used_by"] == ["user"]


def test_likely_slips_are_pointed_out(prod):
    assert "is new" in prod.post("assign", address="module.a", project="nexsu")["notes"][1]
    registered = prod.project("b").register(["module.b"], shares={"module.typo": ["*"]})
    assert "no such block" in registered["notes"][-1]
