"""One token for a person: what it covers, what it is shown, and how it ends."""

import json

import pytest

from polystate import Coordinator
from polystate_core.errors import Refused, Unauthenticated, WrongMoment
from tests.support import scenes, tools
from tests.support.pages import Visitor, ask, publish
from tests.support.repos import call, run
from tests.support.simulated import SimulatedProject

LISTINGS = ("projects", "conflicts?status=all", "leftovers", "history", "runs", "drift")


@pytest.fixture
def admin(prod, make_team):
    return make_team(prod.coordinator, state="prod").admin


def test_token_covers_each_project_in_each_state_by_name_or_pattern(prod, admin):
    for state in ("staging-eu", "other"):
        prod.coordinator.new_state(state)
    prod.project("proxy")
    flags = [
        "--state=prod",
        "--state=staging-*",
        "--state=qa-*",
        "--project=proxi",
        "--project=proxy",
        "--project=dns-*",
    ]

    made = admin("admin", "token", "create", "--role=apply", "--name=alice", *flags)

    assert "qa-* matches no state yet" in made.err and "dns-* matches no project yet" in made.err
    assert "no project proxi yet. Did you mean proxy?" in made.err and "staging-*" not in made.err
    prod.coordinator.new_state("qa-1")
    for state, name in (("prod", "proxy"), ("staging-eu", "dns-eu"), ("qa-1", "proxy")):
        SimulatedProject(prod.coordinator.url, made.out.strip(), state, name).apply({"module.m": 1})
    for state, name in (
        ("other", "proxy"),
        ("prod", "dns"),
        ("prod", "Proxy"),
        ("prod", "my-dns-eu"),
        ("none", "proxy"),
    ):
        with pytest.raises(Refused, match=r"projects proxi, proxy, dns-\* in states prod, staging-\*, qa-\*"):
            SimulatedProject(prod.coordinator.url, made.out.strip(), state, name).read()
    assert "prod,staging-*,qa-*\tproxi,proxy,dns-*" in admin("admin", "token", "list")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--role=plan", "--project=a,b"], "cannot be a project's name"),
        (["--role=plan", "--project=a", "--project=dns-[12]"], "neither a project's name nor a pattern"),
        (["--role=plan", "--project=a*", "--state=prod", "--state=prdo"], "no state named prdo"),
        (["--role=plan", "--state=*"], "Give --state and --project"),
        (["--role=auditor", "--project=*"], "covers every state"),
    ],
)
def test_wrong_coverage_makes_no_token(prod, admin, flags, words):
    assert words in admin("admin", "token", "create", *flags, code=1)
    assert prod.coordinator.api.tokens() == []


def test_revoking_by_name_ends_all_of_a_persons_tokens_sign_ins_and_runs(prod, admin):
    coordinator = prod.coordinator
    hers = [coordinator.person(name, ["prod"], ["a", "b"]) for name in ("alice", "Alice ")]
    others = [coordinator.person(name, ["prod"], ["a", "b"]) for name in ("alice-laptop", "bob")]
    running, waiting = (
        SimulatedProject(coordinator.url, token, "prod", "a").open(["module.a"]) for token in hers
    )
    running.read()
    browser = Visitor(coordinator.url, hers[0])
    assert "Sign out" in browser.get("/console/").text

    assert "Did you mean alice?" in admin("admin", "token", "revoke", "--name=alise", code=1)
    revoked = admin("admin", "token", "revoke", "--name=alice")

    assert revoked.out.count("Revoked token") == 2 and "still valid: alice-laptop" in revoked.err
    for token in hers:
        with pytest.raises(Unauthenticated):
            Coordinator(coordinator.url, token).identity()
    assert all(Coordinator(coordinator.url, token).identity() for token in others)
    assert "Sign out" not in browser.get("/console/").text
    assert {row["id"]: row["status"] for row in prod.get("runs")} == {
        running.id: "unlocked",
        waiting.id: "cancelled",
    }
    with pytest.raises(WrongMoment, match="kept aside"):
        running.write({"module.a": "not lost"})
    assert "revoked already" in admin("admin", "token", "revoke", "--name=alice")
    assert len([*prod.stack.storage.list("revoked/")]) == 2


