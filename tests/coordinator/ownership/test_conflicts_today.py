"""A conflict is described from today's facts, and an event names its actor and all whom it concerns."""

import json
import re
import shlex

import pytest
from sqlalchemy import update

from polystate_coordinator.records import Job, Run, now
from polystate_core.errors import Refused, WrongMoment
from polystate_core.rules import events
from tests.support import tools
from tests.support.listener import Listener
from tests.support.pages import ask, publish
from tests.support.repos import call, moved


@pytest.fixture
def owner(prod):
    project = prod.project("owner")
    project.apply({"module.m": 1})
    return project


def test_conflict_follows_the_address_from_owner_to_offer_to_nobody(prod, owner):
    first, second = prod.project("first"), prod.project("second")
    for project in (first, second):
        ask(project, "module.m")

    def today():
        [row] = prod.get("conflicts")
        return row["detail"].partition("which ")[2], row["projects"], row["commands"][0]

    prod.post("assign", address="module.m", project="first")
    assert today() == (
        "belongs to first.",
        ["second", "first"],
        "polystate release module.m --to second  # in first's repo",
    )
    assert prod.get("conflicts", project="owner") == []
    first.release("module.m")
    assert today() == ("nobody owns.", ["second"], "polystate admin assign module.m second --state prod")
    prod.post("assign", address="module.m", project="owner")
    owner.release("module.m", to="second")
    assert today() == (
        "belongs to owner. It has been offered to second.",
        ["second", "owner"],
        "polystate register  # in second's repo",
    )

    second.register(["module.m"])
    assert [row["detail"].partition("which ")[2] for row in prod.get("conflicts", status="resolved")] == [
        "then belonged to owner. It had been offered to second.",
        "then belonged to owner.",
    ]


@pytest.mark.parametrize("ending", ["resolve", "assign", "stop"])
def test_conflict_keeps_the_sides_that_it_had_when_it_closed(prod, owner, ending):
    ask(asker := prod.project("asker"), "module.m")
    prod.post("assign", address="module.m", project="heir")
    {
        "resolve": lambda: prod.post("conflicts/1/resolve"),
        "assign": lambda: prod.post("assign", address="module.m", project="asker", note="Private"),
        "stop": lambda: asker.register(["module.other"]),
    }[ending]()

    [row] = prod.get("conflicts", status="resolved")
    assert row["detail"].endswith("which then belonged to heir.") and "Private" not in json.dumps(row)
    assert row["projects"] == prod.events(kind="conflict.resolved")[0]["projects"] == ["asker", "heir"]


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_conflict_follows_a_module_that_is_assigned_key_by_key(prod, owner, is_asked_for):
    keys = ['module.two["eu"]', 'module.two["us"]']
    owner.apply({"module.m": 1, **dict.fromkeys(keys, 1)})
    if is_asked_for:
        ask(prod.project("asker"), "module.two")
    else:
        owner.release("module.two")
        prod.sweep()
        assert prod.events(kind="conflict.opened")[0]["address"] == "module.two"

    prod.post("assign", address=keys[0], project="asker")
    [row] = prod.get("conflicts")
    assert shlex.quote(keys[1]) in row["commands"][0] and "eu" not in json.dumps(row["commands"])
    prod.post("assign", address=keys[1], project="asker")
    assert prod.conflicts() == []


@pytest.mark.parametrize("heirs", [["heir", "heir"], ["heir", "other"], ["first", "heir"], [None, None]])
@pytest.mark.parametrize("deletes", [False, True])
def test_outside_write_is_taken_back_after_its_addresses_have_changed_hands(prod, heirs, deletes):
    first, keys = prod.project("first"), ['module.a["eu"]', 'module.a["us"]']
    first.apply({key: f"ours-{number}" for number, key in enumerate(keys)} | {'module.a["untouched"]': 1})
    before, file = prod.contents(), json.loads(prod.file.read_bytes().replace(b"ours", b"bypassed"))
    file["resources"] = [each for each in file["resources"] if not (deletes and "eu" in each["module"])]
    prod.file.write_text(json.dumps(file))
    prod.post("assign", address='module.a["untouched"]', project="bystander")
    for key, heir in zip(keys, heirs, strict=True):
        prod.post("assign", address=key, project=heir or "first")
        if not heir:
            first.release(key)

    [row] = prod.get("conflicts")
    assert {*row["projects"]} == {"first", *filter(None, heirs)}
    with pytest.raises(Refused, match=re.escape(row["commands"][0])):
        first.apply({"module.new": 1})
    for command in map(shlex.split, row["commands"][0].split(" && ")):
        assert prod.conflicts()
        if command[2] == "assign":
            prod.post("assign", address=command[3], more=command[4:-3], project=command[-3])
        else:
            prod.post("restore", project=command[4], version=int(command[6]))

    assert (prod.contents(), prod.conflicts()) == (before, [])
    assert "Resolving" not in prod.get("conflicts", status="resolved")[0]["detail"]


