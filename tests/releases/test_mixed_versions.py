"""The released client works with this coordinator, and this client with the released coordinator."""

import json

import msgspec
import pytest
import requests

from polystate_core.listings import ConflictRow, RunRow
from polystate_core.wire import RunState
from tests.support import tools
from tests.support.repos import BASE, call, consumer, moved

LISTINGS = ("owners", "projects", "conflicts", "leftovers", "runs", "history", "audit")
BIND = ("admin", "oidc", "bind", "a", "--provider=github", "--repo-id=1", "--apply-branch=main")


@pytest.mark.slow
@pytest.mark.parametrize("old_side", ["client", "coordinator"])
def test_a_teams_day_goes_through(old_side, released, served, start_coordinator, make_team):
    if old_side == "client":
        team, other_client = make_team(served, client=released), tools.POLYSTATE
    else:
        team, other_client = make_team(start_coordinator(program=released)), released
    platform, proxy = team.platform(), team.consumer("proxy")
    proxy.apply()
    old_branch = proxy.clone()

    proxy.write(consumer("edge") + moved("module.proxy", "module.edge"))
    team.client, own_client = other_client, team.client
    proxy.plan("-out=saved", "-target=module.edge", code=2)
    team.client = own_client
    assert "0 added" in proxy.run("apply", "saved")

    assert "was moved away" in old_branch.apply(code=3)
    assert "used by proxy" in platform.run("destroy", "-auto-approve", code=3)
    nexus = team.repo("nexus", call("edge"))
    assert "belongs to project proxy" in nexus.run("register", code=3)
    for listing in LISTINGS:
        assert isinstance(team.admin(listing, "--json").json(), list)
    proxy.run("release", "module.edge", "--to", "nexus")
    nexus.run("register")
    nexus.run("state", "mv", "module.edge", "module.nexus")
    team.admin("admin", "assign", "module.nexus", "proxy")
    team.admin("admin", "retire", "nexus")

    assert team.owners() == {"module.base": "platform", "module.nexus": "proxy"}
    assert list(team.entries()) == [
        "module.base.terraform_data.network",
        "module.nexus.terraform_data.server",
    ]


def test_api_keeps_all_that_the_release_described_and_adds_no_word_to_a_reply(
    released, served, start_coordinator
):
    old, new = (
        requests.get(f"{each.url}/v1/openapi.json").json()
        for each in (start_coordinator(program=released), served)
    )

    def words(schema):
        inner = [*schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]
        return {*schema.get("enum", []), *(word for each in inner for word in words(each))}

    for path, methods in old["paths"].items():
        assert methods.keys() <= new["paths"][path].keys(), path
    for name, was in old["components"]["schemas"].items():
        now, is_request = new["components"]["schemas"][name], was.get("additionalProperties") is False
        assert was["properties"].keys() <= now["properties"].keys(), name
        needs, gives = (now, was) if is_request else (was, now)
        assert {*needs["required"]} <= {*gives["required"]}, name
        for field, schema in was["properties"].items():
            before, after = words(schema), words(now["properties"][field])
            assert before <= after if is_request else before == after, (name, field)


def test_client_reads_words_and_fields_that_it_does_not_know(prod):
    a = prod.project("a")
    state = a.open(["module.a"]).state
    prod.project("b").open(["module.b"], mode="plan").finish("refused", trespasses=["module.a.t.n"])
    replies = {RunState: state, RunRow: prod.get("runs")[0], ConflictRow: prod.get("conflicts")[0]}

    for kind, reply in replies.items():
        later = json.dumps(reply | {"status": "novel", "kind": "novel", "novelty": [1]})
        assert msgspec.json.decode(later, type=kind).status == "novel"


def test_client_says_when_a_flag_needs_a_newer_coordinator(released, start_coordinator, make_team):
    team = make_team(start_coordinator(program=released))
    repo = team.repo("a", call("a")).write("{}", "errored.tfstate")

    for refusal in (
        team.admin("admin", "assign", "module.a", "a", "--dry-run", code=1),
        team.admin("admin", "assign", "module.a", "module.b", "a", code=1),
        team.admin("admin", "adopt", "a", code=1),
        repo.run("register", "--allow-dependents", code=1),
        repo.plan("--allow-duplicates", code=1),
        repo.plan("--with-plan=abc", code=1),
        team.admin("drift", code=1),
        team.admin("audit", "--run=abc", code=1),
        team.admin("admin", "assign", "module.a", "a", "--note=why", code=1),
        team.admin("admin", "token", "create", "--role=plan", "--project=a-*", code=1),
        team.admin("admin", "token", "revoke", "--name=a-apply", code=1),
        team.admin("admin", "job", "retry", "1", code=1),
        team.admin(*BIND, "--environment=prod", code=1),
        team.admin(*BIND, "--protected", code=1),
        repo.run("recover", "abc", "--dry-run", code=1),
    ):
        assert "needs a newer coordinator" in refusal
    assert team.owners() == {}


def test_released_client_lists_new_bindings_and_revokes_new_tokens(released, coordinator, make_team):
    team = make_team(coordinator)
    team.admin(*BIND, "--protected")
    issued = coordinator.admin("POST", "/v1/tokens", {"role": "auditor"})
    team.client = released

    assert team.admin("admin", "oidc", "list", "--json").json()[0]["apply_branches"] == ["main"]
    assert issued["id"] in team.admin("admin", "token", "list")
    assert "Revoked" in team.admin("admin", "token", "revoke", issued["id"])
    repo = team.repo("a", call("a"))
    repo.env["POLYSTATE_TOKEN"] = coordinator.person("alice", ["*"], ["a", "b"])
    repo.run("register")
    assert "alice" in team.admin("admin", "token", "list")
    assert repo.run("conflicts", "--json").json() == []


def test_released_client_reads_all_outputs_and_lists_new_webhooks(released, coordinator, make_team):
    team = make_team(coordinator, client=released)
    platform, proxy = team.platform(), team.consumer("proxy")
    proxy.apply()
    team.admin("admin", "webhook", "add", "http://127.0.0.1:1/", "--event=run.abandoned")
    team.client = tools.POLYSTATE
    team.admin("admin", "webhook", "add", "http://127.0.0.1:1/", "--event=drift.found")

    platform.plan()
    platform.write(BASE.replace('output "cidr"', 'output "range"'), "base/main.tf")
    assert "the output cidr of module.base, which is read by proxy" in platform.plan(code=3)

    assert "drift.found" in team.admin("admin", "webhook", "list")
    team.client = released
    assert [row["events"] for row in team.admin("admin", "webhook", "list", "--json").json()] == [
        ["run.abandoned"],
        [],
    ]
