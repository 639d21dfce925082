"""Changes of ownership go through the gate, and a dry run is the same call without the write."""

import json

import pytest

from polystate_core.errors import Refused
from tests.support.simulated import tfstate

PART = "module.base.terraform_data.this"
SHARED = {"exports": {"module.base": {"id": "1"}}, "shares": {"module.base": ["*"]}}


@pytest.fixture
def base(prod):
    owner = prod.project("base")
    owner.apply({"module.base": "network", "module.base.terraform_data.more": "more"}, **SHARED)
    prod.project("app").apply({"module.app": "server"}, uses=["module.base"])
    return owner


def users(base):
    """Who stands in the way of giving the share up, as the gate names them."""
    try:
        base.release("module.base", dry_run=True)
    except Refused as refusal:
        return refusal.message.partition("used by ")[2].rstrip(".")
    return None


def test_splitting_a_used_share_needs_consent(prod, base):
    with pytest.raises(Refused, match="which is used by app"):
        prod.post("assign", address=PART, project="heir")
    with pytest.raises(Refused, match="which is used by app"):
        base.release(PART, to="heir")
    assert prod.get("owners", address="module.base")[0]["share"] == "current"

    assert "This takes away module.base" in base.release(PART, to="heir", allow_dependents=True)["notes"][-1]
    prod.project("heir").register(["module.base"], owns=[PART])
    assert prod.owners()[PART] == "heir"


def test_offer_made_before_a_share_had_users_is_judged_when_it_is_taken(prod):
    base, heir = prod.project("base"), prod.project("heir")
    base.apply({"module.base": "network"}, **SHARED)
    base.release(PART, to="heir")
    prod.project("app").apply({"module.app": "server"}, uses=["module.base"])

    for attempt in (heir.register, heir.open):
        with pytest.raises(Refused, match="which is used by app"):
            attempt(["module.base"], owns=[PART])


def test_whole_share_changes_hands_without_consent(prod, base):
    prod.post("assign", address="module.base", project="heir")
    assert prod.get("owners", address="module.base")[0]["share"] == "current"


def test_share_is_in_use_while_live_objects_may_be_built_on_it(prod, base):
    assert "until it applies in full" in prod.project("app").register(["module.app"])["notes"][0]
    assert users(base) == "app"

    heir = prod.project("heir")
    prod.post("projects/app/retire", to="heir")
    assert users(base) == "heir"

    prod.post("projects/heir/retire")
    assert users(base) == "the unowned module.app"

    prod.post("assign", address="module.app", project="heir")
    assert users(base) == "heir"

    heir = prod.project("heir")
    heir.apply({"module.app": "rebuilt without it"})
    assert users(base) is None


def test_restore_to_before_a_used_share_needs_consent(prod, base):
    with pytest.raises(Refused, match="which is used by app"):
        prod.post("restore", project="base", version=1, dry_run=True)
    assert prod.post("restore", project="base", version=1, allow_dependents=True)["removed"]


@pytest.mark.parametrize("shares", [{}, {"module.base": ["other"]}])
def test_revoking_the_grant_of_a_user_needs_consent(prod, shares):
    base = prod.project("base")
    base.apply({"module.base": "network"}, **SHARED)
    prod.project("app").register(["module.base", "module.app"], uses=["module.base"])
    base.register(["module.base"], shares={"module.base": ["app"]})  # takes nothing from a user

    with pytest.raises(Refused, match=r"take away module\.base, which is used by app"):
        base.register(["module.base"], shares=shares)

    asked = {"checkout": {"declared": ["module.base"], "shares": shares}, "allow_dependents": True}
    base.call("POST", f"{base.path}/register", json=asked)
    assert "app" not in prod.get("owners", address="module.base")[0]["shared_with"]


def test_grant_that_was_revoked_stays_so_when_the_share_ends_and_an_old_branch_brings_it_back(prod):
    base, old_branch = prod.project("base"), SHARED | {"shares": {"module.base": ["app", "stays"]}}
    base.apply({"module.base": "network"}, **old_branch)
    base.register(["module.base"], shares={"module.base": ["stays"]})
    base.apply({}, removed=["module.base"])
    assert prod.owners() == {}

    base.apply({"module.base": "again"}, **old_branch)

    assert prod.get("owners")[0]["shared_with"] == ["stays"]


@pytest.mark.parametrize(
    "command",
    [
        ("admin", "assign", "module.app", "heir"),
        ("admin", "forget", "module.app"),
        ("admin", "retire", "app", "--forget"),
        ("admin", "restore", "--project", "app", "--version", "1"),
    ],
    ids=lambda command: command[1],
)
def test_dry_run_says_what_would_happen_and_records_nothing(prod, base, make_team, command):
    def everything():
        stored = sorted(prod.file.parent.rglob("*"))
        return prod.get("owners"), prod.get("projects"), prod.coordinator.admin("GET", "/v1/audit"), stored

    before = everything()
    assert "module.app" in make_team(prod.coordinator, state="prod").admin(*command, "--dry-run")
    assert everything() == before


def test_taking_back_a_forgotten_object_that_was_imported_elsewhere_is_refused(prod):
    a = prod.project("a")
    a.apply({"module.a": "the object"})
    a.release("module.a", forget=True)
    prod.project("b").apply({"module.b": "the object"})

    with pytest.raises(Refused, match="hold one object twice"):
        a.register(["module.a"])
    prod.post("assign", address="module.a", project="a", allow_duplicates=True)


def test_sweep_says_what_it_keeps_of_a_forgotten_module_and_how_to_end_it(make_team, start_coordinator):
    team = make_team(start_coordinator(POLYSTATE_GRACE_SECONDS=0))
    a = team.coordinator.project(team.state, "a")
    run = a.open(["module.a"])
    state = json.loads(run.next_state({"module.a": "old", "module.a.terraform_data.plain": "plain"}))
    state["resources"][0]["instances"][0]["deposed"] = "00000001"
    run.upload(json.dumps(state).encode())
    run.finish()

    assert "has a deposed object" in a.release("module.a", forget=True)["notes"][1]
    swept = team.admin("admin", "sweep")

    assert "Pruned module.a\n" not in swept
    assert list(team.entries()) == ["module.a.terraform_data.this"]
    team.admin(*swept.advice("admin forget"))
    team.admin("admin", "sweep")
    assert (team.entries(), team.listing("leftovers")) == ({}, [])


def test_undoing_a_sweep_is_refused_where_the_object_has_been_imported_since(make_prod):
    prod = make_prod(tfstate({"module.old": "the object"}), POLYSTATE_GRACE_SECONDS=0)
    prod.post("forget", address="module.old")
    prod.project("b").apply({"module.b": "the object"})

    with pytest.raises(Refused, match="hold one object twice"):
        prod.post("restore", undo=prod.sweep().version)


def test_project_that_has_forgotten_all_its_objects_uses_no_share(prod, base):
    prod.project("app").release("module.app", forget=True)
    assert users(base) is None