def test_retiring_a_project_shuts_a_wider_token_out_of_it_alone(prod, admin):
    token = prod.coordinator.person("alice", ["prod"], ["dns-*"])
    gone, staying = (
        SimulatedProject(prod.coordinator.url, token, "prod", name) for name in ("dns-1", "dns-2")
    )
    silent = gone.open(["module.gone"])
    prod.lapse(silent)
    admin("admin", "retire", "dns-1")

    with pytest.raises(Refused, match="dns-1 is retired") as refusal:
        gone.register(["module.gone"])
    assert silent.heartbeat()["status"] == "abandoned"
    staying.apply({"module.staying": 1})
    assert "dns-1 of state prod is retired" in admin(
        "admin", "token", "create", "--role=plan", "--project=dns-*"
    )

    admin(*refusal.value.remedy.partition("polystate ")[2].split())
    gone.register(["module.gone"])


@pytest.mark.parametrize("is_wide", [True, False])
def test_team_sees_its_own_projects_and_of_others_only_what_owners_tells(prod, is_wide):
    scenes.fill(prod)
    coordinator = prod.coordinator
    token = (
        coordinator.person("bo", ["p*"], ["proxy", "nex*", "DNS"], "plan")
        if is_wide
        else coordinator.token("plan", "prod", "proxy")
    )
    own, member = (
        {"proxy", "nexus"} if is_wide else {"proxy"},
        SimulatedProject(coordinator.url, token, "prod", "proxy"),
    )
    coordinator.new_state("undisclosed")
    private = [
        value for origin in scenes.PRIVATE.values() for name, value in origin.items() if name != "repo"
    ]
    private += [row["id"] for row in prod.get("runs") if row["project"] == "dns"]
    private += [row["id"] for row in prod.get("runs", active=True, project="platform")]
    private += ["platform-apply", "dns-apply", "module.loose", "module.dns.", "undisclosed"]

    def read(token, query=""):
        paths = (f"/v1/states/prod/{name}{'&' if '?' in name else '?'}{query}" for name in LISTINGS)
        return [member.call("GET", path, token).json() for path in paths]

    whole, seen = read(coordinator.admin_token), read(token)
    pages = Visitor(coordinator.url, token).crawl("/console/")

    assert [each for each in private if each not in json.dumps(whole)] == ["undisclosed"]
    assert [each for each in private if each in json.dumps(seen)] == []
    assert [(path, each) for path, reply in pages.items() for each in private if each in reply.text] == []
    assert (
        "/console/states/prod/projects/dns" in pages
        and scenes.LONG_BRANCH in pages["/console/states/prod/runs"].text
    )
    for everything, shown, (field, key) in zip(
        whole,
        seen,
        [
            ("name", "name"),
            ("projects", "id"),
            ("owner", "address"),
            (None, None),
            ("project", "id"),
            ("project", "project"),
        ],
        strict=True,
    ):
        if field:
            expected = [
                row[key]
                for row in everything
                if own & {*([row[field]] if field != "projects" else row[field])}
            ]
            assert expected and [row[key] for row in shown] == expected, field
    assert {row["kind"] for row in seen[3]} >= {"write", "outside"}
    assert seen[4][0]["waiting_for"] == ["platform, running"]
    for name in ("conflicts", "history", "runs"):
        with pytest.raises(Refused, match="does not cover project dns"):
            member.call("GET", f"/v1/states/prod/{name}?project=dns")


def test_teams_history_is_told_by_who_owned_what_then(make_prod):
    prod = make_prod(POLYSTATE_GRACE_SECONDS=0)
    ours, theirs = prod.project("ours"), prod.project("theirs")
    ours.apply({"module.gone": "before", "module.passed": "before"})
    theirs.apply({"module.theirs": "before"})
    prod.file.write_bytes(prod.file.read_bytes().replace(b"before", b"after"))
    prod.contents()
    prod.post("assign", address="module.passed", project="theirs")
    prod.post("assign", address="module.theirs", project="ours")
    prod.post("forget", address="module.gone")
    prod.sweep()

    swept, outside, _ = ours.call("GET", "/v1/states/prod/history").json()
    assert [each.split(".")[1] for each in swept["removed"]] == ["gone"]
    assert [each.split(".")[1] for each in outside["changed"]] == ["gone", "passed"]