def test_restore_that_takes_nothing_back_leaves_the_conflict_open(prod, owner):
    prod.file.write_text(json.dumps(json.loads(prod.file.read_bytes()) | {"resources": []}))
    owner.release("module.m")

    prod.post("restore", project="owner", version=2)
    assert prod.conflicts() == [("outside-write", "module.m")]


def test_parts_of_a_module_go_their_own_ways(prod, owner):
    keys = ['module.two["eu"]', 'module.two["us"]', 'module.two["za"]']
    owner.apply({"module.m": 1, **dict.fromkeys(keys, 1)})
    owner.release("module.two", to="hopeful")
    assert "ends for that part" in " ".join(prod.post("assign", address=keys[0], project="eu")["notes"])
    assert [row["offered_to"] for row in prod.get("owners", address="module.two")] == [
        [],
        ["hopeful"],
        ["hopeful"],
    ]

    prod.post("assign", address="module.two", project="owner")
    owner.release("module.two")
    for key, project in zip(keys, ("eu", "us"), strict=False):
        prod.sweep()
        prod.post("assign", address=key, project=project)
    prod.sweep()
    assert prod.conflicts() == [("unowned", "module.two")]
    prod.post("forget", address="module.two")
    assert prod.conflicts() == []
    assert {row["address"]: row["owner"] for row in prod.get("leftovers")} == dict(
        zip(keys, ("eu", "us", None), strict=True)
    )


def test_assignment_tells_what_else_it_does(prod, owner):
    def notes(address, project, **more):
        return " ".join(prod.post("assign", address=address, project=project, **more)["notes"])

    owner.release("module.m", to="hopeful")
    run = owner.open(["module.m"])
    run.read()
    prod.lapse(run)
    told = notes("module.m", "heir")
    assert "offer of module.m to hopeful ends" in told
    assert prod.events(kind="offer", project="hopeful")[0]["kind"] == "offer.withdrawn"
    with pytest.raises(WrongMoment):
        run.write({"module.m": "late"})
    assert f"run {run.id} blocks next's applies" in notes("module.m", "next", dry_run=True)

    publish(platform := prod.project("platform"))
    prod.project("user").apply({"module.user": 1}, uses=["module.base"])
    prod.post("forget", address="module.user")
    assert "module.user was forgotten" in notes("module.user", "user")
    notes("module.base", "next")
    assert prod.events(kind="claim.transferred")[0]["projects"] == ["next", "platform", "user"]
    notes("module.base", "platform")
    notes("module.base.terraform_data.this", "next", allow_dependents=True)
    assert "To publish it again, platform runs: polystate apply" in notes("module.base", "platform")
    publish(platform)
    assert prod.get("owners", address="module.base")[0]["share"] == "current"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_conflict_stays_open_until_every_branch_has_stopped_asking(prod, owner, order):
    branches = [prod.project("asker", origin={"branch": name}) for name in ("one", "two")]
    for branch in branches:
        ask(branch, "module.m")
    stops, goes_on = (branches[index] for index in order)

    stops.register(["module.other"])
    [row] = prod.get("conflicts")
    assert [each["branch"] for each in (row["sides"][0], *row["branches"])] == [goes_on.origin["branch"]] * 2
    goes_on.register(["module.other"])
    assert prod.conflicts() == []


def test_refusal_of_many_addresses_has_a_remedy_for_each(prod, make_team):
    contents = {name: {f"module.{name}{number}": 1 for number in range(11)} for name in ("a", "b", "loose")}
    projects, wanted = (
        {name: prod.project(name) for name in contents},
        [at for each in contents.values() for at in each],
    )
    for name, project in projects.items():
        project.apply(contents[name])
    prod.post("projects/loose/retire")
    asker = prod.project("asker")

    with pytest.raises(Refused, match="There are 13 more") as refusal:
        asker.register(wanted)
    for name, words in re.findall(r"(\w+) runs: polystate release (.*) --to asker", refusal.value.remedy):
        first, *more = shlex.split(words)
        projects[name].release(first, more=more, to="asker")
    make_team(prod.coordinator, state="prod").admin(
        *re.search(r"polystate (admin assign .*)", refusal.value.remedy)[1].split()
    )

    asker.register(wanted)
    assert prod.owners() == dict.fromkeys(wanted, "asker")


def test_kept_write_of_a_retired_project_is_its_heirs_to_recover(prod, owner):
    heir, run = prod.project("heir"), owner.open(["module.m"])
    run.read()
    prod.lapse(run)
    prod.post("projects/owner/retire", to="heir")
    with pytest.raises(WrongMoment):
        run.write({"module.m": "late"})

    [row] = heir.call("GET", "/v1/states/prod/conflicts").json()
    assert row["commands"][0] == f"polystate recover {run.id}  # in heir's repo"
    heir.recover(run.id)
    assert prod.conflicts() == []


