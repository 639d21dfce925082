"""Conflicts, the audit trail and the listings, as an admin meets them on the command line."""

import csv
import io
import json
from contextlib import suppress

import pytest
from sqlalchemy import event, insert

from polystate_coordinator.records import Event, now
from polystate_coordinator.services.base import audit
from polystate_core.errors import PolystateError, Refused, Unauthenticated
from tests.support.simulated import tfstate


@pytest.fixture
def admin(prod, make_team):
    return make_team(prod.coordinator, state="prod").admin


def write_outside(prod, old, new):
    prod.file.write_bytes(prod.file.read_bytes().replace(old.encode(), new.encode()))


def test_conflict_shows_both_sides_counts_repeats_and_is_resolved_with_a_note(prod, admin):
    origin = {"repo": "git/nexus", "branch": "grab", "commit": "abc123", "ci_url": "https://ci.example.com/7"}
    prod.project("proxy").apply({"module.proxy": 1})
    nexus = prod.project("nexus", origin=origin)
    for _ in range(2):
        with pytest.raises(Refused):
            nexus.register(["module.proxy"])

    shown = admin("conflicts", "--check", code=3)
    for words in (
        "2 times",
        "branch grab, commit abc123, CI https://ci.example.com/7",
        "infra/proxy",
        "admin assign",
    ):
        assert words in shown
    [row] = admin("conflicts", "--json").json()
    assert (row["kind"], row["projects"], row["status"]) == ("overlap", ["nexus", "proxy"], "open")

    admin("admin", "resolve", row["id"], "--note", "a typo")
    admin("conflicts", "--check")
    assert admin("conflicts", "--all", "--json").json()[0]["note"] == "a typo"


def test_every_kind_is_counted_on_repeats_and_closed_when_its_cause_goes(prod):
    a, b, c, d, e, f = map(prod.project, "abcdef")
    a.apply({"module.a": "a1", "module.loose": 1}, outputs={"url": "a"})
    a.release("module.loose")
    f.apply({"module.f": "f0"})
    kept = e.open(["module.e"])
    for turn in range(2):
        for attempt in (lambda: b.register(["module.a"]), lambda: b.register(["module.loose"])):
            with suppress(Refused):
                attempt()
        c.open(["module.c"], mode="plan").finish("refused", trespasses=["module.a.terraform_data.this"])
        d.apply({}, outputs={"url": str(turn)})
        with suppress(PolystateError):
            kept.write({"module.e": 1, "module.stray": turn + 1})
        write_outside(prod, f'"f{turn}"', f'"f{turn + 1}"')
        prod.contents()
    kept.finish("failed")

    kinds = ["overlap", "unowned", "trespass", "output-clash", "kept-write", "outside-write"]
    assert {row["kind"]: row["count"] for row in prod.get("conflicts")} == dict.fromkeys(kinds, 2)
    assert all(row["commands"] for row in prod.get("conflicts"))

    b.register(["module.b"])
    c.open(["module.c"], mode="plan").finish()
    d.apply({})
    e.recover(kept.id)
    prod.post("restore", project="f", version=3)
    assert prod.conflicts() == []
    assert prod.contents()["module.f"] == "f0"


def test_owners_answers_for_any_resource_address(prod, admin):
    prod.project("platform").apply(
        {"module.base": 2}, exports={"module.base": {}}, shares={"module.base": ["*"]}
    )
    prod.project("proxy").apply({"module.proxy": 1}, uses=["module.base"])

    [row] = admin("owners", "module.base.terraform_data.this[1]", "--json").json()
    assert (row["project"], row["repo"], row["used_by"]) == (
        "platform",
        "git.example.com/infra/platform",
        ["proxy"],
    )
    table = [line.split("\t") for line in admin("owners").out.splitlines()]
    assert [cells[:2] for cells in table] == [
        ["ADDRESS", "PROJECT"],
        ["module.base", "platform"],
        ["module.proxy", "proxy"],
    ]
    assert "Nobody owns module.none" in admin("owners", "module.none")


def test_audit_filters_pages_and_exports_inert_csv(prod, admin):
    prod.project("a").apply({"module.a": 1, "module.ab": 1})
    token = admin("admin", "token", "create", "--role", "apply", "--project", "b", "--name", "=cmd|calc").out
    b = prod.project("b")
    b.token = token.strip()
    b.register(["module.b"])

    def events(*flags):
        return [(row["kind"], row["address"]) for row in admin("audit", "--json", *flags).json()]

    assert events("--address", "module.a.terraform_data.this") == [
        ("state.write", "module.a"),
        ("claim.taken", "module.a"),
    ]
    assert events("--project", "b", "--kind", "claim.taken", "--since", "1h") == [("claim.taken", "module.b")]
    assert events("--until", "1h") == []
    newest = admin("audit", "--json", "--limit", "2").json()
    assert events("--actor", newest[0]["actor"])[:2] == events()[:2]
    assert events("--before", str(newest[1]["id"])) == events()[2:]
    rows = list(csv.DictReader(io.StringIO(admin("audit", "--csv").out)))
    assert rows[0]["actor"].startswith("'=cmd|calc")


def test_last_page_of_the_audit_trail_takes_no_more_work_than_the_first(prod):
    rows = [
        {"at": now(), "kind": f"k{n % 7}", "actor": "x", "state": "prod", "project": f"p{n % 50}"}
        for n in range(50_000)
    ]
    with prod.stack.database.write() as db:
        db.execute(insert(Event), rows)
    steps = []
    event.listen(
        prod.stack.database.engine,
        "checkout",
        lambda dbapi, *_: dbapi.set_progress_handler(lambda: steps.append(1), 100),
    )

    def work(**filters):
        steps.clear()
        assert len(audit.search(prod.stack, audit.Search(limit=20, **filters))) == 20
        return len(steps)

    first = work()
    assert (
        max(work(before=100), work(project="p7", before=2000), work(kind="k1", before=2000)) <= 2 * first + 2
    )


def test_retiring_hands_everything_over_and_ends_the_projects_access(prod, admin):
    gone, heir = prod.project("gone"), prod.project("heir")
    gone.apply({"module.g": "x"}, outputs={"dead": "x"})

    admin("admin", "retire", "gone", "--to", "heir")

    assert heir.read() == {"module.g": "x"}
    assert json.loads(prod.coordinator.pull("prod"))["outputs"] == {}
    with pytest.raises(Unauthenticated):
        gone.read()


def test_state_is_created_from_a_file_once_and_pulled_as_it_is(admin):
    data = tfstate({"module.a": 1}).decode()
    admin("admin", "state", "create", "copy", "--from", "-", input=data)
    assert "exists already" in admin("admin", "state", "create", "copy", code=1)
    assert admin("admin", "state", "pull", "copy").out == data
    assert "format 3" in admin(
        "admin", "state", "create", "old", "--from", "-", input='{"version":3}', code=1
    )
