"""The storage alone has every answered write, and nothing that was taken back."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from polystate_coordinator.services.admin import offline
from polystate_coordinator.services.history import retention
from polystate_core.errors import BrokenState, Unavailable
from polystate_core.listings import NewState
from polystate_core.wire import Checkout
from tests.support.coordinators import InProcess
from tests.support.prod import Dump
from tests.support.simulated import contents_of, tfstate


class Site:
    """A state that two projects write, and copies of its data folder as a crash would leave it."""

    def __init__(self, prod, folders):
        self.prod, self.a, self.b = prod, prod.project("a"), prod.project("b")
        self._folders, self._dump = folders, folders.mktemp("dump") / "dump"

    def seed(self):
        self.a.apply({"module.a": "a0"})
        self.b.apply({"module.b": "b0"})
        self.prod.contents()
        self.dump()

    def dump(self):
        with (
            closing(sqlite3.connect(self.prod.stack.database.url.database)) as live,
            closing(sqlite3.connect(self._dump)) as dump,
        ):
            live.backup(dump)

    def edit(self, old, new):
        found = json.loads(self.prod.path.read_text().replace(f'"{old}"', f'"{new}"'))
        self.prod.path.write_text(json.dumps(found | {"serial": found["serial"] + 1}))

    def write_and_put_older_file_back(self):
        older = self.prod.path.read_bytes()
        self.a.apply({"module.a": "undone"})
        self.prod.file.write_bytes(older)

    def accept(self):
        for conflict in [*self.prod.coordinator.api.conflicts("prod")]:
            self.prod.post(f"conflicts/{conflict.id}/resolve", note="meant")

    def crashed(self, how):
        data = self._folders.mktemp("crashed") / "data"
        shutil.copytree(self.prod.path.parents[2], data, ignore=shutil.ignore_patterns("records.*"))
        if how == "dump":
            shutil.copy(self._dump, data / "records.sqlite")
        return data

    def recovered(self, how):
        data = self.crashed(how)
        if how == "emergency":
            return {
                at: value
                for name in "ab"
                for at, value in contents_of(ejected(data, name).state.render()).items()
            }
        with InProcess(data) as coordinator:
            if how == "dump":
                coordinator.admin("POST", "/v1/states/prod/mend", {})
            elif how == "no dump":
                coordinator.api.create_state(NewState("prod"))
            else:
                coordinator.api.import_state("prod", self.prod.path.read_bytes())
            return contents_of(coordinator.pull("prod"))


def ejected(data, name):
    return offline.parting(str(data), "prod", name, Checkout([f"module.{name}"]), {})


def both(a, b):
    return {"module.a": a, "module.b": b}


@pytest.fixture
def site(prod, tmp_path_factory):
    return Site(prod, tmp_path_factory)


every_recovery = pytest.mark.parametrize("how", ["emergency", "no dump", "dump", "from the file"])


@every_recovery
def test_first_writes_of_a_new_state(site, how):
    site.dump()
    site.a.apply({"module.a": "a0"})
    site.b.apply({"module.b": "b0"}, outputs={"url": "1"})
    assert site.recovered(how) == both("a0", "b0")


@pytest.mark.parametrize("how", ["no dump", "dump"])
def test_recovered_state_has_no_conflict_and_goes_on(site, how):
    site.seed()
    site.a.apply({"module.a": "before the dump"})
    site.dump()
    run = site.a.open(["module.a"])
    for value in ("0", "1", "0", "last"):
        run.write({"module.a": value})
    run.finish()
    site.b.apply({"module.b": "last"})

    with InProcess(data := site.crashed(how)) as coordinator:
        if how == "dump":
            coordinator.admin("POST", "/v1/states/prod/mend", {})
        else:
            coordinator.api.create_state(NewState("prod"))
        assert contents_of(coordinator.pull("prod")) == both("last", "last")
        assert list(coordinator.api.conflicts("prod")) == []
        coordinator.project("prod", "a").apply({"module.a": "after"})
        assert contents_of(coordinator.pull("prod")) == both("after", "last")
    assert not [*data.glob("states/prod/unput/*/*")]


@every_recovery
def test_outside_edit_that_was_taken_back_stays_away(site, how):
    site.seed()
    good = site.prod.path.read_bytes()
    site.edit("a0", "bad")
    assert site.prod.conflicts()
    site.prod.path.write_bytes(good)
    assert site.recovered(how) == both("a0", "b0")


@every_recovery
def test_write_after_an_older_copy_was_accepted(site, how):
    site.seed()
    site.write_and_put_older_file_back()
    site.accept()
    site.dump()
    site.b.apply({"module.b": "b1"})
    assert site.recovered(how) == both("a0", "b1")


@every_recovery
def test_write_after_one_that_the_storage_did_not_take(site, how, monkeypatch):
    site.seed()
    storage, run = site.prod.stack.storage, site.a.open(["module.a"]).wait()
    put = storage.put

    def away(key, *rest):
        if "/uploads/" not in key:
            raise Unavailable("Away.")
        return put(key, *rest)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(storage, "put", away)
        patch.setattr(storage, "put_if", away)
        run.write({"module.a": "a1"})
    run.write({"module.a": "a2"})
    assert site.recovered(how) == both("a2", "b0")


@pytest.mark.parametrize("is_put", [False, True])
def test_running_apply_uploads_first_after_the_database_fell_back(site, is_put):
    site.seed()
    run = site.a.open(["module.a"]).wait()
    run.read()
    dump = Dump(site.prod)
    site.b.apply({"module.b": "b1"})
    if is_put:
        site.prod.contents()
    dump.restore()

    run.write({"module.a": "a1"})
    run.finish()
    site.prod.post("mend")
    assert site.prod.contents() == both("a1", "b1")


def test_upload_is_refused_while_a_lost_write_cannot_be_put(site):
    site.seed()
    run, dump = site.a.open(["module.a"]).wait(), Dump(site.prod)
    upload = run.next_state({"module.a": "a1"})
    site.b.apply({"module.b": "b1"})
    dump.restore()
    away = site.prod.path.rename(site.prod.path.with_name("away"))

    with pytest.raises(BrokenState, match="is missing"):
        run.upload(upload)
    away.rename(site.prod.path)
    run.upload(upload)
    assert site.prod.contents() == both("a1", "b1")


def test_upload_is_recorded_while_only_the_file_is_out_of_reach(site, monkeypatch):
    site.seed()
    site.prod.coordinator.api.set_state("prod", waits_for_put=True)
    run = site.a.open(["module.a"]).wait()
    upload = run.next_state({"module.a": "a1"})

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(site.prod.stack.storage, "tag", lambda _: (_ for _ in ()).throw(Unavailable("Away.")))
        run.upload(upload)
    assert site.prod.contents() == both("a1", "b0")


ORPHAN = tfstate({"module.a.data.null_data_source.s": "secret"})


def test_plan_that_prunes_takes_no_lost_writes_version(make_prod):
    prod = make_prod(ORPHAN)
    b = prod.project("b")
    b.apply({"module.b": "b0"})
    run = prod.project("a").open(["module.a"], request={"records_plan": True}).wait()
    dump = Dump(prod)
    b.apply({"module.b": "b1"})
    dump.restore()
    run.record()
    prod.post("mend")
    assert prod.contents() == {"module.b": "b1"}


def test_orphan_data_leaves_the_file_soon_after_it_is_claimed(make_prod):
    prod = make_prod(ORPHAN)
    prod.project("a").register(["module.a"])
    prod.run_jobs()
    assert contents_of(prod.path.read_bytes()) == {}


def test_retention_keeps_the_patches_of_lost_writes(site):
    site.seed()
    dump = Dump(site.prod)
    site.b.apply({"module.b": "b1"})
    dump.restore()
    for path in site.prod.path.parent.glob("history-*/patches/*"):
        os.utime(path, (0, 0))

    retention.expire(site.prod.stack, site.prod.id)
    assert site.prod.contents() == both("a0", "b1")


def test_rebuilt_file_leaves_no_list(site):
    site.seed()
    site.a.apply({"module.a": "a1"})
    site.prod.path.unlink()
    site.prod.post("rebuild")
    assert not [*site.prod.path.parent.glob("unput/*/*")]


def test_listed_write_wins_over_a_file_that_was_rebuilt_from_older_records(site):
    site.seed()
    dump = Dump(site.prod)
    site.a.apply({"module.a": "a1"})
    site.prod.contents()
    site.a.apply({"module.a": "a2"})
    dump.restore()
    site.prod.path.unlink()

    site.prod.post("rebuild")
    assert site.prod.contents() == both("a2", "b0")
    assert "given a later write to module.a" in str(site.prod.events(kind="state.mismatched"))


@every_recovery
def test_file_that_is_put_back_on_purpose_is_not_rolled_forward(site, how):
    site.seed()
    site.write_and_put_older_file_back()
    assert site.recovered(how) == both("a0", "b0")


def test_outside_edit_wins_only_its_own_entry_and_is_named(site):
    x, new = "module.a.terraform_data.x", "module.a.terraform_data.new"
    site.a.apply({x: "x0"})
    site.prod.contents()
    site.a.apply({x: "x1", new: "n"})
    site.edit("x0", "hand")

    parting = ejected(site.crashed("emergency"), "a")
    assert contents_of(parting.state.render()) == {x: "hand", new: "n"}
    assert f"An outside writer changed {x} before" in " ".join(parting.notes)
    with InProcess(site.crashed("no dump")) as coordinator:
        coordinator.api.create_state(NewState("prod"))
        assert contents_of(coordinator.pull("prod")) == {x: "hand", new: "n"}
        assert any(x in event.detail for event in coordinator.api.audit(kind="state.mismatched"))


@pytest.mark.parametrize("lost", ["history-*/patches/*", "unput/*/*"])
def test_damage_to_what_the_file_lacks_is_refused_with_a_way_on(site, lost):
    site.seed()
    site.a.apply({"module.a": "a1"})
    data = site.crashed("emergency")
    for path in data.glob(f"states/prod/{lost}"):
        path.write_bytes(b"cut")

    with pytest.raises(BrokenState, match="lacks answered writes") as refusal:
        ejected(data, "a")
    (data / refusal.value.remedy.split()[-2]).unlink()
    assert contents_of(ejected(data, "a").state.render()) == {"module.a": "a0"}
