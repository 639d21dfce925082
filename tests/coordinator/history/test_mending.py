"""A database or a storage that was restored from a backup."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from sqlalchemy import event, update

from polystate_coordinator.records import Claim
from polystate_coordinator.services.admin import checks
from polystate_coordinator.services.base import mirror, parts
from polystate_core.errors import BrokenState, Refused, Unauthenticated, Unavailable, WrongMoment
from polystate_core.listings import Assignment, Mending, NewState, Retirement
from polystate_core.logins import NewBinding
from polystate_core.webhooks import NewWebhook
from tests.support.prod import Dump, Prod
from tests.support.repos import call
from tests.support.simulated import tfstate


def ownership(prod):
    with prod.stack.database.read() as db:
        return parts.read(db, prod.id, parts.names(db, prod.id))


def mend(prod, **flags):
    return prod.coordinator.api.mend_state(prod.name, Mending(**flags)).notes


@pytest.fixture
def prod(make_prod):
    return make_prod(POLYSTATE_GRACE_SECONDS=0)


def test_consent_that_was_withdrawn_after_the_dump_prunes_nothing(prod, make_team):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": "1", "module.old": "live"})
    a.release("module.old", forget=True)
    dump = Dump(prod)
    prod.coordinator.api.assign("prod", Assignment("module.old", "b"))
    b.apply({"module.old": "live"})
    dump.restore()

    swept = prod.sweep()
    assert (swept.pruned, prod.contents()["module.old"]) == ([], "live")
    assert [row.behind for row in prod.coordinator.api.states()] == ["records"]
    assert len(list(prod.coordinator.api.audit(kind="state.mismatched"))) == 1
    for refused in (lambda: a.open(["module.a"]), lambda: a.register(["module.a"])):
        with pytest.raises(BrokenState, match="older than its storage"):
            refused()
    assert "older than its storage" in a.open(["module.a"], mode="plan").grant["notes"][0]

    admin, command = (
        make_team(prod.coordinator, state="prod").admin,
        swept.notes[0].partition("polystate ")[2],
    )
    assert "-auto-approve" in admin(*command.split(), code=1)
    assert "b owns module.old again" in admin(*command.split(), "-auto-approve")

    assert (prod.sweep().pruned, prod.owners()) == ([], {"module.a": "a", "module.old": "b"})
    b.apply({"module.old": "goes on"})
    assert "nothing to mend" in admin(*command.split())


BASE = {"exports": {"module.base": {"id": "1"}}, "shares": {"module.base": ["*"]}}

CHANGES = {
    "claim": lambda prod, a, b: b.apply({"module.b": "1", "module.new": "1"}),
    "offer": lambda prod, a, b: a.release("module.a", to="b"),
    "handover": lambda prod, a, b: prod.post("assign", address="module.base", project="b"),
    "release": lambda prod, a, b: a.release("module.a"),
    "forget": lambda prod, a, b: a.release("module.a", forget=True),
    "grant": lambda prod, a, b: a.register(["module.a", "module.base"], shares={"module.base": ["b"]}),
    "publish": lambda prod, a, b: a.apply(
        {"module.a": "1", "module.base": "2"}, **BASE | {"exports": {"module.base": {"id": "2"}}}
    ),
    "use": lambda prod, a, b: b.apply({"module.b": "2"}, uses=["module.base"]),
    "retire": lambda prod, a, b: prod.coordinator.api.retire("prod", "b", Retirement(to="a")),
    "project": lambda prod, a, b: prod.project("c").apply({"module.c": "1"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_change_since_the_dump_is_noticed_and_comes_back(prod, change):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.a": "1", "module.base": "1"}, **BASE)
    b.apply({"module.b": "1"})
    dump = Dump(prod)
    CHANGES[change](prod, a, b)
    before = ownership(prod), prod.contents()
    dump.restore()

    preview = mend(prod, dry_run=True)
    assert ownership(prod) != before[0]
    assert mend(prod) == preview
    assert (ownership(prod), prod.contents()) == before
    assert [kind for kind, _ in prod.conflicts()] == []
    assert all(row.ok for row in prod.coordinator.api.check())


def test_admin_can_keep_the_restored_records(prod):
    a = prod.project("a")
    a.apply({"module.a": "1"})
    dump = Dump(prod)
    prod.post("assign", address="module.a", project="mistake")
    dump.restore()

    mend(prod, keep_records=True)

    a.apply({"module.a": "2"})
    assert mirror.load(prod.stack.storage, mirror.find(prod.stack.storage, "prod").head) == ownership(prod)


def test_damaged_mirror_changes_nothing_and_names_the_way_on(prod):
    dump = Dump(prod)
    prod.project("a").apply({"module.a": "1"})
    dump.restore()
    prod.stack.storage.put(mirror.find(prod.stack.storage, "prod").head.parts["a"].key, b"{}")

    with pytest.raises(BrokenState, match="--keep-records"):
        mend(prod)
    mend(prod, keep_records=True)
    assert prod.coordinator.api.states()[0].behind == ""


def test_older_storage_is_noticed_and_mending_keeps_the_records(prod, tmp_path):
    a, folder = prod.project("a"), Path(prod.coordinator.env["POLYSTATE_DATA_DIR"])
    a.apply({"module.a": "1"})
    shutil.copytree(folder / "mirrors", tmp_path / "old")
    prod.post("assign", address="module.a", project="b")
    shutil.copytree(tmp_path / "old", folder / "mirrors", dirs_exist_ok=True)

    with pytest.raises(BrokenState, match="storage of state prod is older"):
        prod.project("b").open(["module.a"])
    mend(prod)

    assert prod.owners() == {"module.a": "b"}
    prod.project("b").apply({"module.a": "2"})


def keep(project):
    run = project.open(["module.a"])
    with suppress(WrongMoment):
        run.write({"module.a": "1", "module.stray": "only record"})
    run.finish("failed")
    return run


@pytest.mark.parametrize("is_lost", [False, True])
def test_write_kept_after_the_dump_still_blocks_and_can_be_recovered(
    prod, make_coordinator, tmp_path, is_lost
):
    prod.project("a").apply({"module.a": "1"})
    dump, run = Dump(prod), keep(prod.project("a"))
    dump.restore()
    if is_lost:
        prod = Prod(
            make_coordinator(**prod.coordinator.env, POLYSTATE_DATABASE_URL=f"sqlite:///{tmp_path}/new")
        )
    else:
        assert f"polystate recover {run.id}" in mend(prod)[1]
    a = prod.project("a")

    with pytest.raises(Refused, match="kept-write"):
        a.open(["module.a"])
    a.recover(run.id)

    assert (prod.contents(), prod.conflicts()) == ({"module.a": "1", "module.stray": "only record"}, [])


def test_write_that_was_resolved_after_the_dump_blocks_nothing_and_can_still_be_merged(prod):
    a = prod.project("a")
    a.apply({"module.a": "1"})
    run, dump = keep(a), Dump(prod)
    prod.post("conflicts/1/resolve", note="later")
    dump.restore()

    mend(prod)

    assert (prod.contents(), prod.conflicts()) == ({"module.a": "1"}, [])
    a.recover(run.id)
    assert prod.contents()["module.stray"] == "only record"


def test_serial_that_was_raised_by_hand_is_no_sign_of_a_restore(prod):
    prod.project("a").apply({"module.a": "1"})
    edited = json.loads(prod.file.read_bytes().replace(b'"1"', b'"2"')) | {"serial": 9999}
    prod.file.write_text(json.dumps(edited))

    [conflict] = prod.get("conflicts")

    assert "admin restore" in conflict["commands"][0]


def test_errored_state_of_a_run_that_the_restore_lost_is_recovered_by_an_admin(prod, make_team):
    repo, a = make_team(prod.coordinator, state="prod").repo("a", call("a")), prod.project("a")
    a.apply({"module.a": {"old": "1", "lacking": "1"}})
    dump, run = Dump(prod), a.open(["module.a"])
    repo.write(run.next_state({"module.a": {"old": "1", "new": "built"}}).decode(), "errored.tfstate")
    dump.restore()

    assert "with an admin's token" in repo.run("recover", run.id, code=1)
    assert "Plan next" in repo.run("recover", run.id, env={"POLYSTATE_TOKEN": prod.coordinator.admin_token})

    assert prod.contents() == {"module.a": {"old": "1", "lacking": "1", "new": "built"}}


def test_writes_that_the_records_missed_are_named_as_ours_and_never_taken_back(prod):
    a = prod.project("a")
    a.apply({"module.a": {"x": "1"}})
    dump = Dump(prod)
    a.apply({"module.a": {"x": "1", "y": "built since"}})
    dump.restore()

    [failed] = [row for row in prod.coordinator.api.check() if not row.ok]
    [conflict] = prod.get("conflicts")
    assert failed.remedy.endswith(conflict["commands"][0]) and "restore --" not in str(conflict["commands"])
    assert "may be out of date" in a.open(mode="read").grant["notes"][0]
    mend(prod)

    assert (prod.contents(), prod.conflicts()) == ({"module.a": {"x": "1", "y": "built since"}}, [])


def test_open_conflict_and_stale_share_stay_so(prod):
    a = prod.project("a")
    a.apply({"module.base": "1"}, **BASE)
    dump = Dump(prod)
    prod.file.write_bytes(prod.file.read_bytes().replace(b'"1"', b'"2"'))
    before = prod.conflicts(), ownership(prod)["a"].shares
    dump.restore()

    mend(prod)

    assert before[0] and before[1][0].stale
    assert (prod.conflicts(), ownership(prod)["a"].shares) == before


def test_consent_that_mending_brings_back_gets_a_new_grace_period(make_prod):
    prod = make_prod()
    a = prod.project("a")
    a.apply({"module.a": "1", "module.old": "1"})
    dump = Dump(prod)
    a.release("module.old", forget=True)
    [before] = prod.get("leftovers")
    dump.restore()

    mend(prod)

    [after] = prod.get("leftovers")
    assert (after["kind"], after["due"] > before["due"]) == ("forgotten", True)


def test_mirror_that_gives_an_address_two_owners_is_not_taken(prod):
    a, b = prod.project("a"), prod.project("b")
    a.apply({"module.x": "1"})
    with prod.stack.database.write() as db:  # as release 1 hands over, with no revision
        db.execute(update(Claim).values(project_id=Claim.project_id + 1))
    dump = Dump(prod)
    b.register(["module.x", "module.y"])
    dump.restore()

    with pytest.raises(BrokenState, match=r"(?s)module\.x to a and b.*--keep-records"):
        mend(prod)


def test_state_made_after_the_dump_is_named_and_taken_up_again(prod):
    dump = Dump(prod)
    prod.coordinator.project(prod.coordinator.new_state("later"), "a").register(["module.a"])
    dump.restore()

    [failed] = [row for row in prod.coordinator.api.check() if not row.ok]
    assert failed.detail.endswith("lacks: later.")
    prod.coordinator.new_state("later")

    assert [row.project for row in prod.coordinator.api.owners("later")] == ["a"]
    assert all(row.ok for row in prod.coordinator.api.check())


@pytest.mark.parametrize("is_lost", [False, True])
def test_native_lock_of_a_lost_run_is_released(make_coordinator, minio, tmp_path, is_lost):
    bucket, s3 = minio.new_bucket(), minio.client()
    s3.put_object(Bucket=bucket, Key="k", Body=tfstate({}))
    asked = NewState("prod", f"s3://{bucket}/k")
    prod = Prod(make_coordinator(**minio.env), asked=asked)
    dump = Dump(prod)
    prod.project("a").open(["module.a"]).wait()
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 2
    dump.restore()

    if is_lost:
        Prod(
            make_coordinator(**prod.coordinator.env, POLYSTATE_DATABASE_URL=f"sqlite:///{tmp_path}/new"),
            asked=asked,
        )
    else:
        mend(prod)

    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 1


def test_history_that_the_storage_lacks_names_the_way_out(prod, make_coordinator, tmp_path):
    a, shelf = prod.project("a"), prod.file.parent
    a.apply({"module.a": "1"})
    shutil.copytree(shelf, tmp_path / "old")
    a.apply({"module.a": "2"})
    shutil.rmtree(shelf)
    shutil.copytree(tmp_path / "old", shelf)
    prod.stack.cache.drop(prod.id)

    with pytest.raises(Unavailable, match="start on an empty database"):
        a.read()
    anew = Prod(make_coordinator(**prod.coordinator.env, POLYSTATE_DATABASE_URL=f"sqlite:///{tmp_path}/new"))
    assert anew.project("a").read() == {"module.a": "1"}


def test_revoked_tokens_and_bindings_stay_so(prod):
    api, project = prod.coordinator.api, prod.project("a")
    staying, _ = prod.project("b"), prod.project("retired")
    bindings = [api.bind(NewBinding("prod", name, "github", "1")) for name in ("a", "b", "retired")]
    hook = api.add_webhook(NewWebhook("http://127.0.0.1:9"))
    dump = Dump(prod)
    api.remove_webhook(hook.id)
    api.revoke_token(api.tokens()[0].id)
    api.unbind(bindings[0].id)
    api.retire("prod", "retired", Retirement())
    dump.restore()

    checks.before_start(prod.stack)

    with pytest.raises(Unauthenticated):
        project.read()
    assert staying.read() == {}
    assert [row.project for row in api.tokens() if not row.revoked_at] == ["b"]
    assert [row.project for row in api.bindings()] == ["b"]
    assert api.webhooks() == []


def test_lost_database_gets_ownership_and_shares_back_with_the_state(prod, make_coordinator, tmp_path):
    prod.project("a").apply({"module.base": "1"}, **BASE)
    prod.project("b").apply({"module.b": "1"}, uses=["module.base"])
    url = f"sqlite:///{tmp_path}/empty.sqlite"

    anew = Prod(make_coordinator(**prod.coordinator.env, POLYSTATE_DATABASE_URL=url))

    assert ownership(anew) == ownership(prod)
    assert anew.project("b").apply({"module.b": "2"}, uses=["module.base"]).grant["shares"]["module.base"]
    assert not anew.coordinator.api.states()[0].adopting


def test_change_that_the_storage_missed_is_brought_to_it_later(prod, monkeypatch):
    def away(*_):
        raise Unavailable("injected")

    run = prod.project("a").open(["module.a", "module.empty"])
    run.write({"module.a": "1"})
    with monkeypatch.context() as patch:
        patch.setattr(prod.stack.storage, "put", away)
        run.finish()
    assert mirror.load(prod.stack.storage, mirror.find(prod.stack.storage, "prod").head) != ownership(prod)

    prod.run_schedule()

    assert mirror.load(prod.stack.storage, mirror.find(prod.stack.storage, "prod").head) == ownership(prod)


def test_mismatch_shows_in_the_metrics_and_the_check(prod):
    dump = Dump(prod)
    prod.project("a").register(["module.a"])
    dump.restore()

    [failed] = [row for row in prod.coordinator.api.check() if not row.ok]

    headers = {"Authorization": f"Bearer {prod.coordinator.admin_token}"}
    assert (
        'polystate_mismatched{state="prod"} 1'
        in requests.get(f"{prod.coordinator.url}/metrics", headers=headers).text
    )
    assert (failed.name, failed.remedy.endswith("admin state mend prod")) == ("records of prod", True)


def test_adopted_state_is_not_made_anew_and_empty_by_a_slip(prod, make_coordinator, tmp_path):
    prod.project("a")
    path = Path(prod.coordinator.env["POLYSTATE_DATA_DIR"]) / "mirrors" / "prod.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"location": "s3://bucket/key"}))
    anew = make_coordinator(
        **prod.coordinator.env, POLYSTATE_DATABASE_URL=f"sqlite:///{tmp_path}/empty.sqlite"
    )

    with pytest.raises(WrongMoment, match=r"give --at s3://bucket/key.*delete mirrors/prod\.json"):
        anew.new_state("prod")
    path.unlink()
    anew.new_state("prod")


def test_whole_mirror_is_read_in_as_many_statements_as_one_part(prod):
    for name in "abcde":
        prod.project(name).apply({f"module.{name}": "1"})
    statements = []
    event.listen(prod.stack.database.engine, "before_cursor_execute", lambda *each: statements.append(each))

    def read(*names):
        statements.clear()
        with prod.stack.database.read() as db:
            return parts.read(db, prod.id, names), len(statements)

    (one, for_one), (whole, for_whole) = read("c"), read(*"abcde")
    assert one == {"c": whole["c"]} and for_one == for_whole
    assert [claim.address for claim in one["c"].claims] == ["module.c"]