def test_team_is_not_told_that_the_state_has_nothing(prod, admin, make_team):
    prod.project("theirs").apply({"module.m": 1})
    ask(prod.project("asker"), "module.m")
    team = make_team(prod.coordinator, state="prod")
    repo = team.repo("folder", call("app"))
    (repo.folder / "polystate.toml").unlink(missing_ok=True)
    token = prod.coordinator.person("Émile", ["prod"], ["ours", "app-*"])
    env = team.env | {"POLYSTATE_TOKEN": token, "POLYSTATE_STATE": "prod"}

    def polystate(*args, code=0):
        return run([tools.POLYSTATE, *args], env=env, cwd=repo.folder, code=code)

    assert "Your projects in state prod have no open conflict" in polystate("conflicts", "--check")
    assert "State prod has 1 open conflict" in admin("conflicts", "--check", code=3)
    assert "does not cover project theirs" in polystate("runs", "--project=theirs", code=3)
    assert "auditor" not in polystate("admin", "token", "revoke", "--name=Émile", code=3)
    assert "polystate init --project NAME" in polystate("init", code=3)
    assert not (repo.folder / "polystate.toml").exists()
    polystate("init", "--project", "app-1")

    assert [each["kind"] for each in prod.events(project="ours")] == ["token.created"]
    SimulatedProject(prod.coordinator.url, token, "prod", "ours").register(["module.ours"])
    assert prod.events(actor="éMILE")


def test_console_keeps_a_team_from_other_states_the_trail_and_every_form(prod):
    scenes.fill(prod)
    prod.coordinator.new_state("other")
    visitor = Visitor(prod.coordinator.url, prod.coordinator.person("bo", ["prod"], ["proxy", "x"]))
    form = visitor.form("/console/states/prod") | {"address": "module.dns", "project": "proxy"}
    theirs = next(row for row in prod.get("conflicts") if "proxy" not in row["projects"])

    for path in (
        "states/other",
        "states/none",
        "states/other/runs",
        "audit",
        "states/prod/audit",
        "jobs",
        "jobs/1",
        "states/prod/assign?address=module.dns",
    ):
        assert visitor.get(f"/console/{path}").status_code == 403, path
    assert visitor.get(f"/console/states/prod/conflicts/{theirs['id']}").status_code == 404
    run = visitor.get(f"/console/states/prod/runs/{prod.get('runs', project='dns')[0]['id']}").text
    assert "not a run of your projects" in run and "dns" not in run
    for path in ("states/prod/assign", "states/prod/conflicts/1", "jobs/1"):
        assert visitor.post(f"/console/{path}", form).status_code == 403
    unseen, none = (
        visitor.get(f"/console/states/prod/projects/{name}").text
        for name in ("idle", "nosuch")
        if prod.project("idle")
    )
    assert unseen.replace("idle", "nosuch") == none


def test_owner_is_not_shown_the_previews_of_other_teams_and_pending_order_passes_through_them(prod):
    platform, shared = (
        prod.project("platform"),
        {"exports": {"module.mid": {"id": "1"}}, "shares": {"module.mid": ["*"]}},
    )
    publish(platform)
    prod.project("z-first").apply(
        {"module.z": 1}, uses=["module.base"], exports={"module.z": {}}, shares={"module.z": ["*"]}
    )
    prod.project("theirs").apply({"module.mid": 1}, uses=["module.z", "module.base"], **shared)
    prod.project("a-last").apply({"module.a": 1}, uses=["module.base", "module.mid"])
    publish(platform, "2")
    planned = platform.open(["module.base"], mode="plan", shares={"module.base": ["*"]})
    planned.propose({"module.base": {"id": "3"}})
    planned.finish()
    api = Coordinator(prod.coordinator.url, prod.coordinator.person("bo", ["prod"], ["platform", "*-*"]))

    assert [row.name for row in api.projects("prod", pending=True)] == ["z-first", "a-last"]
    assert [each.project for each in next(api.runs("prod")).consumers] == ["a-last", "z-first"]