def test_lapse_is_polystates_doing_and_a_revocation_the_admins(prod, owner):
    with Listener() as receiver:
        prod.coordinator.admin("POST", "/v1/webhooks", {"url": receiver.url, "events": ["run.abandoned"]})
        killed, waiting = owner.open(["module.m"]), prod.project("owner").open(["module.m"])
        with prod.stack.database.write() as db:
            db.execute(update(Run).filter_by(id=killed.id).values(heartbeat_at=now().replace(year=2001)))
        waiting.wait()
        prod.run_jobs()
    prod.coordinator.api.revoke_tokens("owner-apply")

    assert [json.loads(each.data)["actor"] for each in receiver.requests] == ["polystate"]
    assert [(each["kind"], each["actor"]) for each in prod.events(kind="run", limit=3)[::2]] == [
        ("run.unlocked", "admin"),
        ("run.abandoned", "polystate"),
    ]


def test_event_is_found_under_every_project_that_it_concerns(prod, owner):
    other = prod.project("other")
    other.apply({'module.r["eu"]': 1}, owns=['module.r["eu"]'])
    prod.post("assign", address='module.r["us"]', project="owner")
    ask(other, "module.m")
    owner.release("module.m", to="taker")
    prod.post("assign", address="module.r", project="taker")

    def kinds(project):
        return [each["kind"] for each in prod.events(project=project, limit=4)]

    assert kinds("owner") == ["claim.transferred", "offer.made", "conflict.opened", "request.refused"]
    assert kinds("other")[0] == "claim.transferred" and "offer.made" in kinds("taker")
    [event] = prod.events(project="other", address='module.r["eu"]', kind="claim.transferred")
    assert event["projects"] == ["taker", "other", "owner"]


def test_rename_is_one_event_under_both_names(team):
    repo = team.repo("app", call("old"))
    repo.apply()
    repo.write(call("new") + moved("module.old", "module.new")).apply()

    old, new = (
        team.admin("audit", "--json", "--kind=object", f"--address=module.{name}").json()
        for name in ("old", "new")
    )
    assert old == new and [(each["address"], each["moved_to"]) for each in new] == [
        ("module.old", "module.new")
    ]


def test_audit_command_takes_a_family_a_run_and_one_minute_and_lists_the_kinds(prod, owner, make_team):
    admin, [done] = make_team(prod.coordinator, state="prod").admin, prod.events(kind="run.done")
    minute = done["at"][:16] + "Z"

    found = admin(
        "audit",
        "--json",
        "--kind=run",
        "--actor=owner-apply",
        "--run",
        done["run"],
        "--since",
        minute,
        "--until",
        minute,
    )
    assert found.json()[0] == done
    assert admin("audit", "--json", "--kind=run.done", "--until", minute).json() == []
    refusal = admin("audit", "--kind=conflict.open", code=1)
    assert "Did you mean conflict.opened?" in refusal and "claim: .taken" in refusal


def test_kinds_are_those_of_the_code_and_of_the_manual():
    source = "".join(
        path.read_text() for part in ("coordinator", "workers") for path in (tools.ROOT / part).rglob("*.py")
    )
    recorded = set(re.findall(r'(?:audit|record)\(\s*(?:\w+,\s*)?"(\w+\.[\w-]+)"', source))
    table = (
        (tools.ROOT / "docs" / "auditing.md")
        .read_text()
        .partition("| about | kinds |")[2]
        .partition("\n\n")[0]
    )
    listed, family = [], ""
    for first, name in re.findall(r"`(\w*)\.([\w-]+)`", table):
        family = first or family
        listed.append(f"{family}.{name}")

    assert len(recorded) > 25 and recorded <= {*events.KINDS}
    assert sorted(listed) == sorted(events.KINDS)


def test_failed_job_is_retried_by_command_and_ends_when_a_later_one_has_done_its_work(prod, make_team):
    admin = make_team(prod.coordinator, state="prod").admin

    def fail():
        number = prod.post("sweep")["id"]
        with prod.stack.database.write() as db:
            db.execute(update(Job).filter_by(id=number).values(status="failed", attempts=8, error="Away."))
        return number

    number = fail()
    assert "Sweep the leftovers of state prod" in admin("admin", "jobs", "--failing")
    admin("admin", "job", "retry", number)
    prod.run_jobs()
    assert "is done now" in admin("admin", "job", "dismiss", number, code=1)

    fail()
    prod.post("sweep")
    prod.run_jobs()
    assert admin("admin", "jobs", "--failing", "--json").json() == []


def test_failed_delivery_is_found_under_the_projects_of_its_event(prod, owner):
    with Listener() as receiver:
        prod.coordinator.admin("POST", "/v1/webhooks", {"url": receiver.url, "events": ["conflict.opened"]})
    ask(prod.project("asker"), "module.m")
    prod.run_jobs()

    assert prod.events(kind="job.failed", project="owner")[0]["projects"] == ["asker", "owner"]
